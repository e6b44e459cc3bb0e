"""The value that says where each old action and feature now lives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_incremental.growth.interface import Interface
from sb3_incremental.growth.placement import Placement, grid
from sb3_incremental.growth.view import View
from sb3_incremental.spaces import (
    action_indices,
    count_actions,
    element_shape,
    entries,
    env_actions,
    resting_value,
    shape_of,
)

__all__ = ["Growth", "GrowthError", "IndexMap", "ObservationMap", "Placement", "SpaceChange"]

#: The new index of each old item, or None for one that retires.
IndexMap = Sequence[int | None] | np.ndarray
ObservationMap = IndexMap | Mapping[str, IndexMap | None]


class GrowthError(ValueError):
    """The model cannot grow in this way, and is as it was."""


@dataclass(frozen=True)
class SpaceChange:
    """How an action space, or one entry of an observation space, has changed.

    :param elements: The placement of its elements, as :mod:`sb3_incremental.spaces` counts them.
    """

    old: spaces.Space
    new: spaces.Space
    elements: Placement

    @property
    def changes(self) -> bool:
        """Whether stored values or a network's layers must change. New bounds of a Box need neither."""
        if self.elements.changes or shape_of(self.old) != shape_of(self.new):
            return True
        return isinstance(self.old, spaces.Discrete | spaces.MultiDiscrete) and self.old != self.new

    @cached_property
    def encoded(self) -> Placement:
        """The placement of its numbers once SB3 has flattened them, with discrete values one-hot."""
        old, new = self.old, self.new
        if not (isinstance(old, spaces.MultiDiscrete) and isinstance(new, spaces.MultiDiscrete)):
            return self.elements
        old_offsets = np.cumsum(old.nvec) - old.nvec
        new_offsets = np.cumsum(new.nvec) - new.nvec
        kept: list[int] = []
        places: list[int] = []
        for before, after in zip(self.elements.kept, self.elements.places, strict=True):
            values = np.arange(old.nvec[before])
            kept.extend(old_offsets[before] + values)
            places.extend(new_offsets[after] + values + old.start[before] - new.start[after])
        return Placement.of(int(old.nvec.sum()), int(new.nvec.sum()), kept, places)

    @cached_property
    def axes(self) -> list[Placement] | None:
        """The placement along each axis, or None if elements do not move in whole slices."""
        old_shape, new_shape = element_shape(self.old), element_shape(self.new)
        if len(old_shape) != len(new_shape) or not old_shape:
            return None
        before = np.unravel_index(self.elements.kept, old_shape)
        after = np.unravel_index(self.elements.places, new_shape)
        axes = [Placement.of(*parts) for parts in zip(old_shape, new_shape, before, after, strict=True)]
        return axes if np.array_equal(grid(axes).index, self.elements.index) else None

    @property
    def channels(self) -> Placement | None:
        """The placement along the first axis, or None if anything else changes too."""
        if self.axes is None or any(axis.changes for axis in self.axes[1:]):
            return None
        return self.axes[0]

    def carry(self, values: np.ndarray, padding: ArrayLike | None = None, out: np.ndarray | None = None) -> np.ndarray:
        """Stored values of the old space, along any leading axes, as values of the new one.

        :param padding: What new elements hold. It must broadcast to the result. By default it is zero, or
            the nearest value that a discrete space has. A retired Discrete value becomes this too.
        :param out: A contiguous array to hold the result.
        """
        if padding is None:
            padding = resting_value(self.new)
        if isinstance(self.old, spaces.Discrete):
            index = self._new_indices(values)
            carried = np.where(index < self.elements.size, index + self.new.start, padding)  # type: ignore[attr-defined]
            if out is None:
                return carried.astype(values.dtype)
            out[...] = carried
            return out
        leading = values.shape[: values.ndim - len(shape_of(self.old))]
        shape = (*leading, *shape_of(self.new))
        flat_shape = (*leading, self.elements.size)
        if out is None:
            out = np.empty(shape, values.dtype)
        fill = np.broadcast_to(padding, shape).reshape(flat_shape)
        self.elements.carry(values.reshape(*leading, self.elements.old_size), -1, fill, out.reshape(flat_shape))
        return out

    def is_retired(self, values: np.ndarray) -> np.ndarray:
        """Which stored values of a Discrete space the new one has no value for."""
        return self._new_indices(values) >= self.elements.size

    def _new_indices(self, values: np.ndarray) -> np.ndarray:
        assert isinstance(self.old, spaces.Discrete)
        # Rows of a buffer that were never written hold 0, which need not be a value of the space.
        return self.elements.index.take(values.astype(np.int64) - self.old.start, mode="clip")


