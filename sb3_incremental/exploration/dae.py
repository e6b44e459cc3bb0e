"""Dual-Adaptive ε-greedy Exploration (Ding, Jiang, Chen and Chen, AAAI 2023)."""

from dataclasses import dataclass

from sb3_incremental.exploration.explorer import Explorer
from sb3_incremental.exploration.meta_policy import MetaPolicy


@dataclass(eq=False)
class DAE(MetaPolicy, Explorer, name="dae"):
    """Explores where values are still wrong, with an action that has seldom been tried there.

    It has the options of its two halves, :class:`MetaPolicy` and :class:`Explorer`.
    """
