"""Boltzmann exploration."""

from dataclasses import dataclass

import numpy as np

from sb3_incremental.bounds import check_positive
from sb3_incremental.exploration.base import Exploration, Situation, best_actions


@dataclass(eq=False)
class Softmax(Exploration, name="softmax"):
    """Draws each action with a probability proportional to exp(Q / temperature). It adds no ε."""

    temperature: float = 1.0

    follows_schedule = False

    def __post_init__(self) -> None:
        check_positive(temperature=self.temperature)

    def greedy_actions(self, situation: Situation) -> np.ndarray:
        # The argmax under Gumbel noise is such a draw, and cannot overflow.
        values = situation.q_values
        return best_actions(values + self.rng.gumbel(scale=self.temperature, size=values.shape), situation.masks)
