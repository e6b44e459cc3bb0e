"""The CPU's counterpart of a CUDA graph: record a function's ATen calls once, then repeat them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sb3_incremental.fast.kernels import PRODUCTS, Call, Kernel, bind

Outputs = tuple[th.Tensor, ...]

DEPENDS_ON_VALUES = {th.Tag.data_dependent_output, th.Tag.dynamic_output_shape}
IGNORES_VALUES = {"ones_like", "zeros_like", "full_like", "new_ones", "new_zeros"}
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class Tape:
    """Calls ``function`` on fixed input tensors: once for real, and from then on by replay.

    A replay skips Python and autograd, and has no views to make: they still alias the tensors
    that they were made from. It overwrites the outputs of the call before.
    """

    def __init__(self, function: Callable[[list[th.Tensor]], Outputs], examples: list[np.ndarray]) -> None:
        self._function = function
        # In torch's memory, because BLAS rounds differently for different alignments.
        self._inputs = [th.from_numpy(example.copy()).clone() for example in examples]
        self._arrays = [tensor.numpy() for tensor in self._inputs]
        self._outputs: Outputs | None = None
        self._kernels: list[Kernel] | None = None

    def __call__(self, values: list[np.ndarray]) -> Outputs:
        for number, array in enumerate(self._arrays):
            array[...] = values[number]
        if self._kernels is not None:
            for kernel in self._kernels:
                kernel()
        elif self._outputs is None:
            with _Recorder() as recorder:
                self._outputs = self._function(self._inputs)
            if recorder.repeatable:
                shown = _storages(self._outputs)
                self._kernels = [bind(call, not shown & _storages(call.outputs)) for call in _varying(recorder.calls)]
        else:
            return self._function(self._inputs)
        return self._outputs  # type: ignore[return-value]


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.repeatable = True

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        if DEPENDS_ON_VALUES & set(op.tags):
            self.repeatable = False
        result = op(*args, **(kwargs or {}))
        if self.repeatable and th.Tag.inplace_view not in op.tags and op.overloadpacket.__name__ not in UNINITIALISED:
            # Aliases keep today's shapes and strides, and know nothing of autograd.
            args, kwargs, aliases = tree_map_only(th.Tensor, th.Tensor.detach, (args, kwargs or {}, result))
            outputs = list(aliases) if isinstance(aliases, tuple | list) else [aliases]
            is_view = not op._schema.is_mutable and _storages(outputs) <= _storages((args, kwargs))
            if not is_view:
                self.calls.append(Call(op, args, kwargs, outputs))
            if op in PRODUCTS:
                # Replays may round these differently, and a run must not depend on when it was recorded.
                bind(self.calls[-1], may_move=False)()
        return result


def _varying(calls: list[Call]) -> list[Call]:
    """The calls whose results can differ from those of the first run."""
    overwritten = _storages([call.written() for call in calls])
    constants: set[int] = set()
    varying = []
    for call in calls:
        reads = set() if call.op.overloadpacket.__name__ in IGNORES_VALUES else _storages((call.args, call.kwargs))
        is_pure = not call.op._schema.is_mutable and th.Tag.nondeterministic_seeded not in call.op.tags
        if is_pure and reads <= constants and not overwritten & _storages(call.outputs):
            constants |= _storages(call.outputs)
        else:
            varying.append(call)
    return varying


def _storages(tree: Any) -> set[int]:
    return {leaf.untyped_storage().data_ptr() for leaf in tree_leaves(tree) if isinstance(leaf, th.Tensor)}
