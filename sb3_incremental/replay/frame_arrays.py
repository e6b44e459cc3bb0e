"""Reading and writing a frame store like the arrays of SB3's buffers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from sb3_incremental.replay.frames import FrameStore


class FrameArray(NDArrayOperatorsMixin):
    """The observations (``side`` 0) or next observations (1) of a store, as an array ``(rows, n_envs, ...)``.

    An index puts together only the rows that it needs. Any other use puts together all of them.
    """

    dtype = np.dtype(np.uint8)
    ndim = 5

    def __init__(self, store: FrameStore, side: int) -> None:
        self.store = store
        self.side = side

    @property
    def shape(self) -> tuple[int, ...]:
        rows, n_envs, _, channels = self.store.ids.shape
        return rows, n_envs, channels, *self.store.pool.shape[1:]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """What the images would take as a plain array."""
        return self.size

    def at_slots(self, slots: np.ndarray) -> np.ndarray:
        ids = self.store.ids
        return self.store.pool.take(ids.reshape(-1, *ids.shape[2:])[slots, self.side], axis=0)

    def read(self, rows: np.ndarray) -> np.ndarray:
        return self.store.pool.take(self.store.ids[rows, :, self.side], axis=0)

    def write(self, rows: np.ndarray, images: np.ndarray) -> None:
        ids = self.store.ids
        for row, row_images in zip(rows, images, strict=True):
            for env, image in enumerate(row_images):
                if not np.array_equal(image, self.store.pool[ids[row, env, self.side]]):
                    neighbours = np.unique(ids[[row - 1, row], env])
                    ids[row, env, self.side] = self.store.store(image, similar=neighbours.tolist())

    def __len__(self) -> int:
        return len(self.store.ids)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        window, index_within = self._window_for(index)
        return window[index_within]

    def __setitem__(self, index: Any, value: Any) -> None:
        window, index_within = self._window_for(index)
        window[index_within] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.read(np.arange(len(self))), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        def whole(value: Any) -> Any:
            return value[:] if isinstance(value, FrameArray) else value

        outputs = options.get("out")
        if outputs:
            options["out"] = tuple(map(whole, outputs))
        result = getattr(ufunc, method)(*map(whole, inputs), **options)
        return outputs[0] if outputs and len(outputs) == 1 else result

    def __getattr__(self, name: str) -> Any:
        """The rest of an array's methods, such as ``reshape`` and ``mean``."""
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def __repr__(self) -> str:
        return f"FrameArray(shape={self.shape})"

    def _window_for(self, index: Any) -> tuple[_Window, tuple]:
        """The rows that an index touches, and the index that picks the same from just those."""
        parts = index if isinstance(index, tuple) else (index,)
        rows = np.arange(len(self))
        if not parts or parts[0] is None or parts[0] is Ellipsis:
            return _Window.onto(self, rows), parts
        first, *rest = parts
        if isinstance(first, slice):
            return _Window.onto(self, rows[first]), (slice(None), *rest)
        if isinstance(first, int | np.integer):
            return _Window.onto(self, rows[[int(first)]]), (0, *rest)
        first = np.asarray(first)
        if first.dtype == bool:
            return self._window_for((*first.nonzero(), *rest))
        touched, places = np.unique(rows[first.astype(np.int64)], return_inverse=True)
        return _Window.onto(self, touched), (places.reshape(first.shape), *rest)


class _Window(np.ndarray):
    """A copy of some rows of a :class:`FrameArray` that passes writes on to it, as a view of an array would."""

    #: The array, its rows, and the copy of them into which this is a view.
    _origin: tuple[FrameArray, np.ndarray, np.ndarray] | None = None

    @classmethod
    def onto(cls, array: FrameArray, rows: np.ndarray) -> _Window:
        images = array.read(rows)
        window = images.view(cls)
        window._origin = array, rows, images
        return window

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, _Window) and np.may_share_memory(self, parent):
            self._origin = parent._origin

    def __setitem__(self, index: Any, value: Any) -> None:
        # The value may be a view of this very window, which is about to be refreshed.
        value = np.array(value)
        self._refresh()
        super().__setitem__(index, value)
        self._pass_on()

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        def plain(value: Any) -> Any:
            return np.asarray(value) if isinstance(value, _Window) else value

        outputs = options.get("out", ())
        written = [output for output in outputs if isinstance(output, _Window)]
        for window in written:
            window._refresh()
        if outputs:
            options["out"] = tuple(map(plain, outputs))
        result = getattr(ufunc, method)(*map(plain, inputs), **options)
        for window in written:
            window._pass_on()
        return outputs[0] if len(outputs) == 1 else result

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _refresh(self) -> None:
        """Catch up with what was added since the copy was made, so that passing it on does not undo that."""
        if self._origin is not None:
            array, rows, images = self._origin
            images[:] = array.read(rows)

    def _pass_on(self) -> None:
        if self._origin is not None:
            array, rows, images = self._origin
            array.write(rows, images)
