"""Moved to the zoo package."""

from sb3_incremental.zoo.run_curves import run_curves  # noqa: F401
