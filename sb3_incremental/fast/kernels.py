"""Turning one recorded ATen call into a function that writes to the same output tensors again."""

import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import cv2
import torch as th
from torch._ops import OpOverload

from sb3_incremental.fast.products import quicker_product
from sb3_incremental.fast.recorder import Call

Kernel = Callable[[], object]

ARITHMETIC = {"add", "sub", "mul", "div"}
POINTWISE = {"abs", "addcmul", "clamp", "clamp_min", "copysign", "lerp", "neg", "rsqrt", "sigmoid", "sqrt", "tanh"}
PRODUCTS = {"addmm", "addmv", "bmm", "dot", "mm", "mv"}
ALONG_AN_AXIS = {"amax", "argmax", "cat", "gather", "mean", "scatter_add", "sum", "_log_softmax", "_softmax"}
NORMS = {"native_group_norm", "native_layer_norm"}
# torch's functions of these names take ATen's arguments, and start half a microsecond sooner than its operators.
FUNCTIONS = ARITHMETIC | POINTWISE | PRODUCTS | ALONG_AN_AXIS | NORMS
TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# glibc gives a freed block of this size back to the system.
LARGE_BYTES = 32 << 10


def bind(call: Call, needed: list[bool]) -> Kernel:
    """A function that repeats the call, and leaves those of its results that are ``needed`` in the same tensors."""
    if call.is_in_place:
        return _in_place(call)
    if call.name in ("clone", "_to_copy"):
        return _copying(call.args[0], call.outputs[0])
    if call.name == "relu" and call.outputs[0].is_set_to(call.args[0]):
        return call.outputs[0].relu_
    if call.name == "relu":
        return partial(th.clamp_min, call.args[0], 0, out=call.outputs[0])
    product = quicker_product(call.name, call.args, call.kwargs)
    if product is not None:
        return _storing(product, call.outputs, needed)
    if call.name in ARITHMETIC:
        return partial(getattr(th, call.name), *_operands(call), **call.kwargs, out=call.outputs[0])
    variant = _out_variant(call.operation)
    # Given out=, a loss that is a mean first resizes that tensor, and warns of it.
    is_reduced_loss = call.name.endswith("_loss") and call.outputs[0].ndim == 0
    if variant is None or is_reduced_loss or any(output is None for output in call.outputs):
        function = getattr(th, call.name) if call.name in FUNCTIONS else call.operation.op
        return _storing(partial(function, *call.args, **call.kwargs), call.outputs, needed)
    if call.name in FUNCTIONS:
        return partial(getattr(th, call.name), *call.args, **call.kwargs, out=call.outputs[0])
    parameters = variant._schema.arguments
    options = {parameter.name: call.kwargs[parameter.name] for parameter in parameters if parameter.name in call.kwargs}
    output_names = [parameter.name for parameter in parameters if parameter.is_out]
    return partial(variant.op, *call.args, **options, **dict(zip(output_names, call.outputs, strict=True)))


def _in_place(call: Call) -> Kernel:
    if call.name in ("_fused_adam_", "_fused_adamw_"):
        return _adam(call)
    if call.name in FUNCTIONS:
        # The function was called with out=.
        return partial(getattr(th, call.name), *_operands(call), **call.kwargs)
    if call.name.removesuffix("_") in FUNCTIONS:
        return partial(getattr(th.Tensor, call.name), *_operands(call), **call.kwargs)
    return partial(call.operation.op, *call.args, **call.kwargs)


def _operands(call: Call) -> tuple[Any, ...]:
    """The call's arguments. A Python number in arithmetic becomes a tensor now, instead of on every repeat."""
    if call.name.removesuffix("_") not in ARITHMETIC or len(call.args) != 2:
        return call.args
    left, right = call.args
    if isinstance(left, th.Tensor) and left.dtype == th.float32 and isinstance(right, int | float):
        return left, th.tensor(right, dtype=th.float32)
    return call.args


def _adam(call: Call) -> Kernel:
    divisor = call.kwargs.get("grad_scale")
    clipped = partial(getattr(th, call.name), *call.args, **call.kwargs)
    unclipped = partial(clipped, grad_scale=None)

    def kernel() -> None:
        # The moments of dead units decay into denormal numbers, on which processors are slow.
        was_flushing = sys.float_info.min / 2 == 0
        th.set_flush_denormal(True)
        try:
            # Most steps need no clipping, and dividing by 1 would take a quarter of the time.
            if divisor is None or divisor.item() == 1:
                unclipped()
            else:
                clipped()
        finally:
            th.set_flush_denormal(was_flushing)

    return kernel


def _copying(source: th.Tensor, target: th.Tensor) -> Kernel:
    if not _interleaves_planes(source, target):
        return partial(target.copy_, source)
    all_planes = [list(planes) for planes in source.numpy()]
    all_pixels = list(target.permute(0, 2, 3, 1).numpy())
    return lambda: list(map(cv2.merge, all_planes, all_pixels, strict=True))


def _interleaves_planes(source: th.Tensor, target: th.Tensor) -> bool:
    """Whether this copy makes images channels-last, which OpenCV does several times faster."""
    return (
        source.dtype == target.dtype == th.uint8
        and source.ndim == 4
        and 1 < source.shape[1] <= 4
        and source.is_contiguous()
        and target.is_contiguous(memory_format=th.channels_last)
    )


def _storing(compute: Callable[[], Any], outputs: list[Any], needed: list[bool]) -> Kernel:
    """For an operation that always allocates its results."""
    stores = [(number, _store_in(output)) for number, output in enumerate(outputs) if needed[number]]
    if len(outputs) == 1 and stores:
        store_only = stores[0][1]
        return lambda: store_only(compute())

    def kernel() -> None:
        results = compute()
        for number, store in stores:
            store(results[number])

    return kernel


def _store_in(output: th.Tensor) -> Callable[[th.Tensor], object]:
    """A function that gives ``output`` the values of a new tensor, by taking over its memory where it can."""
    storage = output.untyped_storage()
    strides = output.stride()
    if output.nbytes >= LARGE_BYTES:
        _keep_freed_memory()
    if storage.nbytes() != output.nbytes or not hasattr(storage, "_swap_data_ptr_"):
        return output.copy_

    def store(result: th.Tensor) -> None:
        # A storage stops being resizable once a NumPy array points into it.
        if storage.resizable() and result.stride() == strides:
            storage._swap_data_ptr_(result.untyped_storage())
        else:
            output.copy_(result)

    return store


@cache
def _keep_freed_memory() -> None:
    """Once glibc has seen a larger block freed, it keeps smaller ones instead of faulting them in on every call."""
    th.empty(30 << 20, dtype=th.uint8)


@cache
def _out_variant(operation: OpOverload) -> OpOverload | None:
    """The overload that writes its results straight into given tensors. A generated one would only copy them."""
    is_factory = any(parameter.name == "pin_memory" for parameter in operation._schema.arguments)
    ignored = TENSOR_OPTIONS if is_factory else ()

    def inputs(overload: OpOverload) -> list[tuple[str, str]]:
        parameters = overload._schema.arguments
        return [(one.name, str(one.type)) for one in parameters if not one.is_out and one.name not in ignored]

    for name in operation.overloadpacket.overloads():
        overload = getattr(operation.overloadpacket, name)
        output_types = {str(parameter.type) for parameter in overload._schema.arguments if parameter.is_out}
        if (
            output_types == {"Tensor"}
            and th.Tag.generated not in overload.tags
            and inputs(overload) == inputs(operation)
        ):
            return overload
    return None
