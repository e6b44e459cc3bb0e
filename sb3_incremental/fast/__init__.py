"""Running ordinary PyTorch code without its per-call overhead. Knows no agent."""

from sb3_incremental.fast.captured import Captured
from sb3_incremental.fast.gradient_step import GradientStep

__all__ = ["Captured", "GradientStep"]
