"""Taking a buffer through a growth."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim, get_obs_shape
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.growth.change import Growth, GrowthError
from sb3_incremental.replay.arrays import flat_actions, frame_stack_of, is_ours, pairs
from sb3_incremental.replay.entry_copy import EntryCopy
from sb3_incremental.replay.filling import fill, shallow_copy
from sb3_incremental.replay.layout import Layout, plan_layout
from sb3_incremental.replay.memory import bytes_per_entry, bytes_per_transition, check_memory
from sb3_incremental.spaces import entries, env_actions


def grown_buffer(
    old: ReplayBuffer, growth: Growth, env: VecEnv, buffer_size: int | None, frame_stack: int
) -> ReplayBuffer:
    """A buffer with the transitions of ``old`` in the spaces of ``env``, less those that the env has no words for."""
    if not all(hasattr(old, name) for name in ("observations", "actions", "rewards", "dones", "timeouts")):
        raise GrowthError(
            f"{type(old).__name__} does not keep its transitions in the arrays of SB3's ReplayBuffer, so it cannot "
            "grow. Set model.replay_buffer = None to go on without them."
        )
    if buffer_size is None:
        buffer_size = old.buffer_size * old.n_envs
    rows = max(buffer_size // env.num_envs, 1)
    layout = plan_layout(old, old.size(), rows, env.num_envs, _still_possible(old, growth))

    new: Any = shallow_copy(old)
    new.observation_space = env.observation_space
    new.obs_shape = get_obs_shape(env.observation_space)
    new.action_space = env.action_space
    new.action_dim = get_action_dim(env.action_space)
    new.padded = {}
    if is_ours(new):
        new.frame_stack = frame_stack
    if isinstance(new, HerReplayBuffer):
        new.env = env

    copies = {
        key: EntryCopy(new, old, layout, space, growth.old_keys.get(key), growth.entries.get(key))
        for key, space in entries(env.observation_space).items()
    }
    _check_room(new, old, layout, copies)
    fill(new, old, layout, copies)
    if growth.action_change.changes:
        new.actions = _carried_column(new.actions, _carry_actions(growth, new.actions[: layout.filled]))
    if is_ours(new) and new.next_masks is not None and growth.actions.changes:
        # Nobody knows whether a new action would have been legal in an old state, so it stays out of those targets.
        masks = growth.actions.carry(new.next_masks[: layout.filled], axis=-1, fill=False)
        new.next_masks = _carried_column(new.next_masks, masks)
    return new


def grown_padding(growth: Growth, padded: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The elements of each new entry that are padding, given those of the old entries that were."""
    masks = growth.added_features()
    for key, change in growth.entries.items():
        was_padded = padded.get(growth.old_keys[key])
        if was_padded is not None and isinstance(change.new, spaces.Discrete):
            masks[key] |= was_padded
        elif was_padded is not None:
            masks[key] = change.carry(was_padded, padding=True)
    return masks


def _still_possible(old: ReplayBuffer, growth: Growth) -> np.ndarray:
    """Which transitions hold neither a retired action nor a retired value of a Discrete entry, by row and env."""
    filled = old.size()
    kept = np.ones((filled, old.n_envs), bool)
    if not isinstance(old.action_space, spaces.Box) and len(growth.actions.retired):
        kept &= ~np.isin(flat_actions(old.action_space, old.actions[:filled]), growth.actions.retired)
    for key, change in growth.entries.items():
        if isinstance(change.old, spaces.Discrete) and len(change.elements.retired):
            first, second = pairs(old)[growth.old_keys[key]]
            if old.optimize_memory_usage:
                second = np.roll(first, -1, axis=0)
            kept &= ~change.is_retired(first[:filled, :, 0])
            kept &= ~change.is_retired(second[:filled, :, 0])
    return kept


def _carry_actions(growth: Growth, actions: np.ndarray) -> np.ndarray:
    change = growth.action_change
    if isinstance(change.new, spaces.Box):
        # SB3 stores continuous actions on a scale from -1 to 1. A new one was at rest: as near 0 as it can be.
        low, high = change.new.low.ravel(), change.new.high.ravel()
        resting = 2 * (np.clip(0, low, high) - low) / (high - low) - 1
        return change.elements.carry(actions, axis=-1, fill=resting)
    indices = growth.actions.index[flat_actions(change.old, actions)]
    return env_actions(change.new, indices).reshape(*indices.shape, get_action_dim(change.new))


def _carried_column(column: np.ndarray, filled_rows: np.ndarray) -> np.ndarray:
    new = np.zeros((len(column), *filled_rows.shape[1:]), column.dtype)
    new[: len(filled_rows)] = filled_rows
    return new


def _check_room(new: ReplayBuffer, old: ReplayBuffer, layout: Layout, copies: Mapping[str, EntryCopy]) -> None:
    """Refuse a buffer that would not fit beside the old one now, or in its place once it is full."""
    frame_stack = frame_stack_of(new)
    size = layout.rows * layout.n_envs
    each = bytes_per_transition(new.observation_space, frame_stack)
    old_each = bytes_per_transition(old.observation_space, frame_stack_of(old))
    copied_each = sum(bytes_per_entry(entry.space, frame_stack) for entry in copies.values() if not entry.shares_memory)
    # A buffer that asks for no more than the old one did is no worse off for the growth.
    if copied_each or size * each > old.buffer_size * old.n_envs * old_each:
        held = old_each * old.size() * old.n_envs
        copied = copied_each * layout.filled * layout.n_envs
        check_memory(size, new.observation_space, frame_stack, held=held, copied=copied)
