"""Copying the transitions of one buffer into another, which may have another size, number of envs or spaces."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_incremental.replay.arrays import columns, cut, pairs
from sb3_incremental.replay.entry_copy import EntryCopy
from sb3_incremental.replay.layout import Layout
from sb3_incremental.replay.priorities import Priorities
from sb3_incremental.spaces import entries, from_entries


def rearranged(old: ReplayBuffer, layout: Layout) -> ReplayBuffer:
    """A buffer like ``old`` with its transitions in another layout."""
    new = shallow_copy(old)
    fill(new, old, layout)
    return new


def shallow_copy(buffer: ReplayBuffer) -> ReplayBuffer:
    new = copy.copy(buffer)
    # Copying goes through pickling's hooks, in which HER's buffer drops its env.
    vars(new).update(vars(buffer))
    return new


def fill(new: Any, old: ReplayBuffer, layout: Layout, copies: Mapping[str, EntryCopy] | None = None) -> None:
    """Put the transitions of ``old``, which is only read, into ``new``.

    :param new: An empty buffer of the layout's size, or a shallow copy of ``old``, which gets arrays of its own.
    :param copies: Where each entry of the new observations comes from. By default, the spaces are the same.
    """
    if layout.n_lost:
        warnings.warn(
            f"buffer_size leaves room for {layout.rows * layout.n_envs:,} transitions, so the oldest "
            f"{layout.n_lost:,} are left out of replay. Raise buffer_size to keep them.",
            stacklevel=2,
        )
    if copies is None:
        parts = entries(new.observation_space)
        copies = {key: EntryCopy(new, old, layout, space, key) for key, space in parts.items()}
    is_copy = new.rewards is old.rewards
    empty = {} if is_copy else pairs(new)
    arrays = {key: entry.arrays(empty.get(key)) for key, entry in copies.items()}
    new.observations = from_entries({key: first for key, (first, _) in arrays.items()})
    new.optimize_memory_usage = any(first is second for first, second in arrays.values())
    if not new.optimize_memory_usage:
        new.next_observations = from_entries({key: second for key, (_, second) in arrays.items()})
    for name, column in columns(old).items():
        if not hasattr(new, name):
            continue
        if is_copy or getattr(new, name) is None:
            setattr(new, name, np.zeros((layout.rows, layout.n_envs, *column.shape[2:]), column.dtype))
        getattr(new, name)[: layout.filled] = layout.read(column, slice(0, layout.filled))

    new.buffer_size = layout.rows
    new.n_envs = layout.n_envs
    new.pos = layout.pos
    new.full = layout.filled == layout.rows
    new.old_rows = layout.old_rows
    new.last_seen = layout.pos, layout.filled
    if layout.cuts is not None:
        cut(new, slice(layout.filled), layout.cuts)
    if isinstance(getattr(new, "priorities", None), Priorities):
        new.priorities = _filled_priorities(old, layout, new.priorities.exponent)
    if isinstance(new, HerReplayBuffer):
        _index_episodes(new, layout)


def _filled_priorities(old: ReplayBuffer, layout: Layout, exponent: float) -> Priorities:
    """Where the old buffer has no priorities, all transitions start equal."""
    priorities = Priorities(layout.rows * layout.n_envs, exponent)
    old_priorities = getattr(old, "priorities", None)
    if isinstance(old_priorities, Priorities):
        weights = old_priorities.weights(old.size() * old.n_envs)
        if layout.sources is not None:
            weights = weights[layout.sources.reshape(-1)]
        priorities.restore(weights, old_priorities.highest)
    priorities.cover(layout.filled * layout.n_envs)
    return priorities


def _index_episodes(buffer: HerReplayBuffer, layout: Layout) -> None:
    """Renew HER's record of where each episode lies, so that no goal comes from across a cut."""
    if layout.cuts is None:
        buffer._current_ep_start = buffer._current_ep_start.copy()
        return
    filled = layout.filled
    ends = layout.cuts | (buffer.dones[:filled] != 0)
    ends[:-1] |= np.diff(buffer.ep_start[:filled], axis=0) != 0
    buffer._current_ep_start = np.zeros(layout.n_envs, np.int64)
    buffer.ep_length[:] = 0
    for env in range(layout.n_envs):
        bounds = np.concatenate([[0], np.flatnonzero(ends[:, env]) + 1])
        lengths = np.diff(bounds)
        unfinished = bounds[-1]
        buffer.ep_start[:unfinished, env] = np.repeat(bounds[:-1], lengths)
        buffer.ep_length[:unfinished, env] = np.repeat(lengths, lengths)
        buffer.ep_start[unfinished:filled, env] = unfinished
        buffer._current_ep_start[env] = unfinished % layout.rows
