"""ε-greedy on SB3's linear schedule."""

from dataclasses import dataclass

from sb3_incremental.exploration.base import Exploration


@dataclass(eq=False)
class EpsilonGreedy(Exploration, name="epsilon_greedy"):
    """Explores as SB3's DQN does, except that each parallel env has its own coin."""

    predicts_with_training_epsilon = True
    draws_as_sb3 = True
