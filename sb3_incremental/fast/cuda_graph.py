"""Running a function as one CUDA graph, fed by one host-to-device copy."""

import gc
from collections.abc import Callable
from itertools import accumulate

import numpy as np
import torch as th

from sb3_incremental.fast.tape import Outputs

# cuDNN and cuBLAS set themselves up on their first calls, which a graph cannot hold.
WARM_UP_CALLS = 2
ALIGNMENT = 256


class CudaGraph:
    """Calls ``function`` on fixed input tensors. A call overwrites the outputs of the call before."""

    def __init__(
        self, function: Callable[[list[th.Tensor]], Outputs], examples: list[np.ndarray], device: th.device
    ) -> None:
        self._function = function
        self._device = device
        starts = [0, *accumulate(-(-example.nbytes // ALIGNMENT) * ALIGNMENT for example in examples)]
        self._staging = th.empty(starts[-1], dtype=th.uint8, pin_memory=True)
        self._packed = th.empty_like(self._staging, device=device)

        def unpack(packed: th.Tensor) -> list[th.Tensor]:
            return [
                packed[start : start + example.nbytes]
                .view(th.from_numpy(np.empty(0, example.dtype)).dtype)
                .view(example.shape)
                for start, example in zip(starts, examples, strict=False)
            ]

        self._arrays = [tensor.numpy() for tensor in unpack(self._staging)]
        self._inputs = unpack(self._packed)
        self._copied = th.cuda.Event()
        self._graph = th.cuda.CUDAGraph()
        self._outputs: Outputs = ()
        self._calls = 0

    def __call__(self, values: list[np.ndarray]) -> Outputs:
        self._copied.synchronize()
        for array, value in zip(self._arrays, values, strict=True):
            array[...] = value
        self._packed.copy_(self._staging, non_blocking=True)
        self._copied.record(th.cuda.current_stream(self._device))
        self._calls += 1
        if self._calls <= WARM_UP_CALLS:
            return self._function(self._inputs)
        if self._calls == WARM_UP_CALLS + 1:
            self._capture()
        self._graph.replay()
        return self._outputs

    def _capture(self) -> None:
        # Collecting an old graph in the middle of a capture would break it.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            capture = th.cuda.graph(self._graph, stream=th.cuda.Stream(self._device), capture_error_mode="thread_local")
            with th.cuda.device(self._device), capture:
                self._outputs = self._function(self._inputs)
        finally:
            if was_collecting:
                gc.enable()
