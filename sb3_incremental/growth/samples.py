"""Typical observations, on which growth finds the means of retired features and measures what has moved."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.spaces import Observation, count_elements, entries, from_entries, resting_value, shape_of

#: How many observations growth measures on. Fewer would make a retired feature's mean noisy.
N_SAMPLES = 4096
#: The most numbers in all of them together, so that images take little time and memory.
MOST_NUMBERS = 1_000_000
#: The largest entry whose means and deviations are worth their room in a model's zip.
MOST_SUMMARIZED = 4096

#: The mean and the standard deviation of each element, by entry, as JSON values.
Summary = dict[str, dict[str, Any]]


class Samples(NamedTuple):
    """Observations as the old network takes them, and where they come from."""

    observations: Observation
    source: str


def count_samples(observation_space: spaces.Space) -> int:
    """How many observations of this space to measure on. The number is even."""
    count = np.clip(MOST_NUMBERS // spaces.flatdim(observation_space), 16, N_SAMPLES)
    return 2 * int(count // 2)


def summarize(observation_space: spaces.Space, observations: Observation) -> Summary:
    """What a model should save of these observations, for a growth that comes when they are gone."""
    summary = {}
    for key, space in entries(observation_space).items():
        if isinstance(space, spaces.Box | spaces.MultiBinary) and count_elements(space) <= MOST_SUMMARIZED:
            values = np.nan_to_num(entries(observations)[key].reshape(-1, *shape_of(space)).astype(float))
            summary[key] = {"mean": values.mean(axis=0).tolist(), "std": values.std(axis=0).tolist()}
    return summary


def grown_summary(summary: Summary, growth: Growth) -> Summary:
    return {
        key: {name: change.carry(np.array(values)).tolist() for name, values in summary[growth.old_keys[key]].items()}
        for key, change in growth.entries.items()
        if growth.old_keys[key] in summary
    }


def imagined_samples(
    observation_space: spaces.Space, normalization: Normalization | None, summary: Summary, latest: Observation | None
) -> Samples:
    """For a model that has no observations stored, some that are scattered around the best guess at the means.

    :param latest: A batch of real observations, however small, as the network takes them.
    """
    rng = np.random.default_rng(0)
    count = count_samples(observation_space)
    normalized = normalization.observations if normalization else {}
    parts = {}
    for key, space in entries(observation_space).items():
        seen = resting_value(space) if latest is None else entries(latest)[key]
        seen = np.reshape(seen, (-1, *shape_of(space)))
        if key in normalized:
            parts[key] = _scattered(np.zeros(seen.shape[1:]), 1.0, count, rng)
        elif key in summary:
            parts[key] = _scattered(np.array(summary[key]["mean"]), np.array(summary[key]["std"]), count, rng)
        elif seen.dtype.kind == "f":
            parts[key] = _scattered(seen.mean(axis=0), np.abs(seen).mean(axis=0) / 2, count, rng)
        else:
            parts[key] = seen[rng.integers(len(seen), size=count)]
    if normalized or summary:
        return Samples(from_entries(parts), "the saved statistics")
    return Samples(from_entries(parts), "the last observation" if latest is not None else "no data, and are 0")


def _scattered(mean: np.ndarray, std: np.ndarray | float, count: int, rng: np.random.Generator) -> np.ndarray:
    # Each deviation comes with its opposite, so the mean is exact.
    deviations = std * rng.standard_normal((count // 2, *mean.shape))
    return (mean + np.concatenate([deviations, -deviations])).astype(np.float32)
