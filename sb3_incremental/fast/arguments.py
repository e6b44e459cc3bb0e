"""The arguments of a captured function: arrays, dicts of arrays, or None."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import torch as th

Argument = np.ndarray | dict[str, np.ndarray] | None
TensorArgument = th.Tensor | dict[str, th.Tensor] | None


def flatten(arguments: Sequence[Argument]) -> tuple[list[np.ndarray], Hashable]:
    """The arrays in order, and a signature that is equal for any two calls that one recording can serve."""
    arrays: list[np.ndarray] = []
    signature: list[Hashable] = []
    for argument in arguments:
        if argument is None:
            signature.append(None)
        elif isinstance(argument, dict):
            arrays.extend(argument.values())
            signature.append(tuple((key, array.shape, array.dtype) for key, array in argument.items()))
        else:
            arrays.append(argument)
            signature.append((argument.shape, argument.dtype))
    return arrays, tuple(signature)


def unflatten(arguments: Sequence[Argument], tensors: Iterable[th.Tensor]) -> list[TensorArgument]:
    """The arguments with these tensors in the place of their arrays."""
    remaining = iter(tensors)
    rebuilt: list[TensorArgument] = []
    for argument in arguments:
        if argument is None:
            rebuilt.append(None)
        elif isinstance(argument, dict):
            rebuilt.append({key: next(remaining) for key in argument})
        else:
            rebuilt.append(next(remaining))
    return rebuilt


def to_tensor(array: np.ndarray, device: th.device) -> th.Tensor:
    """A contiguous copy in torch's own memory, because BLAS rounds differently for different alignments."""
    if device.type == "mps" and array.dtype == np.float64:
        # Apple's GPUs have no double precision.
        array = array.astype(np.float32)
    return th.from_numpy(array.copy()).to(device, copy=True)
