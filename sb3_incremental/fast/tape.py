"""The CPU's counterpart of a CUDA graph: record a function's ATen calls once, then repeat them."""

from collections.abc import Callable

import numpy as np
import torch as th

from sb3_incremental.fast.arguments import to_tensor
from sb3_incremental.fast.kernels import Kernel, bind
from sb3_incremental.fast.memory import share_memory
from sb3_incremental.fast.recorder import Call, Recorder, address, addresses

CPU = th.device("cpu")
IGNORES_VALUES = {"ones_like", "zeros_like", "full_like", "new_ones", "new_zeros", "new_full"}


class Tape[Result]:
    """Runs ``function`` once on copies of ``arrays``, and repeats its calls on the same tensors from then on.

    A repeat skips Python and autograd, and has no views to make, since they still alias the tensors that they
    were made from. It overwrites the result of the call before.
    """

    def __init__(self, function: Callable[[list[th.Tensor]], Result], arrays: list[np.ndarray], max_bytes: int) -> None:
        inputs = [to_tensor(array, CPU) for array in arrays]
        self._inputs = [tensor.numpy() for tensor in inputs]
        recorder = Recorder(CPU, max_bytes)
        self.first_result = recorder.run(function, inputs)
        self.repeatable = recorder.repeatable
        self.n_bytes = recorder.n_bytes
        self.kernels = _kernels(recorder.calls, addresses(self.first_result)) if self.repeatable else []

    def __call__(self, arrays: list[np.ndarray]) -> Result:
        for number, array in enumerate(arrays):
            self._inputs[number][...] = array
        with th._C._InferenceMode(True):
            for kernel in self.kernels:
                kernel()
        return self.first_result


def _kernels(calls: list[Call], returned: set[int]) -> list[Kernel]:
    calls = _varying(calls)
    used = returned.union(*(call.reads() for call in calls))
    needed = [[output is not None and address(output) in used for output in call.outputs] for call in calls]
    share_memory(calls, returned)
    return list(map(bind, calls, needed, strict=True))


def _varying(calls: list[Call]) -> list[Call]:
    """The calls whose results can differ from those of the first run."""
    overwritten: set[int] = set().union(*(call.overwrites() for call in calls))
    constants: set[int] = set()
    varying = []
    for call in calls:
        is_pure = not call.is_in_place and th.Tag.nondeterministic_seeded not in call.operation.tags
        reads_constants = call.name in IGNORES_VALUES or call.reads() <= constants
        outputs = addresses(call.outputs)
        if is_pure and reads_constants and overwritten.isdisjoint(outputs):
            constants |= outputs
        else:
            varying.append(call)
    return varying
