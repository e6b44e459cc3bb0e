"""Setting what the features that growth added read in the transitions from before it."""

import numpy as np

from sb3_incremental.replay.arrays import Pair, chunks
from sb3_incremental.replay.frame_arrays import FrameArray


def write_padding(pair: Pair, first_row: int, n_rows: int, padded: np.ndarray, values: np.ndarray) -> None:
    """Write the padded elements of one observation entry into some consecutive rows of a ring."""
    values = _as_stored(values, padded.shape, pair[0].dtype)
    stop = min(first_row + n_rows, len(pair[0]))
    wrapped = first_row + n_rows - stop
    for array in pair:
        for rows in (slice(first_row, stop), slice(0, wrapped)):
            if isinstance(array, FrameArray):
                _write_frames(array, rows, padded, values)
            else:
                _write_elements(array[rows], padded, values)


def _as_stored(values: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    values = np.reshape(values, shape)
    if dtype.kind != "f":
        values = np.rint(values)
    return values.astype(dtype)


def _write_elements(array: np.ndarray, padded: np.ndarray, values: np.ndarray) -> None:
    flat = array.reshape(-1, padded.size)
    # Slices are written several times faster than lists of indices.
    pieces = np.ma.clump_masked(np.ma.masked_array(values, padded).ravel())
    for rows in chunks(0, len(flat), flat):
        for piece in pieces:
            flat[rows, piece] = values.reshape(-1)[piece]


def _write_frames(array: FrameArray, rows: slice, padded: np.ndarray, values: np.ndarray) -> None:
    channels = np.flatnonzero(padded.any(axis=(1, 2)))
    if padded[channels].all():
        array.store.ids[rows, :, array.side][..., channels] = array.store.store(values[channels])
        return
    for piece in chunks(rows.start, rows.stop, array):
        array[piece] = np.where(padded, values, array[piece])
