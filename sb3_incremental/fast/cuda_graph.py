"""Running a function as one CUDA graph, fed by one host-to-device copy."""

import gc
import logging
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import torch as th

from sb3_incremental.fast.recorder import Recorder

logger = logging.getLogger(__name__)

ALIGNMENT = 256

# During a capture, torch's random generator refuses to serve another thread's launch.
_GENERATOR = threading.RLock()


class CudaGraph[Result]:
    """Runs ``function`` once on copies of ``arrays``, and launches a graph of its kernels from then on.

    A launch overwrites the result of the one before. If the capture fails, it is not ``repeatable``.
    """

    def __init__(
        self, function: Callable[[list[th.Tensor]], Result], arrays: list[np.ndarray], device: th.device, max_bytes: int
    ) -> None:
        # The staging memory may have been that of a dropped graph, whose last launch is still to read it.
        th.cuda.synchronize(device)
        self._staging = th.empty(sum(map(_padded_size, arrays)), dtype=th.uint8, pin_memory=True)
        self._packed = th.empty_like(self._staging, device=device)
        self._staged = [tensor.numpy() for tensor in _unpack(self._staging, arrays)]
        self._finished = th.cuda.Event()
        self._device_index = self._packed.device.index
        self._stage(arrays)
        self._packed.copy_(self._staging)
        inputs = _unpack(self._packed, arrays)

        # The first run shows whether a graph can hold the function. It also lets cuBLAS and cuDNN set themselves up,
        # which they must do outside a capture and on the capture's stream.
        stream = th.cuda.Stream(device)
        recorder = Recorder(device, max_bytes)
        with th.cuda.stream(stream):
            self.first_result = recorder.run(function, inputs)
        th.cuda.synchronize(device)
        self.repeatable = recorder.repeatable
        self.n_bytes = recorder.n_bytes
        recorder.calls.clear()
        if self.repeatable:
            with _GENERATOR:
                self._capture(function, inputs, stream)

    def __call__(self, arrays: list[np.ndarray]) -> Result:
        self._stage(arrays)
        with _GENERATOR:
            self._graph.replay()
        self._finished.record(th.cuda.current_stream(self._device_index))
        return self._result

    def _stage(self, arrays: list[np.ndarray]) -> None:
        # The last launch may still be reading the staging memory.
        self._finished.synchronize()
        for staged, array in zip(self._staged, arrays, strict=True):
            staged[...] = array

    def _capture(
        self, function: Callable[[list[th.Tensor]], Result], inputs: list[th.Tensor], stream: th.cuda.Stream
    ) -> None:
        """Capturing runs the function's Python, but none of its kernels."""
        self._graph = th.cuda.CUDAGraph()
        pool = th.cuda.graph_pool_handle()
        try:
            with _capturing(self._graph, stream, pool):
                self._packed.copy_(self._staging, non_blocking=True)
                self._result = function(inputs)
        except RuntimeError as error:
            logger.info("A function is not recorded, because its capture failed: %s", error)
            self.repeatable = False
            _leave_failed_capture(stream, pool)


@contextmanager
def _capturing(graph: th.cuda.CUDAGraph, stream: th.cuda.Stream, pool: Any = None) -> Iterator[None]:
    with ExitStack() as stack:
        if gc.isenabled():
            # Collecting an old graph in the middle of a capture would break it.
            gc.disable()
            stack.callback(gc.enable)
        # Graphs would share cuBLAS's workspace, which torch frees with the first of them. Each makes its own instead.
        th._C._cuda_clearCublasWorkspaces()
        stack.callback(th._C._cuda_clearCublasWorkspaces)
        # A capture begins by zeroing the generator's offset on its stream, which must not overtake the next launch.
        stack.callback(stream.synchronize)
        # torch.cuda.graph stays on the stream if the capture fails.
        stack.enter_context(th.cuda.stream(stream))
        stack.enter_context(th.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"))
        yield


def _leave_failed_capture(stream: th.cuda.Stream, pool: Any) -> None:
    """torch's allocator and its random generator may both believe that the capture is still going on."""
    with suppress(RuntimeError):
        th._C._cuda_endAllocateToPool(stream.device_index, pool)
    # Only the end of a good capture resets the generator.
    with _capturing(th.cuda.CUDAGraph(), stream):
        th.zeros(1, device=stream.device)


def _padded_size(array: np.ndarray) -> int:
    return math.ceil(array.nbytes / ALIGNMENT) * ALIGNMENT


def _unpack(packed: th.Tensor, arrays: list[np.ndarray]) -> list[th.Tensor]:
    """Views of a vector of bytes, with the shapes and types of the arrays."""
    views = []
    for part, array in zip(packed.split([_padded_size(array) for array in arrays]), arrays, strict=True):
        dtype = th.from_numpy(np.empty(0, array.dtype)).dtype
        views.append(part[: array.nbytes].view(dtype).view(array.shape))
    return views
