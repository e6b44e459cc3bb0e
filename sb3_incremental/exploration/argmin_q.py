"""The ArgminQ baseline of the DAE paper."""

from dataclasses import dataclass

import numpy as np

from sb3_incremental.exploration.base import Exploration, Situation, best_actions


@dataclass(eq=False)
class ArgminQ(Exploration, name="argmin_q"):
    """ε-greedy that explores with the action of the lowest value."""

    def exploratory_actions(self, situation: Situation) -> np.ndarray:
        return best_actions(-situation.q_values, situation.masks)
