"""DAE's Explorer, which decides what to try."""

from dataclasses import dataclass

import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_incremental.exploration.base import Outcome, Situation, best_actions
from sb3_incremental.exploration.online_model import WithModels
from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import NewRows


@dataclass(eq=False, kw_only=True)
class Explorer(WithModels, name="explorer"):
    """Explores with the action tried least in a state: the argmin of Φ(a|s), which predicts the action taken.

    Alone, this is DAE without the Meta Policy, and ε is the agent's.

    :param new_action_logit: Where a new action's logit in Φ starts, relative to the mean of the old ones.
    """

    new_action_logit: float = -10.0

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        self.explorer = self._make_model(n_features, n_actions, self._explorer_loss, np.int64())

    @staticmethod
    def _explorer_loss(logits: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return F.cross_entropy(logits, actions)

    def exploratory_actions(self, situation: Situation) -> np.ndarray:
        return best_actions(-self.explorer.logits(situation.features), situation.masks)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        super().observe(situation, outcome)
        self.explorer.learn(situation.features, outcome.actions)

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self.explorer = self.explorer.grown(features, actions, NewRows(bias_shift=self.new_action_logit))
