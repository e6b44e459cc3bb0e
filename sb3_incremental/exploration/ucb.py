"""Upper confidence bounds on counts of actions, whatever their state."""

import math
from dataclasses import dataclass

import numpy as np

from sb3_incremental.bounds import check_positive
from sb3_incremental.exploration.base import Exploration, Outcome, Situation, best_actions
from sb3_incremental.growth.change import Placement

# Stands in for a count of 0, so that untried actions come first and are still ordered by value.
NEVER = 1e-12


@dataclass(eq=False)
class UCB(Exploration, name="ucb"):
    """Takes the argmax of Q(s, a) + c·sqrt(ln t / N(a)), where N(a) of all t steps took a. It adds no ε."""

    c: float = 1.0

    follows_schedule = False
    counters = ("counts",)

    def __post_init__(self) -> None:
        check_positive(c=self.c)

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        self.counts = [0] * n_actions

    def greedy_actions(self, situation: Situation) -> np.ndarray:
        bounds = np.sqrt(math.log(max(sum(self.counts), 2)) / np.maximum(self.counts, NEVER))
        return best_actions(situation.q_values + self.c * bounds, situation.masks)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        self.counts = (self.counts + np.bincount(outcome.actions, minlength=self.n_actions)).tolist()

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self.counts = actions.carry(self.counts).tolist()
