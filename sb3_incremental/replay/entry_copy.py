"""Copying one entry of the observations from one buffer into another."""

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_incremental.growth.change import SpaceChange
from sb3_incremental.replay.arrays import (
    ObservationArray,
    Pair,
    chunks,
    empty_pair,
    entry_shape,
    frame_stack_of,
    pairs,
    store_of,
)
from sb3_incremental.replay.frames import BLANK, SPARE_PLANES, FrameStore, planes_per_step
from sb3_incremental.replay.layout import Layout
from sb3_incremental.spaces import resting_value


class EntryCopy:
    """The plan for one entry of a new buffer. Either buffer may keep it plainly or as frames.

    What needs no change is shared and not copied, unless it is read-only, as the arrays of a file are.

    :param old_key: The entry's key in the old buffer, or None if it is new.
    :param change: How its space has changed, if it has.
    """

    def __init__(
        self,
        new: ReplayBuffer,
        old: ReplayBuffer,
        layout: Layout,
        space: spaces.Space,
        old_key: str | None,
        change: SpaceChange | None = None,
    ) -> None:
        self.space = space
        self._layout = layout
        self._change = change if change is not None and change.changes else None
        self._frame_stack = frame_stack_of(new)
        self._old_pair = None if old_key is None else pairs(old)[old_key]
        self._old_slots = old.buffer_size * old.n_envs
        # Under SB3's optimize_memory_usage, the next observation is in the next row, as long as no row moves.
        self._was_overlapped = old.optimize_memory_usage
        self._is_overlapped = new.optimize_memory_usage and layout.sources is None

    @property
    def shares_memory(self) -> bool:
        if self._old_pair is None:
            return False
        old_store = self._store_with_usable_planes()
        if old_store is not None:
            # A smaller buffer must not hold on to the pool of a larger one.
            is_as_large = self._layout.rows * self._layout.n_envs * (1 + SPARE_PLANES) >= self._old_slots
            return is_as_large and old_store.pool.flags.writeable
        is_plain = all(isinstance(array, np.ndarray) and array.flags.writeable for array in self._old_pair)
        stays = self._layout.sources is None and self._change is None and self._is_overlapped == self._was_overlapped
        return is_plain and stays and not self._wants_frames()

    def arrays(self, empty: Pair | None = None) -> Pair:
        """The entry's arrays for the new buffer. If it has ``empty`` ones already, no others are set aside."""
        old_store = self._store_with_usable_planes()
        if self._old_pair is not None and old_store is None and self.shares_memory:
            return self._old_pair
        pair = empty or empty_pair(self.space, self._layout.rows, self._layout.n_envs, self._frame_stack)
        store = store_of(*pair)
        if self._old_pair is None:
            self._fill_with_resting_value(pair)
        elif store is not None and old_store is not None:
            self._copy_ids(store, old_store)
        elif store is not None:
            self._copy_images(store)
        elif self._is_overlapped:
            # The row after the newest holds an observation too.
            self._copy_side(0, pair[0], min(self._layout.filled + 1, self._layout.rows))
            return pair[0], pair[0]
        else:
            self._copy_side(0, pair[0], self._layout.filled)
            self._copy_side(1, pair[1], self._layout.filled)
        return pair

    def _wants_frames(self) -> bool:
        return planes_per_step(self.space, self._frame_stack) is not None

    def _store_with_usable_planes(self) -> FrameStore | None:
        """The old frame store, if the new one can be made of the same planes."""
        if self._old_pair is None or not self._wants_frames():
            return None
        if self._change is not None and self._change.channels is None:
            return None
        return store_of(*self._old_pair)

    def _fill_with_resting_value(self, pair: Pair) -> None:
        value = resting_value(self.space)
        # Zeros are there already, and take no memory as long as they are not written.
        if value.any():
            for array in pair:
                array[: self._layout.filled] = value

    def _copy_ids(self, store: FrameStore, old: FrameStore) -> None:
        channels = None if self._change is None else self._change.channels
        for rows in chunks(0, self._layout.filled, store.ids):
            ids = self._layout.read(old.ids, rows)
            store.ids[rows] = ids if channels is None else channels.carry(ids, axis=-1, fill=BLANK)
        if self.shares_memory:
            store.take_over(old)
        else:
            store.copy_planes(old, self._layout.filled)

    def _copy_images(self, store: FrameStore) -> None:
        images = np.zeros((2, 1, self._layout.n_envs, *entry_shape(self.space)), np.uint8)
        for row in range(self._layout.filled):
            self._copy_rows(0, slice(row, row + 1), images[0])
            self._copy_rows(1, slice(row, row + 1), images[1])
            store.add(row, images[0, 0], images[1, 0])

    def _copy_side(self, side: int, array: ObservationArray, n_rows: int) -> None:
        for rows in chunks(0, n_rows, array):
            self._copy_rows(side, rows, array[rows])

    def _copy_rows(self, side: int, rows: slice, out: np.ndarray) -> None:
        """Some of the new rows of the observations (``side`` 0) or the next observations (1)."""
        assert self._old_pair is not None
        values = self._layout.read(self._old_pair[side], rows, rows_later=side if self._was_overlapped else 0)
        if self._change is None:
            out[...] = values
        else:
            self._change.carry(values.astype(out.dtype, copy=False), out=out)