@dataclass(frozen=True)
class Growth:
    """A change from one env to the next.

    :param entries: The change of each observation entry that stays, by its new key. Other keys of the new
        space are added.
    :param old_keys: The key that each of those had. Other keys of the old space retire.
    :param copies: New actions that start as a copy of an old one, both by their new index.
    """

    old: Interface
    new: Interface
    action_change: SpaceChange
    entries: dict[str, SpaceChange]
    old_keys: dict[str, str]
    copies: dict[int, int] = field(default_factory=dict)

    @property
    def old_space(self) -> spaces.Space:
        return self.old.observation_space

    @property
    def new_space(self) -> spaces.Space:
        return self.new.observation_space

    @property
    def added_keys(self) -> list[str]:
        return [key for key in entries(self.new_space) if key not in self.entries]

    @property
    def retired_keys(self) -> list[str]:
        return [key for key in entries(self.old_space) if key not in self.old_keys.values()]

    @cached_property
    def actions(self) -> Placement:
        """The placement of the action indices.

        An old MultiDiscrete action is the new one whose new components rest. It retires with a component
        that it does not leave at rest.
        """
        change = self.action_change
        if not isinstance(change.old, spaces.MultiDiscrete):
            return change.elements
        old_actions = env_actions(change.old, np.arange(count_actions(change.old)))
        rests = old_actions == resting_value(change.old)
        kept = np.flatnonzero(rests[:, change.elements.retired].all(axis=1))
        places = action_indices(change.new, change.carry(old_actions[kept]))
        return Placement.of(len(old_actions), count_actions(change.new), kept, places)

    @property
    def changes_observations(self) -> bool:
        old_keys, new_keys = list(entries(self.old_space)), list(entries(self.new_space))
        if old_keys != new_keys or any(self.old_keys.get(key) != key for key in new_keys):
            return True
        return any(change.changes for change in self.entries.values())

    @property
    def retires_features(self) -> bool:
        return bool(self.retired_keys) or any(len(change.elements.retired) for change in self.entries.values())

    def added_features(self) -> dict[str, np.ndarray]:
        """For each entry of the new space, an array of its elements' shape that is True where they are new."""
        masks = {}
        for key, space in entries(self.new_space).items():
            masks[key] = np.ones(element_shape(space), bool)
            if key in self.entries:
                masks[key].put(self.entries[key].elements.places, False)
        return masks

    def fits(self, old: View, new: View) -> bool:
        """Whether ``new`` shows all that ``old`` does, apart from what retires."""

        def shows(placement: Placement, before: np.ndarray, after: ArrayLike) -> bool:
            places = placement.index[before]
            return bool(np.isin(places[places < placement.size], after).all())

        return shows(self.actions, old.actions, new.actions) and all(
            shows(change.elements, old.elements[self.old_keys[key]], new.elements.get(key, []))
            for key, change in self.entries.items()
            if self.old_keys[key] in old.elements
        )

    def seen_through(self, old: View, new: View) -> Growth:
        """This change of the env, as a network that holds only unlocked parts sees it. ``new`` must fit."""
        actions = self.actions.between(old.actions, new.actions)
        if not len(actions.kept):
            raise GrowthError("No unlocked action is kept, so there is nothing to grow from. Train a new model.")
        copies = {int(new.rows[action]): int(new.rows[source]) for action, source in self.copies.items()}
        if not (set(copies) <= set(actions.added) and set(copies.values()) <= set(actions.places)):
            raise GrowthError(f"copy_actions must map new unlocked actions to old unlocked ones; got {self.copies}.")
        old_keys = {key: was for key, was in self.old_keys.items() if was in old.elements and key in new.elements}
        changes = {}
        for key, was in old_keys.items():
            changes[key] = SpaceChange(
                entries(old.observation_space)[was],
                _seen_space(self.entries[key], new, key),
                self.entries[key].elements.between(old.elements[was], new.elements[key]),
            )
        return Growth(
            Interface(old.observation_space, old.action_space),
            Interface(new.observation_space, new.action_space),
            SpaceChange(old.action_space, new.action_space, actions),
            changes,
            old_keys,
            copies,
        )


def _seen_space(change: SpaceChange, view: View, key: str) -> spaces.Space:
    """The space that ``view`` shows of an entry, with MultiDiscrete values counted from where the old ones were."""
    space = entries(view.observation_space)[key]
    if not (isinstance(change.old, spaces.MultiDiscrete) and isinstance(change.new, spaces.MultiDiscrete)):
        return space
    after = view.elements[key]
    old_start = change.carry(change.old.start, change.new.start)
    return spaces.MultiDiscrete(change.new.nvec[after], start=(change.new.start - old_start)[after])
