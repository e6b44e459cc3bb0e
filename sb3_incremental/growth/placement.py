"""Where each item of an old row now lives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch as th
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Placement:
    """Old item ``i`` is now item ``index[i]`` of ``size``.

    A retired item has the index ``size``. That is out of range, so code that does not expect retirement
    raises an ``IndexError`` instead of writing to a wrong place. :meth:`carry` follows any change.

    :param means: What each old item held on average, if the items are features and some retire.
    """

    index: np.ndarray
    size: int
    means: np.ndarray | None = None

    @classmethod
    def same(cls, size: int) -> Placement:
        return cls(np.arange(size), size)

    @classmethod
    def of(cls, old_size: int, size: int, kept: ArrayLike, places: ArrayLike) -> Placement:
        """Old items ``kept`` go to ``places``, and the others retire."""
        index = np.full(old_size, size)
        index[np.asarray(kept, np.int64)] = places
        return cls(index, size)

    @property
    def old_size(self) -> int:
        return len(self.index)

    @cached_property
    def kept(self) -> np.ndarray:
        """The old items that stay, by their old index."""
        return np.flatnonzero(self.index < self.size)

    @cached_property
    def places(self) -> np.ndarray:
        """The new index of each of :attr:`kept`."""
        return self.index[self.kept]

    @cached_property
    def retired(self) -> np.ndarray:
        """The old items that go, by their old index."""
        return np.flatnonzero(self.index >= self.size)

    @cached_property
    def added(self) -> np.ndarray:
        """The new items, by their new index."""
        return np.setdiff1d(np.arange(self.size), self.places, assume_unique=True)

    @property
    def moves(self) -> bool:
        """Whether any old item has lost its index, to another place or to retirement."""
        return not np.array_equal(self.places, np.arange(self.old_size))

    @property
    def changes(self) -> bool:
        return self.size != self.old_size or self.moves

    def carry(self, values: ArrayLike, axis: int = 0, fill: ArrayLike = 0, out: np.ndarray | None = None) -> np.ndarray:
        """``values``, which have one entry for each old item along ``axis``, in their new places.

        :param fill: What new items get. It must broadcast to the result.
        :param out: An array to hold the result.
        """
        values = np.asarray(values)
        if values.shape[axis] != self.old_size:
            raise ValueError(f"Expected {self.old_size} values along axis {axis}, not {values.shape[axis]}.")
        leading = (slice(None),) * (axis % values.ndim)
        if out is None:
            out = np.empty((*values.shape[: len(leading)], self.size, *values.shape[len(leading) + 1 :]), values.dtype)
        if self.moves:
            sources = np.zeros(self.size, np.int64)
            sources[self.places] = self.kept
            # In its default mode, take() would fill a second array before it writes to ``out``.
            values.take(sources, axis, out=out, mode="clip")
            new_items: tuple[slice | np.ndarray, ...] = (*leading, self.added)
        else:
            out[(*leading, slice(self.old_size))] = values
            new_items = (*leading, slice(self.old_size, None))
        out[new_items] = fill if np.ndim(fill) == 0 else np.broadcast_to(fill, out.shape)[new_items]
        return out

    def tiled(self, times: int) -> Placement:
        """The placement of ``times`` such rows, one after another."""
        return grid([Placement.same(times), self])

    def between(self, before: np.ndarray, after: np.ndarray) -> Placement:
        """The placement of the old items ``before`` among the sorted new items ``after``, which must hold them."""
        kept = np.flatnonzero(self.index[before] < self.size)
        return Placement.of(len(before), len(after), kept, np.searchsorted(after, self.index[before][kept]))


def grid(axes: list[Placement]) -> Placement:
    """The placement of an array's flattened elements, from the placement along each of its axes."""
    old = np.arange(np.prod([axis.old_size for axis in axes], dtype=int)).reshape([axis.old_size for axis in axes])
    new = np.arange(np.prod([axis.size for axis in axes], dtype=int)).reshape([axis.size for axis in axes])
    kept = old[np.ix_(*(axis.kept for axis in axes))]
    places = new[np.ix_(*(axis.places for axis in axes))]
    return Placement.of(old.size, new.size, np.ravel(kept), np.ravel(places))


def joined(first: Placement, second: Placement) -> Placement:
    """The placement of two rows, one after the other."""
    kept = np.concatenate([first.kept, first.old_size + second.kept])
    places = np.concatenate([first.places, first.size + second.places])
    return Placement.of(first.old_size + second.old_size, first.size + second.size, kept, places)


def carry_tensor(old: th.Tensor, axis: int, placement: Placement, fill: th.Tensor | float = 0.0) -> th.Tensor:
    """:meth:`Placement.carry` for a tensor."""
    shape = (*old.shape[:axis], placement.size, *old.shape[axis + 1 :])
    kept = old.index_select(axis, th.as_tensor(placement.kept, device=old.device))
    filled = old.new_empty(shape).copy_(th.as_tensor(fill))
    return filled.index_copy_(axis, th.as_tensor(placement.places, device=old.device), kept)
