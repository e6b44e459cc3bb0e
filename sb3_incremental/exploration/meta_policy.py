"""DAE's Meta Policy, which decides when to explore."""

from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_incremental.exploration.base import Outcome, Situation
from sb3_incremental.exploration.dae_part import PartOfDAE
from sb3_incremental.exploration.online_model import chance_loss, chances
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.placement import Placement
from sb3_incremental.networks.heads import output_layer

# The logged mean of the TD-error rate caps each rate here, because targets near 0 give huge ones.
LOGGED_RATE_CAP = 10.0
# Ψ starts at about 0.98, since no value is right yet.
FIRST_LOGIT = 4.0
# The typical size of a target is a mean over about this many of the latest ones.
TARGET_WINDOW = 100


def td_error_rate(q_values: np.ndarray, targets: np.ndarray, least_size: float = 0.0) -> np.ndarray:
    """|target - Q| / |target|: finite and non-negative for targets of any sign, zero included.

    :param least_size: A target that is nearer to 0 counts as this large.
    """
    sizes = np.maximum(np.abs(targets), max(least_size, 1e-8))
    return np.abs(targets - q_values) / sizes


@dataclass(eq=False)
class MetaPolicy(PartOfDAE, name="meta_policy"):
    """Explores where values are still wrong. Ψ(s) is the chance that exploring has a TD-error rate above τ.

    ε is that share of the way from its lower bound to its upper one. Alone, this is DAE without the Explorer,
    and exploratory actions are uniform.

    :param td_error_threshold: The paper's τ.
    :param min_epsilon: The least ε. By default the agent's annealed ε, which ends at ``exploration_final_eps``.
    :param max_epsilon: The most ε that Ψ can ask for. The lower bound wins if it is higher.
    :param paper_rule: As in the paper, Ψ starts near 0.5, ε is Ψ clipped to the bounds, and an error is divided
        by its own target however small that is. By default it is divided by at least a typical target.
    """

    td_error_threshold: float = 0.5
    min_epsilon: float | None = None
    max_epsilon: float = 0.2

    counters = ("n_targets", "typical_target")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.td_error_threshold >= 0:
            raise ValueError(
                f"td_error_threshold is a relative error, so it must be at least 0, not {self.td_error_threshold}."
            )
        if not 0 <= (self.min_epsilon or 0) <= self.max_epsilon <= 1:
            raise ValueError(
                f"DAE needs 0 <= min_epsilon <= max_epsilon <= 1; got {self.min_epsilon} and {self.max_epsilon}."
            )

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        self.meta_policy = self._make_model(n_features, 1, chance_loss, np.float32())
        if not self.paper_rule:
            last_layer = output_layer(self.meta_policy.network)
            th.nn.init.zeros_(last_layer.get_parameter("weight"))
            th.nn.init.constant_(last_layer.get_parameter("bias"), FIRST_LOGIT)
        self.n_targets = 0
        self.typical_target = 0.0
        self._forget_metrics()

    def _flip_coins(self, situation: Situation) -> np.ndarray:
        """Ψ is asked only if a coin falls between ε's bounds. Otherwise the ε that is logged stays as it was."""
        least = self._least_epsilon(situation)
        has_fitting_epsilon = least <= self.mean_epsilon <= self.max_epsilon
        keeps_bounds = getattr(self.epsilon, "__func__", None) is MetaPolicy.epsilon
        if self.paper_rule or not (has_fitting_epsilon and keeps_bounds):
            return super()._flip_coins(situation)
        coins = self.rng.random(self.n_envs)
        if any(least <= coin < self.max_epsilon for coin in coins.tolist()):
            return coins < self._noted_epsilon(situation)
        return coins < least

    def _least_epsilon(self, situation: Situation) -> float:
        return float(situation.scheduled_epsilon if self.min_epsilon is None else self.min_epsilon)

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        least = self._least_epsilon(situation)
        if least >= self.max_epsilon:
            return least
        psi = chances(self.meta_policy, situation.features)
        if self.paper_rule:
            return psi.clip(least, self.max_epsilon)
        return least + (self.max_epsilon - least) * psi

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        super().observe(situation, outcome)
        (envs,) = self.explored.nonzero()
        if len(envs) == 0:
            return
        targets = outcome.td_targets(envs)
        is_known = ~np.isnan(targets)
        envs = envs[is_known]
        targets = targets[is_known]
        if not self.paper_rule:
            self._follow_size_of(targets)
        values = situation.q_values[envs, outcome.actions[envs]]
        rates = td_error_rate(values, targets, 0.0 if self.paper_rule else self.typical_target)
        labels = rates > self.td_error_threshold
        self.meta_policy.learn(situation.features[envs], labels)
        self._n_rates += len(rates)
        self._rate_sum += float(np.minimum(rates, LOGGED_RATE_CAP).sum())
        self._n_positive += int(np.count_nonzero(labels))

    def _follow_size_of(self, targets: np.ndarray) -> None:
        for target in targets.tolist():
            self.n_targets += 1
            self.typical_target += (abs(target) - self.typical_target) / min(self.n_targets, TARGET_WINDOW)

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self.meta_policy = self.meta_policy.grown(features, Placement.same(1), NewRows())

    def metrics(self) -> dict[str, float]:
        if not self._n_rates:
            return {}
        metrics = {"td_error_rate": self._rate_sum / self._n_rates, "positive_labels": self._n_positive / self._n_rates}
        self._forget_metrics()
        return metrics

    def _forget_metrics(self) -> None:
        self._n_rates = 0
        self._rate_sum = 0.0
        self._n_positive = 0
