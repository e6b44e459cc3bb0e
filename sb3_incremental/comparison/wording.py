"""The text of a comparison's figures."""

import math
from collections.abc import Callable

from sb3_incremental.comparison.measures import Comparison, Estimate


class Wording:
    """Writes all scores of a comparison to the same decimal place, whatever the units of its rewards."""

    def __init__(self, comparison: Comparison) -> None:
        self._budget = comparison.budget
        size = max(abs(comparison.old_scores.mean()), abs(comparison.grown.final_scores.mean()), abs(comparison.target))
        self._decimals = max(2 - math.floor(math.log10(size or 1)), 0)

    def score(self, value: float) -> str:
        # Adding zero turns -0.0 into 0.0.
        return f"{round(value, self._decimals) + 0.0:,.{self._decimals}f}"

    def steps(self, value: float) -> str:
        if value >= self._budget:
            return f"over {self._budget:,}"
        return f"{value:,.0f}"

    def scores(self, estimate: Estimate) -> str:
        return bracketed(estimate, self.score)


def bracketed(estimate: Estimate, write: Callable[[float], str]) -> str:
    """For example ``310 [304, 318]``."""
    if estimate.interval is None:
        return write(estimate.value)
    low, high = estimate.interval
    return f"{write(estimate.value)} [{write(low)}, {write(high)}]"
