"""Aggregates over seeds, and their bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats


def interquartile_mean(scores: Any, axis: int = -1) -> Any:
    return stats.trim_mean(scores, 0.25, axis=axis)


def bootstrap_interval(
    strata: Sequence[Any], statistic: Callable[..., Any] = interquartile_mean
) -> tuple[float, float] | None:
    """The 95% percentile interval of a statistic of all scores, resampling the seeds within each stratum (a game, say).

    None if there are too few seeds to resample.
    """
    if min(map(len, strata)) < 2:
        return None
    low, high = _resampled(strata, lambda *samples, axis: statistic(np.concatenate(samples, axis=axis), axis=axis))
    return float(low), float(high)


def _resampled(samples: Sequence[Any], statistic: Callable[..., Any]) -> Any:
    arrays = [np.asarray(scores, float) for scores in samples]
    return stats.bootstrap(arrays, statistic, method="percentile", rng=np.random.default_rng(0)).confidence_interval


def ratio_of_means(numerators: Any, denominators: Any) -> str:
    """For example ``2.10× [1.85, 2.40]``, resampling each side's seeds on their own."""
    if min(np.mean(denominators), np.mean(numerators)) <= 0:
        return "none"
    text = f"{np.mean(numerators) / np.mean(denominators):.2f}×"
    if min(len(numerators), len(denominators)) < 2 or min(denominators) <= 0:
        return text
    low, high = _resampled([numerators, denominators], lambda top, bottom, axis: top.mean(axis) / bottom.mean(axis))
    return f"{text} [{low:.2f}, {high:.2f}]"


def with_interval(strata: Sequence[Any], statistic: Callable[..., Any] = interquartile_mean, digits: int = 1) -> str:
    """For example ``-98.2 [-104.0, -95.1]``."""
    value, interval = statistic(np.concatenate(strata), axis=-1), bootstrap_interval(strata, statistic)
    return f"{value:.{digits}f}" + (f" [{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]" if interval else "")


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"
