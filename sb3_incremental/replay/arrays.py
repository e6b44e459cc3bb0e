"""The arrays of a buffer with SB3's layout, which ours has too.

Each has the leading axes ``(rows, n_envs)``, and its rows form a ring. A *slot* is the place of one transition:
``row * n_envs + env``.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_incremental.replay.frame_arrays import FrameArray
from sb3_incremental.replay.frames import FrameStore, planes_per_step
from sb3_incremental.spaces import action_indices, entries

ObservationArray = np.ndarray | FrameArray
#: One entry of the observations, and of the next observations.
Pair = tuple[ObservationArray, ObservationArray]

# Large arrays are copied in pieces that stay in the processor's cache.
CHUNK_BYTES = 2**19


def is_ours(buffer: ReplayBuffer) -> bool:
    """Whether this is an ``IncrementalReplayBuffer``, a class that is itself built from these functions."""
    return getattr(buffer, "shares_frames", False)


def frame_stack_of(buffer: Any) -> int | None:
    """How many frames a buffer of ours expects in an image. Other buffers share no frames, and give None."""
    return buffer.frame_stack if is_ours(buffer) else None


def entry_shape(space: spaces.Space) -> tuple[int, ...]:
    """The shape in which one observation entry is stored."""
    return tuple(get_obs_shape(space))  # type: ignore[arg-type]


def empty_pair(space: spaces.Space, rows: int, n_envs: int, frame_stack: int | None) -> Pair:
    """Arrays for one entry. They take memory only as they are filled."""
    planes = planes_per_step(space, frame_stack)
    if planes is not None:
        return pair_of(FrameStore.empty(entry_shape(space), rows, n_envs, planes))
    shape = (rows, n_envs, *entry_shape(space))
    return np.zeros(shape, space.dtype), np.zeros(shape, space.dtype)


def pair_of(store: FrameStore) -> Pair:
    return FrameArray(store, 0), FrameArray(store, 1)


def store_of(first: ObservationArray, second: ObservationArray) -> FrameStore | None:
    """The frame store whose two sides these are. There is none if a user has put other arrays in their place."""
    if not (isinstance(first, FrameArray) and isinstance(second, FrameArray)):
        return None
    return first.store if first.store is second.store and first.side < second.side else None


def pairs(buffer: ReplayBuffer) -> dict[str, Pair]:
    """The arrays of each entry. Under SB3's ``optimize_memory_usage`` they are one, and the next is a row further."""
    first = entries(buffer.observations)
    second = first if buffer.optimize_memory_usage else entries(buffer.next_observations)
    return {key: (first[key], second[key]) for key in first}


def columns(buffer: ReplayBuffer) -> dict[str, np.ndarray]:
    """All other arrays with a value for each transition, including those that a subclass has added."""
    leading = buffer.rewards.shape[:2]
    return {
        name: value
        for name, value in vars(buffer).items()
        if isinstance(value, np.ndarray)
        and value.shape[:2] == leading
        and name not in ("observations", "next_observations")
    }


def at_slots(array: ObservationArray, slots: np.ndarray) -> np.ndarray:
    if isinstance(array, FrameArray):
        return array.at_slots(slots)
    return array.reshape(-1, *array.shape[2:]).take(slots, axis=0)


def oldest_row(buffer: BaseBuffer) -> int:
    return buffer.pos if buffer.full else 0


def rows_by_age(buffer: BaseBuffer) -> np.ndarray:
    """The filled rows, from the oldest to the newest."""
    return (oldest_row(buffer) + np.arange(buffer.size())) % buffer.buffer_size


def chunks(start: int, stop: int, array: Any) -> Iterator[slice]:
    """A range of the rows of an array, in pieces."""
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    step = max(CHUNK_BYTES // max(row_bytes, 1), 1)
    for first in range(start, stop, step):
        yield slice(first, min(first + step, stop))


def cut(buffer: ReplayBuffer, rows: int | slice, where: np.ndarray | bool = True) -> None:
    """Mark transitions as truncated, unless they end an episode anyway."""
    # SB3's buffers that ignore time limits would never clear the mark. Ours always does.
    if getattr(buffer, "handle_timeout_termination", False) or is_ours(buffer):
        unfinished = (buffer.dones[rows] == 0) & where
        buffer.dones[rows][unfinished] = 1
        buffer.timeouts[rows][unfinished] = 1


def cut_episodes(buffer: ReplayBuffer) -> None:
    if isinstance(buffer, HerReplayBuffer):
        for env in np.flatnonzero(buffer._current_ep_start != buffer.pos):
            buffer._compute_episode_length(int(env))
    if buffer.size() > 0:
        cut(buffer, buffer.pos - 1)


def flat_actions(space: spaces.Space, stored: np.ndarray) -> np.ndarray:
    """The index of each stored action. Those have a last axis for their components, even if there is just one."""
    stored = stored.astype(np.int64, copy=False)
    return action_indices(space, stored if space.shape else stored[..., 0])
