"""Refusing a buffer that would not fit in memory, before training finds that out."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import psutil
from gymnasium import spaces

from sb3_incremental.replay.frames import SPARE_PLANES, planes_per_step
from sb3_incremental.spaces import entries, shape_of

# An action, a reward, two flags and a priority.
SCALAR_BYTES = 8 + 4 + 4 + 4 + 9
OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class _CgroupFiles(NamedTuple):
    """Where one version of Linux's control groups reports memory."""

    mount: str
    limit: str
    usage: str
    cache_statistics: tuple[str, str]


CGROUP_V1 = _CgroupFiles(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
CGROUP_V2 = _CgroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def available_memory() -> int:
    """The bytes that this process can still take: the machine's, or fewer if a container or a job limits it."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def _room_in_cgroups() -> Iterator[int]:
    if not OWN_CGROUPS.exists():
        return
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers == "":
            files = CGROUP_V2
        elif "memory" in controllers.split(","):
            files = CGROUP_V1
        else:
            continue
        # The limit may be on any ancestor, and a container often sees its own group as the root.
        path = PurePosixPath(group.lstrip("/"))
        for ancestor in (path, *path.parents):
            room = _room_in(CGROUP_ROOT / files.mount / ancestor, files)
            if room is not None:
                yield room


def _room_in(folder: Path, files: _CgroupFiles) -> int | None:
    limit = _read(folder / files.limit)
    if not limit.isdigit():
        return None
    usage = int(_read(folder / files.usage) or 0)
    statistics = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
    # Cached files count as used, but the kernel drops them before it kills a process.
    cached = sum(int(statistics.get(name, 0)) for name in files.cache_statistics)
    return max(int(limit) - usage + cached, 0)


def _read(path: Path) -> str:
    """A file's text, or nothing if the system does not show that file."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def bytes_per_entry(space: spaces.Space, frame_stack: int | None) -> float:
    """What one entry of a transition's two observations takes. Without a ``frame_stack``, frames are not shared."""
    size = math.prod(shape_of(space)) * np.dtype(space.dtype).itemsize
    planes = planes_per_step(space, frame_stack)
    if planes is None:
        return 2 * size
    channels = shape_of(space)[0]
    pixels = size // channels * planes * (1 + SPARE_PLANES)
    return pixels + 2 * channels * np.dtype(np.int32).itemsize


def bytes_per_transition(observation_space: spaces.Space, frame_stack: int | None) -> float:
    return SCALAR_BYTES + sum(bytes_per_entry(space, frame_stack) for space in entries(observation_space).values())


def check_memory(
    buffer_size: int, observation_space: spaces.Space, frame_stack: int | None, *, held: float = 0, copied: float = 0
) -> int:
    """Refuse a buffer that would not fit in memory once it is full. Returns how many such buffers would.

    :param held: The bytes of a buffer that this one replaces.
    :param copied: The bytes that this one takes at once, while the other is still there.
    """
    each = bytes_per_transition(observation_space, frame_stack)
    available = available_memory()
    needed = max(buffer_size * each - held, copied)
    if needed > available:
        # With two digits, and a margin for the rest of the program.
        fitting = int(float(f"{0.9 * available / each:.2g}"))
        raise MemoryError(
            f"A replay buffer of {buffer_size:,} transitions needs {needed / 1e9:.1f} GB, "
            f"but {available / 1e9:.1f} GB are available. Use buffer_size={fitting} or less: "
            "pass it to the constructor or to load(), or set model.buffer_size."
        )
    return int(available // (max(buffer_size, 1) * each))
