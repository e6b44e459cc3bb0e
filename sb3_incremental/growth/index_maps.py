"""Turning an index map, or the lack of one, into a checked placement."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral

import numpy as np
from gymnasium import spaces

from sb3_incremental.growth.change import GrowthError, IndexMap
from sb3_incremental.growth.interface import nameable_axes
from sb3_incremental.growth.placement import Placement, grid

Shape = tuple[int, ...]


def map_lengths(shape: Shape) -> set[int]:
    return {math.prod(shape), *(shape[axis] for axis in nameable_axes(shape) if len(shape) > 2)}


def from_map(
    name: str, index: IndexMap, n_names: int | None, old: Shape, new: Shape, channels: int | None
) -> Placement:
    """The placement of an array's elements, from an index for each of them or for each slice along one axis.

    :param n_names: How many names the new env lists, if the index comes from names.
    """
    if len(index) == math.prod(old) and n_names in (None, math.prod(new)):
        return from_indices("observation_map", name, index, math.prod(old), math.prod(new))
    axes = [axis for axis in nameable_axes(old) if old[axis] == len(index) and n_names in (None, new[axis])]
    if n_names is None and len(old) < 3:
        axes = []
    if len(axes) > 1 and len(old) > 2:
        axes = [axis for axis in axes if old[axis] != new[axis]] or [axis for axis in axes if axis == channels]
        if len(axes) != 1:
            raise GrowthError(
                f"Cannot tell whether the channels of {name}, of shape {old}, come first or last. "
                "Pass an observation_map with an index for each element."
            )
    if not axes and n_names is not None:
        raise GrowthError(f"The old and the new feature_names do not name the same axis of {name}.")
    if not axes:
        wanted = " or ".join(map(str, sorted(map_lengths(old))))
        raise GrowthError(f"observation_map must list {wanted} indices for {name}; got {len(index)}.")
    along = from_indices("observation_map", name, index, old[axes[0]], new[axes[0]])
    return _along(name, "observation_map", old, new, {axes[0]: along})


def unmoved(name: str, argument: str, before: spaces.Space, after: spaces.Space, old: Shape, new: Shape) -> Placement:
    """Each Discrete value keeps its number, and each element of an array keeps its coordinates."""
    if len(old) != len(new):
        raise GrowthError(f"Cannot grow {name} from shape {old} to {new}. Keep its axes.")
    if not (isinstance(before, spaces.Discrete) and isinstance(after, spaces.Discrete)):
        return _along(name, argument, old, new, {})
    index = np.arange(before.n) + before.start - after.start
    if index[0] < 0 or index[-1] >= after.n:
        raise _smaller(name, argument, before, after)
    return Placement(index, int(after.n))


def _along(name: str, argument: str, old: Shape, new: Shape, placed: Mapping[int, Placement]) -> Placement:
    """The placement of an array's elements, which keep their coordinates along the axes that are not placed."""
    axes = []
    for axis, (old_size, new_size) in enumerate(zip(old, new, strict=True)):
        if axis not in placed and new_size < old_size:
            raise _smaller(name, argument, f"shape {old}", f"shape {new}")
        axes.append(placed.get(axis, Placement(np.arange(old_size), new_size)))
    return grid(axes)


def _smaller(name: str, argument: str, old: object, new: object) -> GrowthError:
    return GrowthError(
        f"In the new env, {name} is smaller: {new} does not hold all of {old}. "
        f"Say what retires, with None in {argument}."
    )


def as_list(argument: str, index: IndexMap) -> list[int | None]:
    if isinstance(index, str | Mapping) or not isinstance(index, Iterable):
        raise GrowthError(f"{argument} must be a list with the new index of each old item, not {index!r}.")
    return list(index)


def from_indices(argument: str, name: str, index: IndexMap, n_old: int, n_new: int) -> Placement:
    listed = as_list(argument, index)
    kept = [item for item, place in enumerate(listed) if place is not None]
    places = [place for place in listed if place is not None]
    are_indices = all(is_index(place, n_new) for place in places)
    if len(listed) != n_old or not are_indices or len(set(places)) < len(places):
        raise GrowthError(
            f"{argument} must list {n_old} different indices below {n_new} for {name}, "
            f"with None for what retires; got {index}."
        )
    return Placement.of(n_old, n_new, kept, places)


def is_index(value: object, size: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 0 <= int(value) < size
