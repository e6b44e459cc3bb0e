"""Noticing, in a few microseconds, that something which a recording has built in has changed."""

from collections.abc import Callable
from operator import getitem, is_
from typing import Any

import torch as th
from torch import nn

from sb3_incremental.fast.known import is_known_tensor

Container = dict[Any, Any] | list[Any]

# The tables of a module's tensors and children, and the other private attributes that torch gives every module.
MODULE_TABLES = ("_parameters", "_buffers", "_modules")
MODULE_PRIVATE = frozenset(name for name in vars(nn.Module()) if name.startswith("_"))


class Snapshot:
    """Which objects some dicts and lists hold now, where their tensors lie, and what ``read_values`` returns.

    The numbers inside a tensor are free to change, since a recording reads them on every repeat.
    The checks use ``map``, which is several times quicker than a loop.
    """

    def __init__(self, containers: list[Container], read_values: Callable[[], object]) -> None:
        self._containers = containers
        self._size = sum(map(len, containers))
        self._owners: list[Any] = []
        self._keys: list[Any] = []
        for container in containers:
            keys = container.keys() - MODULE_PRIVATE if isinstance(container, dict) else range(len(container))
            self._owners += [container] * len(keys)
            self._keys += keys
        self._objects: list[object] = list(map(getitem, self._owners, self._keys, strict=True))
        self._tensors = [one for one in self._objects if isinstance(one, th.Tensor) and is_known_tensor(one)]
        self._matrices = [tensor for tensor in self._tensors if tensor.ndim > 1]
        self._layout = self._read_layout()
        # While the old memory is held, no new tensor can be given its address.
        self._memory = [tensor.untyped_storage() for tensor in self._tensors]
        self._read_values = read_values
        self._values = read_values()

    def holds(self) -> bool:
        """Whether all is as it was."""
        if sum(map(len, self._containers)) != self._size:
            return False
        try:
            objects = map(getitem, self._owners, self._keys, strict=True)
            has_same_objects = all(map(is_, objects, self._objects, strict=True))
        except LookupError:
            return False
        return has_same_objects and self._read_layout() == self._layout and self._read_values() == self._values

    def _read_layout(self) -> list[object]:
        return [*map(th.Tensor.data_ptr, self._tensors), *map(th.Tensor.stride, self._matrices)]


def module_state(module: nn.Module) -> list[Container]:
    """The containers that hold a module's attributes, tensors and children."""
    attributes = vars(module)
    containers: list[Container] = [attributes]
    for name, value in attributes.items():
        is_state = name in MODULE_TABLES or name not in MODULE_PRIVATE
        if is_state and isinstance(value, dict | list):
            containers.append(value)
    return containers
