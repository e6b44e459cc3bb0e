"""Writing a trained agent as one file that runs without this package or SB3."""

from sb3_incremental.export.writing import export_policy

__all__ = ["export_policy"]
