"""Replay files: a signature line, a line of JSON, and then the raw bytes of the arrays that it lists."""

import json
import pickle
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_incremental.replay.buffer import IncrementalReplayBuffer
from sb3_incremental.replay.stores import FrameStore, PlainStore
from sb3_incremental.spaces import count_units, entries

SIGNATURE = b"sb3_incremental replay\n"
FORMAT_VERSION = 1
#: SB3's buffers whose work ours does.
REPLACED_BUFFERS = (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer)


def write_buffer(buffer: ReplayBuffer, file: IO[bytes]) -> None:
    """Write the filled part of one of our buffers. Any other is pickled, as SB3 does it."""
    if not isinstance(buffer, IncrementalReplayBuffer):
        pickle.dump(buffer, file, protocol=pickle.HIGHEST_PROTOCOL)
        return
    arrays = _arrays(buffer)
    header = {
        "format": FORMAT_VERSION,
        "fits": _signature(buffer),
        "rows": buffer.buffer_size,
        "pos": buffer.pos,
        "full": buffer.full,
        "frames": {
            key: {"used": store.used, "free": store.free}
            for key, store in buffer.stores.items()
            if isinstance(store, FrameStore)
        },
        "highest_priority": buffer.priorities.highest if buffer.priorities else None,
        "arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()},
    }
    file.write(SIGNATURE + json.dumps(header).encode() + b"\n")
    for array in arrays.values():
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def read_buffer(file: IO[bytes], model: Any, make_empty: Callable[[int], IncrementalReplayBuffer]) -> ReplayBuffer:
    """Read a file of ours or of SB3's.

    :param model: Has the spaces and the ``n_envs`` that the file must fit.
    :param make_empty: Builds a buffer of a given size, with the model's n-step and priority settings.
    """
    start = file.tell()
    try:
        if file.read(len(SIGNATURE)) == SIGNATURE:
            return _read_arrays(file, json.loads(file.readline()), model, make_empty)
        file.seek(start)
        loaded = pickle.load(file)
    except (EOFError, pickle.UnpicklingError, json.JSONDecodeError) as error:
        raise ValueError("The replay file is truncated or damaged. Use another copy, or go on without it.") from error
    if not isinstance(loaded, ReplayBuffer):
        raise ValueError(f"The file holds a {type(loaded).__name__}, not a replay buffer.")
    _check_fit(_signature(loaded), model)
    if isinstance(loaded, HerReplayBuffer) or type(loaded) not in REPLACED_BUFFERS:
        return loaded
    return _converted(loaded, make_empty(loaded.buffer_size * loaded.n_envs))


def _arrays(buffer: IncrementalReplayBuffer) -> dict[str, np.ndarray]:
    filled = buffer.size()
    arrays = {name: getattr(buffer, name)[:filled] for name in ("actions", "rewards", "dones", "timeouts")}
    for key, store in buffer.stores.items():
        arrays |= {f"{key}/{name}": array for name, array in store.arrays(filled).items()}
    if buffer.next_masks is not None:
        arrays["next_masks"] = buffer.next_masks[:filled]
    if buffer.priorities is not None:
        arrays["priorities"] = buffer.priorities.tree.weights[: filled * buffer.n_envs]
    return arrays


def _signature(owner: Any) -> dict[str, Any]:
    observations = {
        key: f"{type(space).__name__}{get_obs_shape(space)} of {space.dtype}, {count_units(space)} units"
        for key, space in entries(owner.observation_space).items()
    }
    return {"observations": observations, "actions": int(owner.action_space.n), "envs": owner.n_envs}


def _check_fit(found: dict[str, Any], model: Any) -> None:
    for name, wanted in _signature(model).items():
        if found[name] != wanted:
            raise ValueError(
                f"The replay file is from another env or stage: its {name} are {found[name]}, "
                f"and the model's are {wanted}. "
                "Load it into the model that it was saved from, and call expand() after that."
            )


def _read_arrays(
    file: Any, header: dict[str, Any], model: Any, make_empty: Callable[[int], IncrementalReplayBuffer]
) -> ReplayBuffer:
    if header["format"] > FORMAT_VERSION:
        raise ValueError(
            f"The replay file has format {header['format']}, newer than {FORMAT_VERSION}. Upgrade sb3_incremental."
        )
    _check_fit(header["fits"], model)
    buffer = make_empty(header["rows"] * model.n_envs)
    buffer.pos, buffer.full = header["pos"], header["full"]
    for key, store in buffer.stores.items():
        if isinstance(store, FrameStore):
            store.used, store.free = header["frames"][key]["used"], header["frames"][key]["free"]
            store.reserve(store.used)
    if "next_masks" in header["arrays"]:
        buffer.next_masks = np.zeros((*buffer.rewards.shape, model.action_space.n), bool)
    targets = _arrays(buffer)
    for name, (dtype, shape) in header["arrays"].items():
        target = targets[name] if name in targets else np.empty(shape, dtype)
        if file.readinto(target.reshape(-1).view(np.uint8)) != target.nbytes:
            raise EOFError
    if buffer.priorities is not None:
        buffer.priorities.highest = header["highest_priority"] or 1.0
        weights = targets["priorities"]
        buffer.priorities.tree.set(np.arange(len(weights)), weights if "priorities" in header["arrays"] else 1.0)
    return buffer


def _converted(old: ReplayBuffer, new: IncrementalReplayBuffer) -> IncrementalReplayBuffer:
    """Our buffer with the transitions of SB3's."""
    places = rows = (np.arange(old.size()) + (old.pos if old.full else 0)) % old.buffer_size
    new.pos, new.full = old.pos, old.full
    if old.optimize_memory_usage and old.full:
        # The oldest observation has made way for the newest next observation, which leaves a gap to close.
        rows, places, new.pos, new.full = rows[1:], np.arange(len(rows) - 1), len(rows) - 1, False
    next_rows = (rows + old.optimize_memory_usage) % old.buffer_size
    for name in ("actions", "rewards", "dones", "timeouts"):
        getattr(new, name)[places] = getattr(old, name)[rows]
    for key, store in new.stores.items():
        first = entries(old.observations)[key]
        second = first if old.optimize_memory_usage else entries(old.next_observations)[key]
        if isinstance(store, PlainStore):
            store.observations[places], store.next_observations[places] = first[rows], second[next_rows]
        else:
            for place, row, next_row in zip(places, rows, next_rows, strict=True):
                store.add(int(place), first[row], second[next_row])
    if new.priorities is not None:
        new.priorities.tree.set(np.arange(len(rows) * new.n_envs), 1.0)
    return new
