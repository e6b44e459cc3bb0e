"""Turning one recorded ATen call into a call that writes to the same output tensors again."""

import platform
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch as th
from torch._ops import OpOverload

aten = th.ops.aten

Kernel = Callable[[], object]

# Below this many multiplications, oneDNN's fixed cost outweighs its faster arithmetic.
ONEDNN_MIN_PRODUCTS = 2_000_000
ONEDNN_MIN_SIDE = 16


def bind(op: OpOverload, args: tuple, kwargs: dict[str, Any], outputs: list[th.Tensor | None]) -> Kernel:
    """A call that repeats ``op(*args, **kwargs)`` and leaves the results in ``outputs``."""
    if op._schema.is_mutable:
        return partial(op.op, *args, **kwargs)
    first: Any = outputs[0]
    if op in (aten._to_copy.default, aten.clone.default):
        return partial(first.copy_, args[0])
    if op is aten.relu.default:
        return partial(th.clamp_min, args[0], 0, out=first)
    if op in (aten.mm.default, aten.addmm.default) and not kwargs and _suits_onednn(*args):
        *bias, left, right = args
        linear = partial(th.ops.mkldnn._linear_pointwise.default, left, right.t(), *(bias or [None]), "none", [], "")
        return lambda: first.copy_(linear())
    out_variant, names = _out_variant(op)
    if out_variant is not None and len(names) == len(outputs) and all(output is not None for output in outputs):
        accepted = {argument.name for argument in out_variant._schema.arguments}
        options = {name: value for name, value in kwargs.items() if name in accepted}
        return partial(out_variant.op, *args, **options, **dict(zip(names, outputs, strict=True)))

    def compute_and_copy() -> None:
        results = op(*args, **kwargs)
        for output, result in zip(outputs, [results] if isinstance(results, th.Tensor) else results, strict=True):
            if output is not None:
                output.copy_(result)

    return compute_and_copy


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
