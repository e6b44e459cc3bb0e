"""Saving and loading replay. Our buffer has a format of its own, and any other is pickled, as SB3 does it."""

import json
import pickle
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_incremental.replay import file_format
from sb3_incremental.replay.adapter import as_replay
from sb3_incremental.replay.buffer import IncrementalReplayBuffer
from sb3_incremental.replay.filling import fill, rearranged
from sb3_incremental.replay.identity import Identity, check_identity, check_shapes, shapes_of
from sb3_incremental.replay.layout import plan_layout, whole_transitions
from sb3_incremental.spaces import entries

#: SB3's buffers whose work ours does.
REPLACED_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)


def write_buffer(buffer: ReplayBuffer, file: IO[bytes], identity: Identity | None = None) -> None:
    """Write a buffer to an open file, with what tells the model that it belongs to."""
    shapes = shapes_of(buffer.observation_space, buffer.action_space)
    described = (identity or Identity()).for_file(shapes)
    if isinstance(buffer, IncrementalReplayBuffer):
        file_format.write(buffer, file, shapes, described)
        return
    pickle.dump(buffer, file, protocol=pickle.HIGHEST_PROTOCOL)
    # SB3 reads no further than the pickle.
    file.write(file_format.SIGNATURE + json.dumps(described).encode() + b"\n")


def read_buffer(
    file: IO[bytes],
    observation_space: spaces.Space,
    action_space: spaces.Space,
    *,
    n_envs: int,
    buffer_size: int,
    make_empty: Callable[[], IncrementalReplayBuffer],
    identity: Identity | None = None,
) -> ReplayBuffer:
    """Read a file of ours or of SB3's into a buffer of this size and number of envs. Refuses one of another env.

    :param make_empty: Builds such a buffer of ours, with the model's n-step and priority settings. It is not used
        for a pickle of a class that works in its own way, such as HER's.
    """
    try:
        start = file.tell()
        if file.read(len(file_format.SIGNATURE)) == file_format.SIGNATURE:
            stored, found_identity = file_format.read(file, observation_space, action_space)
        else:
            file.seek(start)
            stored, found_identity = _read_pickle(file, observation_space, action_space)
    except (EOFError, pickle.UnpicklingError, json.JSONDecodeError, UnicodeDecodeError) as error:
        raise ValueError("The replay file is truncated or damaged. Use another copy, or go on without it.") from error
    if identity is not None:
        wanted_identity = identity.for_file(shapes_of(observation_space, action_space))
        check_identity(found_identity, wanted_identity, entries(observation_space))

    replay = as_replay(stored)
    old_rows = replay.n_old // stored.n_envs
    kept = whole_transitions(stored)
    if type(stored) in (*REPLACED_BUFFERS, IncrementalReplayBuffer):
        buffer = make_empty()
        fill(buffer, stored, plan_layout(stored, old_rows, buffer.buffer_size, buffer.n_envs, kept))
        buffer.padded = replay.padded
        return buffer
    rows = max(buffer_size // n_envs, 1)
    if (rows, n_envs) == (stored.buffer_size, stored.n_envs):
        return stored
    return rearranged(stored, plan_layout(stored, old_rows, rows, n_envs, kept))


def _read_pickle(
    file: IO[bytes], observation_space: spaces.Space, action_space: spaces.Space
) -> tuple[ReplayBuffer, dict[str, Any]]:
    loaded = pickle.load(file)
    if not isinstance(loaded, ReplayBuffer):
        raise ValueError(f"The file holds a {type(loaded).__name__}, not a replay buffer.")
    check_shapes(shapes_of(loaded.observation_space, loaded.action_space), shapes_of(observation_space, action_space))
    if not hasattr(loaded, "handle_timeout_termination"):
        # Saved by SB3 before its version 2.1.
        loaded.handle_timeout_termination = False
        loaded.timeouts = np.zeros_like(loaded.dones)
    has_identity = file.readline() == file_format.SIGNATURE
    return loaded, json.loads(file.readline()) if has_identity else {}
