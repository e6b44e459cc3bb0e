"""Our replay file: a signature line, a line of JSON, and then the raw bytes of the arrays that it lists."""

import io
import json
import math
from typing import IO, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer

from sb3_incremental.replay.arrays import chunks, columns, entry_shape, pair_of, pairs, store_of
from sb3_incremental.replay.buffer import IncrementalReplayBuffer
from sb3_incremental.replay.frames import FrameStore
from sb3_incremental.replay.identity import check_shapes, shapes_of
from sb3_incremental.replay.priorities import Priorities
from sb3_incremental.spaces import entries, from_entries

SIGNATURE = b"sb3_incremental replay\n"
FORMAT_VERSION = 2


class _Planes:
    """Some planes of a pool, which are gathered only piece by piece as they are written."""

    def __init__(self, pool: np.ndarray, planes: np.ndarray) -> None:
        self._pool = pool
        self._planes = planes
        self.shape = (len(planes), *pool.shape[1:])
        self.dtype = pool.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._pool.take(self._planes[rows], axis=0)


def write(buffer: IncrementalReplayBuffer, file: IO[bytes], shapes: dict[str, Any], identity: dict[str, Any]) -> None:
    """Write the filled part of a buffer."""
    arrays = _arrays_to_write(buffer)
    header = {
        "format": FORMAT_VERSION,
        "fits": shapes | {"envs": int(buffer.n_envs)},
        "identity": identity,
        "rows": int(buffer.buffer_size),
        "pos": int(buffer.pos),
        "full": bool(buffer.full),
        "old_rows": int(buffer.n_old // buffer.n_envs),
        "highest_priority": buffer.priorities.highest if buffer.priorities else None,
        "arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()},
    }
    file.write(SIGNATURE + json.dumps(header).encode() + b"\n")
    for array in arrays.values():
        pieces = [slice(None)] if isinstance(array, np.ndarray) else chunks(0, array.shape[0], array)
        for rows in pieces:
            file.write(np.ascontiguousarray(array[rows]).reshape(-1).view(np.uint8).data)


def _arrays_to_write(buffer: IncrementalReplayBuffer) -> dict[str, np.ndarray | _Planes]:
    filled = buffer.size()
    arrays: dict[str, np.ndarray | _Planes] = {}
    for name, column in columns(buffer).items():
        if not column.dtype.hasobject:
            arrays[name] = column[:filled]
    for key, (first, second) in pairs(buffer).items():
        store = store_of(first, second)
        if store is None:
            arrays[f"{key}/observations"] = np.asarray(first[:filled])
            arrays[f"{key}/next_observations"] = np.asarray(second[:filled])
        else:
            planes, arrays[f"{key}/ids"] = store.packed(filled)
            arrays[f"{key}/pool"] = _Planes(store.pool, planes)
    for key, mask in buffer.padded.items():
        arrays[f"{key}/padded"] = mask
    if buffer.priorities is not None:
        arrays["priorities"] = buffer.priorities.weights(buffer.n_transitions)
    return arrays


def read(
    file: IO[bytes], observation_space: spaces.Space, action_space: spaces.Space
) -> tuple[ReplayBuffer, dict[str, Any]]:
    """Read on from the signature. Returns a buffer to copy from, with only its filled rows, and its identity."""
    header = json.loads(file.readline())
    if header["format"] > FORMAT_VERSION:
        raise ValueError(
            f"The replay file has format {header['format']}, newer than {FORMAT_VERSION}. Upgrade sb3_incremental."
        )
    describe = _shapes_in_format_1 if header["format"] == 1 else shapes_of
    check_shapes(header["fits"], describe(observation_space, action_space))
    arrays = _read_arrays(file, header["arrays"])

    stored: Any = ReplayBuffer.__new__(ReplayBuffer)
    BaseBuffer.__init__(stored, header["rows"], observation_space, action_space, "cpu", header["fits"]["envs"])
    stored.pos = header["pos"]
    stored.full = header["full"]
    stored.optimize_memory_usage = False
    stored.old_rows = header.get("old_rows", 0)
    stored.last_seen = stored.pos, stored.size()
    stored.padded = {}
    first, second = {}, {}
    for key in entries(observation_space):
        # The file says how each entry was kept. That need not be how a new buffer would keep it.
        if f"{key}/pool" in arrays:
            pool = arrays[f"{key}/pool"]
            first[key], second[key] = pair_of(FrameStore(arrays[f"{key}/ids"], pool, len(pool), 1))
        else:
            first[key], second[key] = arrays[f"{key}/observations"], arrays[f"{key}/next_observations"]
        if f"{key}/padded" in arrays:
            stored.padded[key] = arrays[f"{key}/padded"].copy()
    stored.observations = from_entries(first)
    stored.next_observations = from_entries(second)
    if "priorities" in arrays:
        weights = arrays.pop("priorities")
        stored.priorities = Priorities(len(weights), exponent=1)
        stored.priorities.restore(weights, header["highest_priority"])
    vars(stored).update({name: array for name, array in arrays.items() if "/" not in name})
    return stored, header.get("identity", {})


def _read_arrays(file: IO[bytes], listed: dict[str, Any]) -> dict[str, np.ndarray]:
    """Read-only arrays. A file on disk is mapped, so that a small buffer can take its part of a very large one."""
    sizes = {name: math.prod(shape) * np.dtype(dtype).itemsize for name, (dtype, shape) in listed.items()}
    total = sum(sizes.values())
    if isinstance(file, io.BufferedReader) and isinstance(file.raw, io.FileIO):
        start = file.tell()
        data = np.asarray(np.memmap(file, np.uint8, mode="r"))[start:]
        file.seek(start + total)
    else:
        data = np.frombuffer(file.read(total), np.uint8)
    if len(data) < total:
        raise EOFError
    arrays = {}
    for name, (dtype, shape) in listed.items():
        arrays[name] = data[: sizes[name]].view(dtype).reshape(shape)
        data = data[sizes[name] :]
    return arrays


def _shapes_in_format_1(observation_space: spaces.Space, action_space: spaces.Space) -> dict[str, Any]:
    observations = {}
    for key, space in entries(observation_space).items():
        shape = entry_shape(space)
        units = math.prod(shape)
        if isinstance(space, spaces.Discrete):
            units = int(space.n)
        elif isinstance(space, spaces.Box) and len(shape) == 3:
            units = shape[0]
        observations[key] = f"{type(space).__name__}{shape} of {space.dtype}, {units} units"
    is_from_0 = isinstance(action_space, spaces.Discrete) and action_space.start == 0
    return {"observations": observations, "actions": int(action_space.n) if is_from_0 else str(action_space)}  # type: ignore[attr-defined]
