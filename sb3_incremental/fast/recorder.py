"""Listing the ATen calls that a function makes, backward pass included."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch as th
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from sb3_incremental.fast.known import is_known_operation, is_known_tensor
from sb3_incremental.fast.products import quicker_product

logger = logging.getLogger(__name__)

# These hand a tensor's values to Python without any ATen call.
DIRECT_READS = {th.Tensor.tolist, th.Tensor.numpy, th.Tensor.__array__, th.Tensor.__dlpack__}
UNINITIALISED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}


class Call(NamedTuple):
    """One operation, on aliases of its tensors that keep their shapes and know nothing of autograd."""

    operation: OpOverload
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    outputs: list[Any]

    @property
    def name(self) -> str:
        return self.operation.overloadpacket.__name__

    @property
    def is_in_place(self) -> bool:
        return self.operation._schema.is_mutable

    def reads(self) -> set[int]:
        return addresses((self.args, self.kwargs))

    def overwrites(self) -> set[int]:
        """The addresses of the arguments that the call changes."""
        parameters = self.operation._schema.arguments
        given = dict(zip((parameter.name for parameter in parameters), self.args, strict=False)) | self.kwargs
        return addresses([given.get(parameter.name) for parameter in parameters if parameter.is_write])


class Recorder(TorchDispatchMode):
    """Lets every call through, and lists those that compute something. Views need no repeating.

    It gives up at an unknown operation, at a tensor on another device, and past ``max_bytes`` of tensors.
    """

    def __init__(self, device: th.device, max_bytes: int) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.repeatable = True
        self.n_bytes = 0
        self._device = device
        self._max_bytes = max_bytes

    def run[Result](self, function: Callable[[list[th.Tensor]], Result], inputs: list[th.Tensor]) -> Result:
        self.n_bytes += sum(tensor.nbytes for tensor in inputs)
        with _NoticingReads(self._give_up), self:
            return function(inputs)

    def __torch_dispatch__(
        self, operation: OpOverload, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if operation is th.ops.aten.lift_fresh.default:
            # A tensor made from Python numbers. The function may write to it, so each repeat needs a new copy.
            operation = th.ops.aten.clone.default
        result = operation(*args, **kwargs)
        if self.repeatable and operation.namespace != "profiler":
            if not is_known_operation(operation, args):
                self._give_up(f"{operation} is not known to be safe to repeat")
            elif not all(map(self._accepts, tensors_in((args, kwargs, result)))):
                self._give_up(f"{operation} uses a tensor that is not a dense one on {self._device}")
            else:
                self._note(operation, args, kwargs, result)
            if self.n_bytes > self._max_bytes:
                self._give_up("its tensors would exceed the memory budget")
        return result

    def _give_up(self, reason: str) -> None:
        logger.info("A function is not recorded, because %s.", reason)
        self.repeatable = False
        self.calls.clear()

    def _accepts(self, tensor: th.Tensor) -> bool:
        return is_known_tensor(tensor) and tensor.device.type == self._device.type

    def _note(self, operation: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> None:
        is_view = not operation._schema.is_mutable and addresses(result) <= addresses((args, kwargs))
        if is_view or th.Tag.inplace_view in operation.tags:
            return
        outputs = _detached(result if isinstance(result, tuple | list) else [result])
        call = Call(operation, tuple(_detached(args)), _detached(kwargs), outputs)
        if not call.is_in_place:
            self.n_bytes += sum(output.nbytes for output in tensors_in(outputs))
        if call.name not in UNINITIALISED:
            self.calls.append(call)
        product = quicker_product(call.name, call.args, call.kwargs)
        if product is not None:
            # It rounds differently, and a run must not depend on which of its calls was the recorded one.
            outputs[0].copy_(product())


class _NoticingReads(TorchFunctionMode):
    def __init__(self, give_up: Callable[[str], None]) -> None:
        super().__init__()
        self._give_up = give_up

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function in DIRECT_READS:
            self._give_up("it reads a tensor's values into Python")
        return function(*args, **(kwargs or {}))


def tensors_in(tree: object) -> list[th.Tensor]:
    """The tensors in some nested tuples, lists and dicts."""
    if isinstance(tree, th.Tensor):
        return [tree]
    if isinstance(tree, dict):
        return tensors_in(list(tree.values()))
    if isinstance(tree, tuple | list):
        return [tensor for branch in tree for tensor in tensors_in(branch)]
    return []


def _detached(tree: Any) -> Any:
    if isinstance(tree, th.Tensor):
        return tree.detach()
    if isinstance(tree, dict):
        return {key: _detached(branch) for key, branch in tree.items()}
    if isinstance(tree, tuple | list):
        return [_detached(branch) for branch in tree]
    return tree


def address(tensor: th.Tensor) -> int:
    """Names the memory that a tensor shares with its views."""
    return tensor.untyped_storage().data_ptr()


def addresses(tree: object) -> set[int]:
    return set(map(address, tensors_in(tree)))
