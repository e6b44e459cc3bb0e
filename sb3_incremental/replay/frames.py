"""Keeping images so that a frame which many stacks hold is stored once."""

import copy
from collections.abc import Iterable

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_incremental.spaces import shape_of

# The id of the all-zero plane, which pads stacks at the start of an episode and fills new channels.
BLANK = 0
# Room for the extra frame that begins each episode. The pool grows if episodes are shorter than this allows.
SPARE_PLANES = 1 / 32
# The share of the pool that is made ready at a time. A smaller one takes less memory, and more searches.
READY_PLANES = 1 / 256


def planes_per_step(space: spaces.Space, frame_stack: int | None) -> int | None:
    """How many new planes a step brings, or None if this is no image with its channels first."""
    if frame_stack is None or not is_image_space(space):
        return None
    channels, height, width = shape_of(space)
    planes = channels // frame_stack if channels % frame_stack == 0 else channels
    return planes if planes <= min(height, width) else None


class FrameStore:
    """Images as lists of ids into a pool of planes, where a plane is one channel of one frame.

    A plane is shared only after its pixels are compared, so any images come back exactly, however they were stacked
    or padded. Its pixels never change while an id points to it. When the pool runs out, the planes to which none
    points are used again, so ids may be moved, copied and overwritten freely.

    :param ids: Of shape ``(rows, n_envs, 2, channels)``: the planes of each observation and next observation.
    :param pool: Of shape ``(planes, height, width)``.
    :param used: The planes from this one on have never been handed out.
    """

    def __init__(self, ids: np.ndarray, pool: np.ndarray, used: int, planes_per_step: int) -> None:
        self.ids = ids
        self.pool = pool
        self.used = used
        self.planes_per_step = planes_per_step
        self._free: list[int] = []
        #: The newest next observation of each env, as its pixels and its ids.
        self._newest: dict[int, tuple[bytes, list[int]]] = {}

    @classmethod
    def empty(cls, shape: tuple[int, ...], rows: int, n_envs: int, planes_per_step: int) -> FrameStore:
        channels, height, width = shape
        ids = np.zeros((rows, n_envs, 2, channels), np.int32)
        n_planes = int(rows * n_envs * planes_per_step * (1 + SPARE_PLANES)) + 2 * channels * n_envs + 1
        return cls(ids, np.zeros((n_planes, height, width), np.uint8), BLANK + 1, planes_per_step)

    def add(self, row: int, observations: np.ndarray, next_observations: np.ndarray) -> None:
        """Store one transition of each env. The images must be of type uint8."""
        self._make_ready(self.ids[row].size)
        for env in range(len(observations)):
            # As bytes, images compare with one memcmp.
            image = observations[env].tobytes()
            next_image = next_observations[env].tobytes()
            newest_image, ids = self._newest.get(env, (b"", []))
            if image != newest_image:
                ids = self._store(image)
            next_ids = self._store_next(next_image, image, ids)
            self.ids[row, env] = ids, next_ids
            self._newest[env] = next_image, next_ids

    def store(self, image: np.ndarray, similar: Iterable[int] = ()) -> list[int]:
        """The ids of an image's planes, which must be put into ``ids`` before any more are stored.

        :param similar: Planes that the image may well hold.
        """
        self._make_ready(len(image))
        return self._store(image.tobytes(), similar)

    def _store_next(self, next_image: bytes, image: bytes, ids: list[int]) -> list[int]:
        plane_size = self.pool[BLANK].size
        for shift in (self.planes_per_step, *range(1, len(ids))):
            if shift < len(ids) and next_image.startswith(memoryview(image)[shift * plane_size :]):
                return ids[shift:] + self._store(next_image[-shift * plane_size :])
        return self._store(next_image)

    def _store(self, image: bytes, similar: Iterable[int] = ()) -> list[int]:
        size = self.pool[BLANK].size
        known = [(bytes(size), BLANK)]
        known += [(self.pool[number].tobytes(), number) for number in similar]
        ids = []
        for start in range(0, len(image), size):
            plane = image[start : start + size]
            found = next((number for pixels, number in known if pixels == plane), None)
            if found is None:
                found = self._free.pop()
                self.pool[found].reshape(-1)[:] = np.frombuffer(plane, np.uint8)
                known.append((plane, found))
            ids.append(found)
        return ids

    def _make_ready(self, count: int) -> None:
        """See to it that so many planes are free."""
        if len(self._free) >= count:
            return
        rows, n_envs = self.ids.shape[:2]
        expected = rows * n_envs * self.planes_per_step
        # A search takes time, and until the pool is as large as a full buffer needs, it would save no memory.
        if self.used > expected:
            is_free = ~self.planes_in_use(rows)
            for _, ids in self._newest.values():
                is_free[ids] = False
            self._free = np.flatnonzero(is_free)[::-1].tolist()
        missing = count + int(max(self.used, expected) * READY_PLANES) - len(self._free)
        if missing > 0:
            self.reserve(self.used + missing)
            self._free = [*reversed(range(self.used, self.used + missing)), *self._free]
            self.used += missing

    def reserve(self, n_planes: int) -> None:
        if n_planes > len(self.pool):
            # In place, so that the old and the new pool need not both fit in memory. An unpickled array may be a view.
            self.pool = np.require(self.pool, requirements="O")
            self.pool.resize((int(n_planes * (1 + SPARE_PLANES)), *self.pool.shape[1:]), refcheck=False)

    def planes_in_use(self, rows: int) -> np.ndarray:
        """For each plane that was ever handed out, whether one of the first rows holds it."""
        in_use = np.zeros(self.used, bool)
        in_use[BLANK] = True
        in_use[self.ids[:rows]] = True
        return in_use

    def packed(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The planes that the first rows hold, and the ids of those rows in a pool of just these planes."""
        in_use = self.planes_in_use(rows)
        new_numbers = np.cumsum(in_use, dtype=np.int32) - 1
        return np.flatnonzero(in_use), new_numbers[self.ids[:rows]]

    def take_over(self, other: FrameStore) -> None:
        """Use the pool of a store to which the ids point, and which will not be written to again."""
        self.pool = other.pool
        self.used = other.used
        self._free = list(other._free)

    def copy_planes(self, other: FrameStore, rows: int) -> None:
        """Copy from the pool of a store to which the ids point the planes that the first rows hold."""
        pointing = copy.copy(other)
        pointing.ids = self.ids
        planes, self.ids[:rows] = pointing.packed(rows)
        self.reserve(len(planes))
        self.used = len(planes)
        # With a mode other than "raise", NumPy writes straight to the output.
        np.take(other.pool, planes, axis=0, out=self.pool[: self.used], mode="clip")
