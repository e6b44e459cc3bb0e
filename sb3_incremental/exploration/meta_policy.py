"""DAE's Meta Policy, which decides when to explore."""

from dataclasses import dataclass

import numpy as np

from sb3_incremental.exploration.base import Outcome, Situation
from sb3_incremental.exploration.online_model import WithModels, chance_loss, chances
from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import NewRows

# The logged mean of the TD-error rate caps each rate here, because targets near 0 give huge ones.
LOGGED_RATE_CAP = 10.0


def td_error_rate(q_values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """|target - Q| / |target|: finite and non-negative for targets of any sign, zero included."""
    return np.abs(targets - q_values) / np.maximum(np.abs(targets), 1e-8)


@dataclass(eq=False)
class MetaPolicy(WithModels, name="meta_policy"):
    """Explores where values are still wrong: ε is Ψ(s), the chance that exploring has a TD-error rate above τ.

    Alone, this is DAE without the Explorer, and exploratory actions are uniform.

    :param td_error_threshold: The paper's τ.
    :param min_epsilon: The least ε. By default the agent's annealed ε, which ends at ``exploration_final_eps``.
    :param max_epsilon: The most ε that Ψ can ask for. The lower bound wins if it is higher.
    """

    td_error_threshold: float = 0.5
    min_epsilon: float | None = None
    max_epsilon: float = 0.2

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
        self._totals = [0, 0.0, 0]

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        least = float(situation.scheduled_epsilon if self.min_epsilon is None else self.min_epsilon)
        if least >= self.max_epsilon:
            return least
        return chances(self.meta_policy, situation.features, least, self.max_epsilon)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        super().observe(situation, outcome)
        (envs,) = self.explored.nonzero()
        if len(envs) == 0:
            return
        rates = td_error_rate(situation.q_values[envs, outcome.actions[envs]], outcome.td_targets(envs))
        known = ~np.isnan(rates)
        rates, labels = rates[known], rates[known] > self.td_error_threshold
        self.meta_policy.learn(situation.features[envs[known]], labels)
        count, rate_sum, positives = self._totals
        self._totals = [
            count + len(rates),
            rate_sum + float(np.minimum(rates, LOGGED_RATE_CAP).sum()),
            positives + np.count_nonzero(labels),
        ]

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self.meta_policy = self.meta_policy.grown(features, Placement.same(1), NewRows())

    def metrics(self) -> dict[str, float]:
        (count, rate_sum, positives), self._totals = self._totals, [0, 0.0, 0]
        return {"td_error_rate": rate_sum / count, "positive_labels": positives / count} if count else {}
