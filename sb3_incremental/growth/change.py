"""The value that says where each old action and feature now lives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_incremental.growth.view import View
from sb3_incremental.spaces import WHOLE, count_units, describe, entries, has_channels, shape_of, unit_shape

IndexMap = Sequence[int] | np.ndarray
ObservationMap = IndexMap | Mapping[str, IndexMap]


class GrowthError(ValueError):
    """The model cannot grow in this way, and is as it was."""


@dataclass(frozen=True)
class Placement:
    """Old item ``i`` is now item ``index[i]`` of ``size``."""

    index: np.ndarray
    size: int

    @classmethod
    def same(cls, size: int) -> "Placement":
        return cls(np.arange(size), size)

    @property
    def added(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.size), self.index)

    @property
    def moves(self) -> bool:
        return bool((self.index != np.arange(len(self.index))).any())

    @property
    def changes(self) -> bool:
        return self.size != len(self.index) or self.moves

    def tiled(self, times: int) -> "Placement":
        """The placement of ``times`` such rows, one after another."""
        return Placement((np.arange(times)[:, None] * self.size + self.index).ravel(), times * self.size)


@dataclass(frozen=True)
class Growth:
    """A change from one pair of spaces to a pair that is at least as large.

    :param features: The placement of the units of each old observation entry.
    :param copies: New actions that start as a copy of an old one, both in the new numbering.
    """

    old_space: spaces.Space
    new_space: spaces.Space
    actions: Placement
    features: dict[str, Placement]
    copies: dict[int, int] = field(default_factory=dict)

    @property
    def changes_observations(self) -> bool:
        return list(entries(self.old_space)) != list(entries(self.new_space)) or any(
            map(self.changes_entry, self.features)
        )

    def changes_entry(self, key: str) -> bool:
        old, new = entries(self.old_space)[key], entries(self.new_space)[key]
        return (
            self.features[key].changes
            or old.shape != new.shape
            or (isinstance(old, spaces.MultiDiscrete) and old != new)
        )

    def flattened(self, key: str) -> Placement:
        """The placement of an entry's numbers once SB3 has one-hot encoded and flattened them."""
        old, new, units = entries(self.old_space)[key], entries(self.new_space)[key], self.features[key]
        old_widths, new_widths = (
            space.nvec
            if isinstance(space, spaces.MultiDiscrete)
            else np.full(count_units(space), np.prod(unit_shape(space)[1:], dtype=int))
            for space in (old, new)
        )
        shift = (np.cumsum(new_widths) - new_widths)[units.index] - (np.cumsum(old_widths) - old_widths)
        return Placement(np.arange(old_widths.sum()) + np.repeat(shift, old_widths), int(new_widths.sum()))

    def fits(self, old: View, new: View) -> bool:
        """Whether ``new`` shows all that ``old`` does."""
        pairs: list[Any] = [
            (self.features[key].index[units], new.features.get(key, [])) for key, units in old.features.items()
        ]
        return all(np.isin(*pair).all() for pair in [(self.actions.index[old.actions], new.actions), *pairs])

    def seen_through(self, old: View, new: View) -> "Growth":
        """This change of the env, as a network that holds only unlocked parts sees it. ``new`` must fit."""

        def within(placement: Placement, before: np.ndarray, after: np.ndarray) -> Placement:
            return Placement(np.searchsorted(after, placement.index[before]), len(after))

        actions = within(self.actions, old.actions, new.actions)
        features = {key: within(self.features[key], units, new.features[key]) for key, units in old.features.items()}
        copies = {int(new.rows[action]): int(new.rows[source]) for action, source in self.copies.items()}
        if not (set(copies) <= set(actions.added) and set(copies.values()) <= set(actions.index)):
            raise GrowthError(
                f"copy_actions must map new unlocked actions to old ones, in the new numbering; got {self.copies}."
            )
        return Growth(old.observation_space, new.observation_space, actions, features, copies)


