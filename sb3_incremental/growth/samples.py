"""Typical observations, for a model that has none stored."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.spaces import Observation, entries, from_entries, resting_value, shape_of

#: How many observations growth measures on. Fewer would make a retired feature's mean noisy.
N_SAMPLES = 1024
#: The most numbers in all of them together, so that images take little time and memory.
MOST_NUMBERS = 2_000_000


class Samples(NamedTuple):
    """Observations as the old network takes them, and where they come from."""

    observations: Observation
    source: str


def count_samples(observation_space: spaces.Space) -> int:
    """How many observations of this space to measure on. The number is even."""
    return 2 * int(np.clip(MOST_NUMBERS // spaces.flatdim(observation_space), 16, N_SAMPLES) // 2)


def imagined_samples(
    observation_space: spaces.Space, normalization: Normalization | None, latest: Observation | None
) -> Samples:
    """Observations scattered around the best guess at each feature's mean.

    :param latest: A batch of real observations, however small, as the network takes them.
    """
    rng = np.random.default_rng(0)
    count = count_samples(observation_space)
    normalized = normalization.observations if normalization else {}
    parts = {}
    for key, space in entries(observation_space).items():
        shape = (count, *shape_of(space))
        seen = resting_value(space) if latest is None else entries(latest)[key]
        seen = np.reshape(seen, (-1, *shape_of(space)))
        if not (isinstance(space, spaces.Box) and space.dtype.kind == "f") and key not in normalized:
            parts[key] = seen[rng.integers(len(seen), size=count)]
            continue
        # Each deviation comes with its opposite, so the mean is exact.
        deviations = rng.standard_normal((count // 2, *shape[1:]))
        deviations = np.concatenate([deviations, -deviations])
        if key not in normalized:
            deviations = seen.mean(axis=0) + deviations * np.abs(seen).mean(axis=0) / 2
        parts[key] = deviations.astype(np.float32)
    if normalized:
        return Samples(from_entries(parts), "the statistics")
    return Samples(from_entries(parts), "the last observation" if latest is not None else "no data, and are 0")
