"""The CPU's counterpart of a CUDA graph: record a function's ATen calls once, then repeat them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_incremental.fast.kernels import Kernel, bind

Outputs = tuple[th.Tensor, ...]

DEPENDS_ON_VALUES = {th.Tag.data_dependent_output, th.Tag.dynamic_output_shape}
FIXED_OUTPUT = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class Tape:
    """Calls ``function`` on fixed input tensors: once for real, and from then on by replay.

    A replay skips Python, autograd and allocation, and has no views to make: they still alias
    the tensors that they were made from. It overwrites the outputs of the call before.
    """

    def __init__(self, function: Callable[[list[th.Tensor]], Outputs], examples: list[np.ndarray]) -> None:
        self._function = function
        self._arrays = [np.empty(example.shape, example.dtype) for example in examples]
        self._inputs = [th.from_numpy(array) for array in self._arrays]
        self._outputs: Outputs | None = None
        self._kernels: list[Kernel] | None = None

    def __call__(self, values: list[np.ndarray]) -> Outputs:
        for array, value in zip(self._arrays, values, strict=True):
            array[...] = value
        if self._outputs is None:
            with _Recorder() as recorder:
                self._outputs = self._function(self._inputs)
            self._kernels = recorder.kernels if recorder.repeatable else None
        elif self._kernels is None:
            return self._function(self._inputs)
        else:
            for kernel in self._kernels:
                kernel()
        return self._outputs


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.repeatable = True

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if DEPENDS_ON_VALUES & set(op.tags):
            self.repeatable = False
        result = op(*args, **(kwargs or {}))
        if not self.repeatable or th.Tag.inplace_view in op.tags or op.overloadpacket.__name__ in FIXED_OUTPUT:
            return result
        # Aliases keep today's shapes and strides, and know nothing of autograd.
        args, kwargs, aliases = tree_map_only(th.Tensor, th.Tensor.detach, (args, kwargs or {}, result))
        outputs = list(aliases) if isinstance(aliases, tuple | list) else [aliases]
        if op._schema.is_mutable or _storages(outputs) - _storages((args, kwargs)):
            self.kernels.append(bind(op, args, kwargs, outputs))
        return result


def _storages(tree: Any) -> set[int]:
    return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(tree) if isinstance(leaf, th.Tensor)}
