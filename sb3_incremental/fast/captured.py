"""A PyTorch function that takes NumPy arrays, and is replayed whenever that is safe."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_incremental.fast.cuda_graph import CudaGraph
from sb3_incremental.fast.tape import Outputs, Tape

# Modules from these packages run the same tensor operations on every call.
TRUSTED_PACKAGES = ("torch.nn.modules.", "stable_baselines3.", "sb3_contrib.", "sb3_incremental.")
# Recordings keep their intermediate tensors, so rare shapes and huge inputs run plainly.
MAX_RECORDINGS = 8
MAX_INPUT_BYTES = 16 << 20
MAX_ROWS = 4096
_ONE_AT_A_TIME = threading.RLock()


class Captured:
    """Wraps ``function``, whose arguments are tensors, dicts of tensors or None.

    Call it with NumPy arrays in their place. The tensors it returns are valid until the next call.

    :param modules: Every module that the function uses. Replacing one of their layers or
        parameters drops the recordings; a hook or a foreign module rules them out.
    :param enabled: False always runs the function as it is written.
    :param depends_on: Gives the Python values that the function builds in. A change drops the recordings.
    """

    def __init__(
        self,
        function: Callable[..., Outputs],
        modules: Sequence[nn.Module],
        device: th.device,
        enabled: bool,
        depends_on: Callable[[], object] = tuple,
    ) -> None:
        self._depends_on = depends_on
        self._built_in: object = None
        self._function = function
        self._roots = modules
        self._device = device
        self._enabled = enabled and device.type in ("cpu", "cuda")
        self.forget()

    def forget(self) -> None:
        """Drop the recordings, because something that they have built in has changed."""
        self._recordings: dict[tuple, Callable[[list[np.ndarray]], Outputs]] = {}
        modules = [module for root in self._roots for module in root.modules()]
        self._parameter_tables = [module._parameters for module in modules if module._parameters]
        self._tables: list[dict] = [
            table
            for module in modules
            for table in (module._modules, module._forward_hooks, module._forward_pre_hooks, module._backward_hooks)
        ]
        self._table_copies = [table.copy() for table in self._tables]
        self._parameters = self._parameter_identities()
        self._replayable = self._enabled and all(map(_is_replayable, modules))

    def __getstate__(self) -> dict[str, Any]:
        """A copy records anew: these recordings point into the original's tensors."""
        return vars(self) | {"_recordings": {}}

    def arrays(self, *arguments: Any) -> tuple[np.ndarray, ...]:
        """The outputs as arrays of the caller's own. Several threads may call this at once."""
        with _ONE_AT_A_TIME:
            return tuple(output.numpy(force=True).copy() for output in self(*arguments))

    def __call__(self, *arguments: Any) -> Outputs:
        built_in = self._depends_on()
        if built_in != self._built_in:
            self._built_in = built_in
            self.forget()
        if self._tables != self._table_copies or self._parameters != self._parameter_identities():
            self.forget()
        values: list[np.ndarray] = []
        layout: list[tuple[str, ...] | bool] = []
        for argument in arguments:
            if isinstance(argument, dict):
                layout.append(tuple(argument))
                values += argument.values()
            else:
                layout.append(argument is not None)
                if argument is not None:
                    values.append(argument)
        signature = (*layout, *[(value.shape, value.dtype) for value in values])
        recording = self._recordings.get(signature)
        if recording is not None:
            return recording(values)

        def run(tensors: list[th.Tensor]) -> Outputs:
            rest = iter(tensors)
            return self._function(
                *[
                    {key: next(rest) for key in part} if isinstance(part, tuple) else next(rest) if part else None
                    for part in layout
                ]
            )

        is_small = len(values[0]) <= MAX_ROWS and sum(value.nbytes for value in values) <= MAX_INPUT_BYTES
        if not (self._replayable and is_small and len(self._recordings) < MAX_RECORDINGS):
            return run([th.from_numpy(value.copy()).to(self._device, copy=True) for value in values])
        # Tensors made in a caller's inference mode could not be written to outside it.
        with th.inference_mode(False):
            recording = Tape(run, values) if self._device.type == "cpu" else CudaGraph(run, values, self._device)
            outputs = recording(values)
        self._recordings[signature] = recording
        return outputs

    def _parameter_identities(self) -> list[tuple[int, bool]]:
        return [
            (parameter.data_ptr(), parameter.requires_grad)
            for table in self._parameter_tables
            for parameter in table.values()
            if parameter is not None
        ]


def _is_replayable(module: nn.Module) -> bool:
    trusted = getattr(module, "replayable", type(module).__module__.startswith(TRUSTED_PACKAGES))
    has_hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    return (
        trusted
        and not has_hooks
        and not any(parameter._backward_hooks for parameter in module.parameters(recurse=False))
    )
