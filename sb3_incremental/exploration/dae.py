"""Dual-Adaptive ε-greedy Exploration (Ding, Jiang, Chen and Chen, AAAI 2023)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_incremental.exploration.base import Exploration, Outcome, Situation, best_actions
from sb3_incremental.exploration.online_model import OnlineModel
from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import NewRows

# The logged mean of the TD-error rate caps each rate here, because targets near 0 give huge ones.
LOGGED_RATE_CAP = 10.0


def td_error_rate(q_values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """|target - Q| / |target|: finite and non-negative for targets of any sign, zero included."""
    return np.abs(targets - q_values) / np.maximum(np.abs(targets), 1e-8)


def _meta_loss(logits: th.Tensor, labels: th.Tensor) -> th.Tensor:
    return F.binary_cross_entropy_with_logits(logits.squeeze(1), labels.float())


@dataclass(eq=False)
class DAE(Exploration, name="dae"):
    """Explores where values are still wrong, with the action that was tried least there.

    The Meta Policy Ψ(s) predicts whether an exploring step will have a TD-error rate above τ, and
    is used as ε. The Explorer Φ(a|s) predicts which action is taken, and its argmin is the one to try.

    :param td_error_threshold: The paper's τ.
    :param min_epsilon: The least ε. By default the agent's annealed ε, which ends at ``exploration_final_eps``.
    :param max_epsilon: The most ε that Ψ can ask for. The lower bound wins if it is higher.
    :param learning_rate: Of Φ and Ψ.
    :param net_arch: Hidden layers of Φ and Ψ.
    :param update_every: Φ and Ψ each take a step after this many examples for each env. The paper's is 1.
    :param new_action_logit: Where a new action's logit in Φ starts, relative to the mean of the old ones.
    """

    td_error_threshold: float = 0.5
    min_epsilon: float | None = None
    max_epsilon: float = 0.2
    learning_rate: float = 1e-3
    net_arch: Sequence[int] = (40,)
    update_every: int = 4
    new_action_logit: float = -10.0

    def __post_init__(self) -> None:
        if not self.td_error_threshold >= 0:
            raise ValueError(
                f"td_error_threshold is a relative error, so it must be at least 0, not {self.td_error_threshold}."
            )
        if not 0 <= (self.min_epsilon or 0) <= self.max_epsilon <= 1:
            raise ValueError(
                f"DAE needs 0 <= min_epsilon <= max_epsilon <= 1; got {self.min_epsilon} and {self.max_epsilon}."
            )
        if self.update_every < 1:
            raise ValueError(f"update_every must be at least 1, not {self.update_every}.")

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        model = partial(
            OnlineModel,
            net_arch=self.net_arch,
            learning_rate=self.learning_rate,
            batch_size=self.update_every * n_envs,
            fast=fast,
        )
        self.explorer = model(n_features, n_actions, F.cross_entropy)
        self.meta_policy = model(n_features, 1, _meta_loss)
        self._totals = [0, 0.0, 0]

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        least = float(situation.scheduled_epsilon if self.min_epsilon is None else self.min_epsilon)
        if least >= self.max_epsilon:
            return least
        logits = self.meta_policy.logits(situation.features).tolist()
        return np.array([max(min(0.5 + 0.5 * math.tanh(0.5 * logit), self.max_epsilon), least) for (logit,) in logits])

    def exploratory_actions(self, situation: Situation) -> np.ndarray:
        return best_actions(-self.explorer.logits(situation.features), situation.masks)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        self.explorer.learn(situation.features, outcome.actions)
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
        self.explorer = self.explorer.grown(features, actions, NewRows(bias_shift=self.new_action_logit))
        self.meta_policy = self.meta_policy.grown(features, Placement.same(1), NewRows())

    def metrics(self) -> dict[str, float]:
        (count, rate_sum, positives), self._totals = self._totals, [0, 0.0, 0]
        return {"td_error_rate": rate_sum / count, "positive_labels": positives / count} if count else {}

    def state_dict(self) -> dict[str, Any]:
        return {"explorer": self.explorer.state_dict(), "meta_policy": self.meta_policy.state_dict()}

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        self.explorer.load_state_dict(state["explorer"])
        self.meta_policy.load_state_dict(state["meta_policy"])
