"""Value-difference based exploration (Tokic, 2010)."""

from dataclasses import dataclass

import numpy as np

from sb3_incremental.bounds import check_positive
from sb3_incremental.exploration.base import Outcome, Situation
from sb3_incremental.exploration.online_model import WithModels, chance_loss, chances
from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import NewRows


@dataclass(eq=False)
class VDBE(WithModels, name="vdbe"):
    """ε(s) is the mean of tanh(|TD error| / 2σ) in s. A network takes the place of Tokic's table of running means.

    ε is never below the agent's ``exploration_final_eps``.

    :param inverse_sensitivity: Tokic's σ, in units of reward. Errors far below it cause little exploration.
    """

    inverse_sensitivity: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(inverse_sensitivity=self.inverse_sensitivity)

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        self.surprise = self._make_model(n_features, 1, chance_loss, np.float32())

    def epsilon(self, situation: Situation) -> np.ndarray:
        return np.maximum(chances(self.surprise, situation.features), self.setting.final_epsilon)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        envs = np.arange(self.n_envs)
        errors = np.abs(outcome.td_targets(envs) - situation.q_values[envs, outcome.actions])
        known = ~np.isnan(errors)
        self.surprise.learn(situation.features[known], np.tanh(errors[known] / (2 * self.inverse_sensitivity)))

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self.surprise = self.surprise.grown(features, Placement.same(1), NewRows())
