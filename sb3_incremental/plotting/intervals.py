"""Aggregates over seeds, and their 95% percentile bootstrap intervals (Agarwal et al., 2021)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

#: Takes arrays and the keyword ``axis``, as ``np.mean`` does.
Statistic = Callable[..., Any]
# Resampling works in batches of about this many numbers, which bounds its memory.
BATCH_NUMBERS = 10_000_000


def bootstrap(samples: Sequence[ArrayLike], statistic: Statistic) -> tuple[np.ndarray, np.ndarray]:
    """The interval of ``statistic(*samples)``. Each sample has two or more seeds on its first axis, and is
    resampled on its own. Further axes, such as a curve's steps, get an interval for each entry.
    """
    arrays = [np.asarray(sample, float) for sample in samples]
    batch = max(BATCH_NUMBERS // sum(array.size for array in arrays), 1)
    result = stats.bootstrap(arrays, statistic, batch=batch, method="percentile", rng=np.random.default_rng(0))
    return result.confidence_interval


def interquartile_mean(scores: ArrayLike, axis: int = -1) -> np.ndarray:
    return stats.trim_mean(scores, 0.25, axis=axis)


def bootstrap_interval(
    strata: Sequence[ArrayLike], statistic: Statistic = interquartile_mean
) -> tuple[float, float] | None:
    """The interval of a statistic of all scores, resampling the seeds within each stratum (a game, say).

    None if there are too few seeds to resample.
    """
    if min(np.size(scores) for scores in strata) < 2:
        return None

    def of_all_strata(*samples: np.ndarray, axis: int) -> np.ndarray:
        return statistic(np.concatenate(samples, axis=axis), axis=axis)

    low, high = bootstrap(strata, of_all_strata)
    return float(low), float(high)