def find_growth(
    old: Any,
    new: Any,
    *,
    action_map: IndexMap | None = None,
    observation_map: ObservationMap | None = None,
    copy_actions: Mapping[int, int] | None = None,
    stacks: tuple[int, int] = (1, 1),
) -> Growth:
    """Compare two things that have an ``observation_space`` and an ``action_space``.

    :param stacks: How many frames the old and the new observations stack.
    """
    if not isinstance(new.action_space, spaces.Discrete) or new.action_space.start != 0:
        raise GrowthError(f"The new action space is {new.action_space}, but it must be Discrete and start at 0.")
    actions = _checked("action_map", "the action space", action_map, int(old.action_space.n), int(new.action_space.n))
    if not all(0 <= action < actions.size for pair in (copy_actions or {}).items() for action in pair):
        raise GrowthError(f"copy_actions names an action outside 0..{actions.size - 1}: {copy_actions}.")
    if stacks[1] < stacks[0] and observation_map is None:
        raise GrowthError(f"Growth only adds, but the new env stacks {stacks[1]} frames against {stacks[0]}.")
    old_entries, new_entries = entries(old.observation_space), entries(new.observation_space)
    if (WHOLE in old_entries) != (WHOLE in new_entries):
        raise GrowthError(
            "The observation space cannot change to or from a Dict. Keep its type, and add features to it."
        )
    maps = observation_map if isinstance(observation_map, Mapping) else {WHOLE: observation_map}
    if any(key not in old_entries and index is not None for key, index in maps.items()):
        wanted = "a list of indices" if WHOLE in old_entries else f"a dict with keys among {list(old_entries)}"
        raise GrowthError(f"observation_map must be {wanted}.")
    features = {}
    for key, space in old_entries.items():
        if key not in new_entries:
            raise GrowthError(
                f"The new env lacks {describe(key)}. Growth only adds: keep the key, even if it holds zeros."
            )
        features[key] = _place_entry(describe(key), space, new_entries[key], maps.get(key), stacks)
    return Growth(old.observation_space, new.observation_space, actions, features, dict(copy_actions or {}))


def _place_entry(
    name: str, old: spaces.Space, new: spaces.Space, index: IndexMap | None, stacks: tuple[int, int]
) -> Placement:
    if type(old) is not type(new) or old.dtype != new.dtype:
        before, after = (f"{type(space).__name__} of dtype {space.dtype}" for space in (old, new))
        raise GrowthError(f"Cannot grow {name} from a {before} to a {after}. Keep its type and dtype.")
    old_shape, new_shape = shape_of(old), shape_of(new)
    if len(old_shape) != len(new_shape) or (has_channels(old) and old_shape[1:] != new_shape[1:]):
        raise GrowthError(
            f"Cannot grow {name} from shape {old_shape} to {new_shape}. Keep its axes; an image gains only channels."
        )
    n_old, n_new = count_units(old), count_units(new)
    is_grid = len(old_shape) > 1 and not has_channels(old)
    if index is None and is_grid:
        if any(np.less(new_shape, old_shape)):
            raise GrowthError(
                f"Growth only adds, but {name} is smaller in the new env: {new_shape} against {old_shape}."
            )
        corner = np.arange(n_new).reshape(new_shape)[tuple(map(slice, old_shape))]
        # The frames of a stacked grid lie along its last axis, unless gymnasium gave them a first one.
        if stacks != (1, 1) and old_shape[0] != stacks[0] and old_shape[-1] != new_shape[-1]:
            raise GrowthError(f"Cannot tell where the stacked frames of {name} have moved. Pass observation_map.")
        index = corner.ravel() + (stacks[1] - stacks[0]) * (n_new // new_shape[0]) * (old_shape[0] == stacks[0])
    old_stack, new_stack = stacks
    is_stacked = stacks != (1, 1) and n_old % old_stack == n_new % new_stack == 0 and old_stack <= new_stack
    if is_stacked and (index is None or len(index) * old_stack == n_old != len(index)):
        frame = _checked("observation_map", f"a frame of {name}", index, n_old // old_stack, n_new // new_stack)
        # Extra frames are older ones, so they come first.
        index = frame.tiled(old_stack).index + (new_stack - old_stack) * frame.size
    placement = _checked("observation_map", name, index, n_old, n_new)
    if isinstance(old, spaces.MultiDiscrete) and (new.nvec[placement.index] < old.nvec).any():  # type: ignore[attr-defined]
        raise GrowthError(f"Growth only adds, but {name} is smaller in the new env: {new} against {old}.")
    return placement


def _checked(argument: str, name: str, index: IndexMap | None, n_old: int, n_new: int) -> Placement:
    if n_new < n_old:
        raise GrowthError(f"Growth only adds, but {name} is smaller in the new env: size {n_new} against {n_old}.")
    array = np.arange(n_old) if index is None else np.asarray(index)
    is_valid = array.shape == (n_old,) and array.dtype.kind in "iu" and len(np.unique(array)) == n_old
    if not (is_valid and array.min() >= 0 and array.max() < n_new):
        raise GrowthError(f"{argument} must list {n_old} different indices below {n_new} for {name}; got {index}.")
    return Placement(array.astype(np.int64), n_new)
