"""One way to look at every observation space that SB3 takes.

A space is a set of *entries*: the keys of a Dict, or the single entry ``WHOLE``.
An entry is a row of *units*, which are what growth adds, moves and unlocks: the channels
of an image, the values of a Discrete, and the flattened elements of anything else.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

WHOLE = ""

Observation = np.ndarray | dict[str, np.ndarray]


def entries(value: Any) -> Mapping[str, Any]:
    """The entries of a space or an observation."""
    if isinstance(value, dict):
        return value
    return value.spaces if isinstance(value, spaces.Dict) else {WHOLE: value}


def from_entries(parts: dict[str, Any]) -> Any:
    """The observation that has these entries."""
    return parts.get(WHOLE, parts)


def describe(key: str) -> str:
    """An entry's name in an error message."""
    return "the observation" if key == WHOLE else f"observation {key!r}"


def shape_of(space: spaces.Space) -> tuple[int, ...]:
    return space.shape or ()


def has_channels(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def count_units(space: spaces.Space) -> int:
    if isinstance(space, spaces.Discrete):
        return int(space.n)
    return shape_of(space)[0] if has_channels(space) else int(np.prod(shape_of(space)))


def unit_shape(space: spaces.Space) -> tuple[int, ...]:
    """The shape of an array entry with its units along the first axis."""
    return shape_of(space) if has_channels(space) else (count_units(space),)


def narrowed(space: spaces.Space, units: np.ndarray) -> spaces.Space:
    """The space of just these units."""
    if isinstance(space, spaces.Box):
        low, high = (bound.reshape(unit_shape(space))[units] for bound in (space.low, space.high))
        return spaces.Box(low, high, dtype=low.dtype.type)
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec[units])
    return spaces.Discrete(len(units)) if isinstance(space, spaces.Discrete) else spaces.MultiBinary(len(units))
