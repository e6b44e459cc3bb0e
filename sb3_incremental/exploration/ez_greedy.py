"""εz-greedy (Dabney, Ostrovski and Barreto, 2021)."""

from dataclasses import dataclass

from sb3_incremental.exploration.base import Exploration


@dataclass(eq=False)
class EZGreedy(Exploration, name="ez_greedy"):
    """ε-greedy in which a random action lasts for a heavy-tailed number of steps, up to ``max_repeat``."""

    max_repeat: int = 10_000
