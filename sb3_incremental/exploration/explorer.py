"""DAE's Explorer, which decides what to try."""

from dataclasses import dataclass

import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_incremental.exploration.base import Outcome, Situation, best_actions
from sb3_incremental.exploration.dae_part import PartOfDAE
from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import NewRows


@dataclass(eq=False, kw_only=True)
class Explorer(PartOfDAE, name="explorer"):
    """Explores with an action that is rare in a state. Φ(a|s) predicts the action taken, and is drawn by 1 / Φ.

    Alone, this is DAE without the Meta Policy, and ε is the agent's.

    :param new_action_logit: Where a new action's logit in Φ starts, relative to the mean of the old ones.
    :param paper_rule: Always take the argmin of Φ, as in the paper. That repeats one bad action many times over.
    """

    new_action_logit: float = -10.0

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        self.explorer = self._make_model(n_features, n_actions, self._explorer_loss, np.int64())

    @staticmethod
    def _explorer_loss(logits: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return F.cross_entropy(logits, actions)

    def exploratory_actions(self, situation: Situation) -> np.ndarray:
        scores = -self.explorer.logits(situation.features)
        if not self.paper_rule:
            # The argmax under Gumbel noise is a draw in proportion to exp(score), and cannot overflow.
            scores = scores + self.rng.gumbel(size=scores.shape)
        return best_actions(scores, situation.masks)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        super().observe(situation, outcome)
        self.explorer.learn(situation.features, outcome.actions)

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self.explorer = self.explorer.grown(features, actions, NewRows(bias_shift=self.new_action_logit))
