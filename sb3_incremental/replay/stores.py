"""Two ways to keep one entry of a buffer's observations: plainly, or with each frame stored once."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.observations import pad_entry
from sb3_incremental.spaces import shape_of

# The id of the all-zero plane, which pads stacks at the start of an episode and fills new channels.
BLANK = 0
# Room for the extra frame that begins each episode. The pool grows if episodes are shorter than this allows.
SPARE_PLANES = 1 / 32


class PlainStore:
    """Observations and next observations in two arrays of shape ``(rows, n_envs, ...)``, as SB3 keeps them."""

    def __init__(self, observations: np.ndarray, next_observations: np.ndarray) -> None:
        self.observations, self.next_observations = observations, next_observations

    @classmethod
    def empty(cls, space: spaces.Space, rows: int, n_envs: int) -> "PlainStore":
        shape: Any = (rows, n_envs, *get_obs_shape(space))
        return cls(np.zeros(shape, space.dtype), np.zeros(shape, space.dtype))

    def add(self, row: int, observations: np.ndarray, next_observations: np.ndarray) -> None:
        shape = self.observations.shape[1:]
        self.observations[row] = np.asarray(observations).reshape(shape)
        self.next_observations[row] = np.asarray(next_observations).reshape(shape)

    def take(self, slots: np.ndarray, next_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shape = (-1, *self.observations.shape[2:])
        return self.observations.reshape(shape).take(slots, axis=0), self.next_observations.reshape(shape).take(
            next_slots, axis=0
        )

    def grown(self, growth: Growth, key: str, filled: int) -> "PlainStore":
        return PlainStore(
            *(pad_entry(growth, key, old, old.shape[:2], filled) for old in (self.observations, self.next_observations))
        )

    def arrays(self, filled: int) -> dict[str, np.ndarray]:
        """Writable views of all that is worth saving."""
        return {"observations": self.observations[:filled], "next_observations": self.next_observations[:filled]}


class FrameStore:
    """Images as lists of ids into a pool of planes, where a plane is one channel of one frame.

    A plane is shared only after comparing its pixels, so any images come back exactly, however
    they were stacked or padded. Only consecutive transitions of one env share planes. So once a
    transition is overwritten, those of its planes that its successor lacks are free.
    """

    def __init__(self, space: spaces.Space, rows: int, n_envs: int, planes_per_step: int) -> None:
        channels, height, width = shape_of(space)
        #: The planes of the observation (0) and the next observation (1) of each transition.
        self.ids = np.zeros((rows, n_envs, 2, channels), np.int32)
        self.pool = np.zeros(
            (int(rows * n_envs * planes_per_step * (1 + SPARE_PLANES)) + 2 * channels * n_envs + 1, height, width),
            np.uint8,
        )
        self.used = BLANK + 1
        self.free: list[int] = []
        self._shift = planes_per_step
        self._last_images: list[bytes | None] = [None] * n_envs

    @property
    def observations(self) -> "_Images":
        return _Images(self, 0)

    @property
    def next_observations(self) -> "_Images":
        return _Images(self, 1)

    def add(self, row: int, observations: np.ndarray, next_observations: np.ndarray) -> None:
        rows = len(self.ids)
        overwritten, successors = self.ids[row].tolist(), self.ids[(row + 1) % rows].tolist()
        previous = self.ids[row - 1, :, 1].tolist()
        for env, last_image in enumerate(self._last_images):
            # As bytes, images compare with one memcmp.
            image, next_image = (
                np.asarray(images[env], np.uint8).tobytes() for images in (observations, next_observations)
            )
            ids = previous[env] if image == last_image else self._store(image)
            self.ids[row, env] = ids, self._store_next(next_image, image, ids)
            self._last_images[env] = next_image
            still_used = ids if rows == 1 else successors[env][0]
            self.free += sorted({*overwritten[env][0], *overwritten[env][1]}.difference(still_used, [BLANK]))

    def _store_next(self, next_image: bytes, image: bytes, ids: list[int]) -> list[int]:
        plane_size = self.pool[BLANK].size
        for shift in (self._shift, *range(1, len(ids))):
            if shift < len(ids) and next_image.startswith(memoryview(image)[shift * plane_size :]):
                return ids[shift:] + self._store(next_image[-shift * plane_size :])
        return self._store(next_image)

    def _store(self, image: bytes) -> list[int]:
        size = self.pool[BLANK].size
        known = [(bytes(size), BLANK)]
        ids = []
        for start in range(0, len(image), size):
            plane = image[start : start + size]
            found = next((number for pixels, number in known if pixels == plane), None)
            if found is None:
                found = self._allocate()
                self.pool[found].reshape(-1)[:] = np.frombuffer(plane, np.uint8)
                known.append((plane, found))
            ids.append(found)
        return ids

    def _allocate(self) -> int:
        if self.free:
            return self.free.pop()
        self.reserve(self.used + 1)
        self.used += 1
        return self.used - 1

    def reserve(self, n_planes: int) -> None:
        if n_planes > len(self.pool):
            # In place, so that the old and the new pool need not both fit in memory.
            self.pool.resize((int(n_planes * (1 + SPARE_PLANES)) + 1, *self.pool.shape[1:]), refcheck=False)

    def take(self, slots: np.ndarray, next_slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids = self.ids.reshape(-1, *self.ids.shape[2:])
        return self.pool.take(ids[slots, 0], axis=0), self.pool.take(ids[next_slots, 1], axis=0)

    def grown(self, growth: Growth, key: str, filled: int) -> "FrameStore":
        """No pixel is copied: the new store takes over the pool."""
        if not growth.changes_entry(key):
            return self
        new, channels = copy.copy(self), growth.features[key]
        new.ids = np.zeros((*self.ids.shape[:3], channels.size), np.int32)
        new.ids[:filled, :, :, channels.index] = self.ids[:filled]
        new.free, new._last_images = list(self.free), [None] * len(self._last_images)
        return new

    def arrays(self, filled: int) -> dict[str, np.ndarray]:
        """Writable views of all that is worth saving."""
        return {"ids": self.ids[:filled], "pool": self.pool[: self.used]}


class _Images:
    """Lets a :class:`FrameStore` be indexed by row and env, like SB3's arrays."""

    def __init__(self, store: FrameStore, which: int) -> None:
        self._store, self._ids = store, store.ids[:, :, which]
        self.shape = (*self._ids.shape, *store.pool.shape[1:])

    def __getitem__(self, index: Any) -> np.ndarray:
        return self._store.pool[self._ids[index]]


Store = PlainStore | FrameStore


def planes_per_step(space: spaces.Space, frame_stack: int) -> int | None:
    """How many new planes a step brings, or None if this is no channel-first image."""
    if not is_image_space(space) or shape_of(space)[0] > min(shape_of(space)):
        return None
    channels = shape_of(space)[0]
    return channels // frame_stack if channels % frame_stack == 0 else channels


def make_store(space: spaces.Space, rows: int, n_envs: int, frame_stack: int) -> Store:
    planes = planes_per_step(space, frame_stack)
    return PlainStore.empty(space, rows, n_envs) if planes is None else FrameStore(space, rows, n_envs, planes)


def bytes_per_transition(space: spaces.Space, frame_stack: int) -> float:
    planes, size = planes_per_step(space, frame_stack), int(np.prod(shape_of(space))) * np.dtype(space.dtype).itemsize
    if planes is None:
        return 2 * size
    channels = shape_of(space)[0]
    return size // channels * planes * (1 + SPARE_PLANES) + 2 * channels * np.dtype(np.int32).itemsize
