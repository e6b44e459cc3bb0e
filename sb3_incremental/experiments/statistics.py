"""Moved to the plotting package."""

from sb3_incremental.plotting.tables import markdown_table, ratio_of_means, with_interval  # noqa: F401
