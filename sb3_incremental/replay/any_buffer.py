"""What an agent does with its buffer, whether that is ours or another of SB3's layout, such as HER's."""

import copy
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.observations import pad_entry
from sb3_incremental.replay.buffer import Batch, IncrementalReplayBuffer, check_memory
from sb3_incremental.replay.stores import FrameStore, make_store
from sb3_incremental.spaces import entries, from_entries


def sample_foreign(buffer: ReplayBuffer, batch_size: int, gamma: float, env: VecNormalize | None) -> Batch:
    """A batch through SB3's ``sample``."""
    samples = buffer.sample(batch_size, env=env)
    discounts = (1 - samples.dones) * (gamma if samples.discounts is None else samples.discounts)
    observations, next_observations = (
        from_entries({key: part.cpu().numpy() for key, part in entries(parts).items()})
        for parts in (samples.observations, samples.next_observations)
    )
    columns = (
        column.flatten().cpu().numpy()
        for column in (samples.actions.long(), samples.rewards.float(), discounts.float())
    )
    return Batch(observations, *columns, next_observations)  # type: ignore[call-arg]


def cut_episodes(buffer: ReplayBuffer) -> None:
    """Mark unfinished episodes as truncated, so that no return runs on past a forced reset."""
    if isinstance(buffer, HerReplayBuffer):
        for env in np.flatnonzero(buffer._current_ep_start != buffer.pos):
            buffer._compute_episode_length(int(env))
    if buffer.size() > 0 and (buffer.handle_timeout_termination or isinstance(buffer, IncrementalReplayBuffer)):
        unfinished = buffer.dones[buffer.pos - 1] == 0
        buffer.dones[buffer.pos - 1, unfinished] = buffer.timeouts[buffer.pos - 1, unfinished] = 1


def grown_buffer(old: ReplayBuffer, growth: Growth, env: VecEnv, frame_stack: int) -> ReplayBuffer:
    """A buffer with the transitions of ``old`` in the spaces of ``env``. It shares the arrays that do not change."""
    new: Any = copy.copy(old) if not isinstance(old, HerReplayBuffer) else _copy_her(old, env)
    new.observation_space, new.action_space = env.observation_space, env.action_space
    new.obs_shape = get_obs_shape(env.observation_space)
    shape, filled = (old.buffer_size, old.n_envs), old.size()
    if growth.actions.moves:
        new.actions = growth.actions.index[old.actions]
    if not isinstance(old, IncrementalReplayBuffer):
        for name in {"observations", "next_observations"} & vars(old).keys():
            parts = entries(getattr(old, name))
            # With optimize_memory_usage, the row after the newest holds an observation too.
            padded = {
                key: pad_entry(growth, key, parts.get(key), shape, filled + 1) for key in entries(growth.new_space)
            }
            setattr(new, name, from_entries(padded))
        return new
    if growth.changes_observations:
        kept = [
            store for key, store in old.stores.items() if isinstance(store, FrameStore) or not growth.changes_entry(key)
        ]
        held = sum(array.nbytes for store in kept for array in store.arrays(filled).values())
        check_memory(old.rewards.size, growth.new_space, frame_stack, already_held=held)
    new.frame_stack = frame_stack
    new.stores = {
        key: old.stores[key].grown(growth, key, filled) if key in old.stores else make_store(space, *shape, frame_stack)
        for key, space in entries(growth.new_space).items()
    }
    if old.next_masks is not None and growth.actions.changes:
        # Nobody knows whether a new action would have been legal in an old state, so it stays out of those targets.
        new.next_masks = np.zeros((*shape, growth.actions.size), bool)
        new.next_masks[:filled, :, growth.actions.index] = old.next_masks[:filled]
    return new


def _copy_her(old: HerReplayBuffer, env: VecEnv) -> HerReplayBuffer:
    # Copying goes through pickling's hooks, in which this class drops its env.
    new = copy.copy(old)
    new.set_env(env)
    return new
