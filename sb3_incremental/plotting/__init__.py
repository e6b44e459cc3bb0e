"""Intervals over seeds, and the tables and figures that show them. Knows nothing of where runs come from."""
