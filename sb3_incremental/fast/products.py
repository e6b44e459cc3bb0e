"""Quicker ways to compute some matrix products on a CPU."""

import platform
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch as th

# Below this many multiplications, oneDNN's fixed cost outweighs its faster arithmetic.
ONEDNN_MIN_PRODUCTS = 2_000_000
ONEDNN_MIN_SIDE = 16
# BLAS is several times slower for a tall result with fewer columns than this than for its transpose.
MIN_FAST_COLUMNS = 8
TALL_ROWS = 64


def quicker_product(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], th.Tensor] | None:
    """A function that returns what this ATen call does, up to rounding, if there is a quicker one."""
    if name not in ("mm", "addmm") or kwargs or args[0].dtype != th.float32 or not args[0].is_cpu:
        return None
    left, right = args[-2:]
    bias = args[0] if name == "addmm" else None
    if _suits_onednn(left, right, bias):
        return partial(th.ops.mkldnn._linear_pointwise.default.op, left, right.t(), bias, "none", [], "")
    if bias is None and right.shape[1] < MIN_FAST_COLUMNS and len(left) >= TALL_ROWS:
        # Such as the gradient of a first layer with few inputs.
        transposed = left.new_empty(right.shape[1], len(left))
        multiply = partial(th.mm, right.t(), left.t(), out=transposed)
        return lambda: multiply().t()
    return None


def _suits_onednn(left: th.Tensor, right: th.Tensor, bias: th.Tensor | None) -> bool:
    rows, inner = left.shape
    columns = right.shape[1]
    return (
        (bias is None or bias.shape == (columns,))
        and min(rows, inner, columns) >= ONEDNN_MIN_SIDE
        and rows * inner * columns >= ONEDNN_MIN_PRODUCTS
        and hasattr(th.ops.mkldnn, "_linear_pointwise")
        and _blas_ignores_avx512()
    )


@cache
def _blas_ignores_avx512() -> bool:
    """MKL keeps its AVX-512 kernels for Intel processors. oneDNN uses them on AMD's too."""
    cpuinfo = Path("/proc/cpuinfo")
    vendor = cpuinfo.read_text() if cpuinfo.exists() else platform.processor()
    return "AuthenticAMD" in vendor and th.backends.cpu.get_cpu_capability() == "AVX512"
