"""Markdown tables, and the text of figures with their intervals."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sb3_incremental.plotting.intervals import Statistic, bootstrap, bootstrap_interval, interquartile_mean


def with_interval(strata: Sequence[ArrayLike], statistic: Statistic = interquartile_mean, digits: int = 1) -> str:
    """For example ``-98.2 [-104.0, -95.1]``. One seed has no interval."""
    value = statistic(np.concatenate(strata), axis=-1)
    interval = bootstrap_interval(strata, statistic)
    if interval is None:
        return f"{value:.{digits}f}"
    low, high = interval
    return f"{value:.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]"


def mean_with_interval(scores: ArrayLike, digits: int = 1) -> str:
    return with_interval([scores], np.mean, digits)


def ratio_of_means(numerators: ArrayLike, denominators: ArrayLike) -> str:
    """For example ``2.10× [1.85, 2.40]``, resampling each side's seeds on their own."""
    top = np.asarray(numerators, float)
    bottom = np.asarray(denominators, float)
    if top.mean() <= 0 or bottom.mean() <= 0:
        return "none"
    text = f"{_ratio(top, bottom):.2f}×"
    if top.size < 2 or bottom.size < 2 or bottom.min() <= 0:
        return text
    low, high = bootstrap([top, bottom], _ratio)
    return f"{text} [{low:.2f}, {high:.2f}]"


def _ratio(top: np.ndarray, bottom: np.ndarray, axis: int = -1) -> np.ndarray:
    return top.mean(axis) / bottom.mean(axis)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    rule = ["---"] * len(header)
    return "".join(_markdown_row(row) for row in [header, rule, *rows])


def _markdown_row(cells: Sequence[object]) -> str:
    # A bar or a line break in a user's name would end its cell.
    texts = [str(cell).replace("|", r"\|").replace("\n", " ") for cell in cells]
    return "| " + " | ".join(texts) + " |\n"
