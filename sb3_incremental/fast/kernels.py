"""Turning one recorded ATen call into a call that writes to the same output tensors again."""

import platform
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import torch as th
from torch._ops import OpOverload

aten = th.ops.aten

Kernel = Callable[[], object]

# Below this many multiplications, oneDNN's fixed cost outweighs its faster arithmetic.
ONEDNN_MIN_PRODUCTS = 2_000_000
ONEDNN_MIN_SIDE = 16
MIN_FAST_COLUMNS = 8
# From this size on, a result's memory is taken over instead of copied.
TAKE_OVER_BYTES = 32 << 10
PRODUCTS = (aten.mm.default, aten.addmm.default)
RETURNS_NEW_MEMORY = (aten.convolution.default, aten.convolution_backward.default)


class Call(NamedTuple):
    op: OpOverload
    args: tuple
    kwargs: dict[str, Any]
    outputs: list[Any]

    def written(self) -> list[Any]:
        """The arguments that the call changes in place."""
        schema = self.op._schema.arguments
        given = dict(zip((argument.name for argument in schema), self.args, strict=False)) | self.kwargs
        return [given.get(argument.name) for argument in schema if argument.alias_info and argument.alias_info.is_write]


def bind(call: Call, may_move: bool) -> Kernel:
    """A function that repeats the call and leaves its results in the same tensors.

    :param may_move: Nothing outside the recording points into the outputs' memory.
    """
    op, args, kwargs, outputs = call
    if op.overloadpacket in (aten._fused_adam_, aten._fused_adamw_):
        return partial(_without_denormals, partial(op.op, *args, **kwargs))
    if op._schema.is_mutable:
        return partial(op.op, *args, **kwargs)
    if op is aten.clone.default and _interleaves_planes(args[0], outputs[0]):
        images = [
            (list(planes), pixels)
            for planes, pixels in zip(args[0].numpy(), outputs[0].permute(0, 2, 3, 1).numpy(), strict=True)
        ]
        return lambda: [cv2.merge(planes, pixels) for planes, pixels in images]
    if op in (aten._to_copy.default, aten.clone.default):
        return partial(outputs[0].copy_, args[0])
    if op is aten.relu.default:
        return partial(th.clamp_min, args[0], 0, out=outputs[0])
    if op in PRODUCTS and not kwargs and _suits_onednn(*args):
        *bias, left, right = args
        linear = partial(th.ops.mkldnn._linear_pointwise.default.op, left, right.t(), *(bias or [None]), "none", [], "")
        return _storing(linear, outputs, may_move)
    if op is aten.mm.default and args[1].shape[1] < MIN_FAST_COLUMNS and args[0].shape[0] >= 8 * MIN_FAST_COLUMNS:
        # The gradient of a first layer with few inputs. BLAS is several times faster on its transpose.
        flipped = outputs[0].t().clone(memory_format=th.contiguous_format)
        multiply, result = partial(th.mm, args[1].t(), args[0].t(), out=flipped), flipped.t()
        return lambda: (multiply(), outputs[0].copy_(result))
    out_variant, names = _out_variant(op)
    if out_variant is None or op in RETURNS_NEW_MEMORY or any(output is None for output in outputs):
        return _storing(partial(op.op, *args, **kwargs), outputs, may_move and op in RETURNS_NEW_MEMORY)
    accepted = {argument.name for argument in out_variant._schema.arguments}
    options = {name: value for name, value in kwargs.items() if name in accepted}
    return partial(out_variant.op, *args, **options, **dict(zip(names, outputs, strict=True)))


def _without_denormals(kernel: Kernel) -> None:
    """Adam's moments for dead units decay into denormal numbers, on which processors are slow."""
    was_flushing = sys.float_info.min / 2 == 0
    th.set_flush_denormal(True)
    try:
        kernel()
    finally:
        th.set_flush_denormal(was_flushing)


def _storing(compute: Callable[[], Any], outputs: list[Any], may_move: bool) -> Kernel:
    """For operations that always allocate their results."""
    if any(output is not None and output.nbytes >= TAKE_OVER_BYTES for output in outputs):
        _keep_freed_memory()
    may_move = may_move and hasattr(th.UntypedStorage, "_swap_data_ptr_")
    targets = [
        (
            number,
            output,
            output.stride(),
            output.untyped_storage() if may_move and output.nbytes >= TAKE_OVER_BYTES else None,
        )
        for number, output in enumerate(outputs)
        if output is not None
    ]

    def kernel() -> None:
        results = compute()
        for number, output, stride, storage in targets:
            result = results if isinstance(results, th.Tensor) else results[number]
            if storage is not None and result.stride() == stride:
                storage._swap_data_ptr_(result.untyped_storage())
            else:
                output.copy_(result)

    return kernel


@cache
def _keep_freed_memory() -> None:
    """glibc returns freed memory to the system, to fault it in again on the next call, unless it has seen a
    larger block freed.
    """
    th.empty(30 << 20, dtype=th.uint8)


def _interleaves_planes(source: th.Tensor, target: th.Tensor) -> bool:
    """Whether this copy makes images channels-last, which OpenCV does several times faster."""
    return (
        source.dtype == th.uint8
        and source.ndim == 4
        and 1 < source.shape[1] <= 4
        and source.is_contiguous()
        and target.is_contiguous(memory_format=th.channels_last)
    )


@cache
def _out_variant(op: OpOverload) -> tuple[OpOverload | None, list[str]]:
    """The overload of ``op`` that takes its outputs as arguments, and their names."""

    def inputs(overload: OpOverload) -> list[tuple[str, str]]:
        tensor_options = ("dtype", "layout", "device", "pin_memory") if _is_factory(op) else ()
        arguments = overload._schema.arguments
        return [(one.name, str(one.type)) for one in arguments if not one.is_out and one.name not in tensor_options]

    for name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, name)
        outs = [argument for argument in overload._schema.arguments if argument.is_out]
        if outs and all(str(out.type) == "Tensor" for out in outs) and inputs(overload) == inputs(op):
            return overload, [out.name for out in outs]
    return None, []


def _is_factory(op: OpOverload) -> bool:
    return any(argument.name == "pin_memory" for argument in op._schema.arguments)


def _suits_onednn(*operands: th.Tensor) -> bool:
    *bias, left, right = operands
    sides = (*left.shape, right.shape[1])
    return (
        left.dtype == th.float32
        and all(vector.ndim == 1 for vector in bias)
        and min(sides) >= ONEDNN_MIN_SIDE
        and sides[0] * sides[1] * sides[2] >= ONEDNN_MIN_PRODUCTS
        and _blas_ignores_avx512()
    )


@cache
def _blas_ignores_avx512() -> bool:
    """MKL keeps its AVX-512 kernels for Intel processors. oneDNN uses them on AMD's too."""
    cpuinfo = Path("/proc/cpuinfo")
    vendor = cpuinfo.read_text() if cpuinfo.exists() else platform.processor()
    return (
        "AuthenticAMD" in vendor
        and th.backends.cpu.get_cpu_capability() == "AVX512"
        and th.backends.mkldnn.is_available()
    )
