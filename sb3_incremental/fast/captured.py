"""A PyTorch function that takes NumPy arrays, and repeats a recording of itself whenever that is safe."""

import logging
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import numpy as np
import torch as th
from torch import nn

from sb3_incremental.fast import known
from sb3_incremental.fast.arguments import Argument, flatten, to_tensor, unflatten
from sb3_incremental.fast.snapshot import Snapshot, module_state

logger = logging.getLogger(__name__)

Outputs = tuple[th.Tensor, ...]

# A recording keeps its intermediate tensors, so the recordings of one function share a budget.
MAX_BYTES = 64 << 20
MAX_SIGNATURES = 32
# Recording costs many plain calls. After several changes in quick succession, it waits for this many calls without one.
STEADY_CALLS = 50
MAX_QUICK_CHANGES = 3

# Held while any function runs as written, since it may switch a shared network to training mode and back.
_RUNNING = threading.RLock()


class Recording[Result](Protocol):
    """Has run a function once, which gave ``first_result``. If it is ``repeatable``, each call runs it again."""

    repeatable: bool
    n_bytes: int

    @property
    def first_result(self) -> Result: ...

    def __call__(self, arrays: list[np.ndarray]) -> Result: ...


class Captured[Result]:
    """Wraps ``function``, whose arguments are tensors, dicts of tensors or None, and which returns tensors.

    Call it with NumPy arrays in the place of tensors. The tensors that it returns are valid until the next call,
    so threads that share it must use :meth:`arrays`. The function runs without gradients unless it enables them.

    :param modules: Every network that the function uses. Any change to them, other than to the numbers in their
        tensors, drops the recordings. With a hook or an unknown module among them, the function runs as written.
    :param enabled: False always runs the function as written.
    :param depends_on: Returns any other Python values that the function reads. A change drops the recordings.
    :param max_bytes: The most memory that the recordings may hold. Calls that need more run as written.
    """

    def __init__(
        self,
        function: Callable[..., Result],
        modules: Sequence[nn.Module],
        device: th.device,
        enabled: bool,
        depends_on: Callable[[], object] = tuple,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        self._function = function
        self._networks = modules
        self._device = device
        self._enabled = enabled and known.can_record(device)
        self._depends_on = depends_on
        self._max_bytes = max_bytes
        self._guard: _Guard | None = None
        #: Whether the last call only repeated a recording, and so ran none of the function's Python.
        self.was_repeated = False
        # None marks a signature that could not be recorded.
        self._recordings: dict[Hashable, Recording[Result] | None] = {}
        self._calls_since_change = 0
        self._quick_changes = 0
        self._viewed: Outputs = ()
        self._views: tuple[np.ndarray, ...] = ()

    def __call__(self, *arguments: Argument, unchanged: bool = False) -> Result:
        """:param unchanged: Skip the checks, because the last call was a repeat and nothing has changed since."""
        arrays, signature = flatten(arguments)
        self._calls_since_change += 1
        recording = self._recordings.get(signature)
        if recording is not None and self._guard is not None:
            self.was_repeated = unchanged or self._guard.allows_repeat()
            if self.was_repeated:
                return recording(arrays)
        self.was_repeated = False
        # Tensors that were made in a caller's inference mode could not be written to outside it.
        with _RUNNING, th.inference_mode(False), th.no_grad():
            return self._run_or_record(arguments)

    def views[Tensors: Outputs](self: Captured[Tensors], *arguments: Argument) -> tuple[np.ndarray, ...]:
        """The outputs as arrays that are valid until the next call."""
        outputs = self(*arguments)
        # A repeat on the CPU returns the very same tensors, and views of them see its results.
        if outputs is not self._viewed or not outputs[0].is_cpu:
            self._views = tuple(output.numpy(force=True) for output in outputs)
            self._viewed = outputs
        return self._views

    def arrays[Tensors: Outputs](self: Captured[Tensors], *arguments: Argument) -> tuple[np.ndarray, ...]:
        """The outputs as arrays that the caller may keep. Several threads may call this at once."""
        with _RUNNING:
            return tuple(map(np.ndarray.copy, self.views(*arguments)))

    @property
    def recordings(self) -> list[Recording[Result]]:
        return [recording for recording in self._recordings.values() if recording is not None]

    def forget(self) -> None:
        """Drop the recordings, because something that they have built in has changed."""
        self._recordings = {}
        self._guard = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy records anew, since these recordings point into the original's tensors."""
        return vars(self) | {"_recordings": {}, "_guard": None, "_viewed": (), "_views": ()}

    def _run_or_record(self, arguments: Sequence[Argument]) -> Result:
        arrays, signature = flatten(arguments)

        def run(tensors: list[th.Tensor]) -> Result:
            return self._function(*unflatten(arguments, tensors))

        if self._enabled and self._current_guard().allows_recording():
            recording = self._recordings.get(signature)
            if recording is not None:
                # What looked like a change was another thread's function, which has now finished.
                return recording(arrays)
            if signature not in self._recordings and self._is_worth_recording():
                recording = self._record(run, arrays)
                self._recordings[signature] = recording if recording.repeatable else None
                if self._guard is not None and not self._guard.snapshot.holds():
                    # The function changed its own modules, so its next call may do something else.
                    self.forget()
                return recording.first_result
        return run([to_tensor(array, self._device) for array in arrays])

    def _current_guard(self) -> _Guard:
        if self._guard is None or not self._guard.snapshot.holds():
            was_steady = self._calls_since_change >= STEADY_CALLS
            self._quick_changes = 0 if was_steady else self._quick_changes + 1
            self._calls_since_change = 0
            self._recordings = {}
            self._guard = _Guard(self._networks, self._depends_on)
        return self._guard

    def _is_worth_recording(self) -> bool:
        has_settled = self._quick_changes <= MAX_QUICK_CHANGES or self._calls_since_change >= STEADY_CALLS
        return has_settled and len(self._recordings) < MAX_SIGNATURES

    def _record(self, run: Callable[[list[th.Tensor]], Result], arrays: list[np.ndarray]) -> Recording[Result]:
        # These import private parts of torch, which are known to exist only now.
        from sb3_incremental.fast.cuda_graph import CudaGraph
        from sb3_incremental.fast.tape import Tape

        free_bytes = self._max_bytes - sum(recording.n_bytes for recording in self.recordings)
        if self._device.type == "cuda":
            return CudaGraph(run, arrays, self._device, free_bytes)
        return Tape(run, arrays, free_bytes)


class _Guard:
    """Says whether some networks may be recorded, and whether they are still as they were."""

    def __init__(self, networks: Sequence[nn.Module], depends_on: Callable[[], object]) -> None:
        modules = [module for network in networks for module in network.modules()]
        containers = [container for module in modules for container in module_state(module)]
        kinds = {type(module) for module in modules}

        def read_values() -> object:
            code = [kind.forward for kind in kinds]
            return depends_on(), th.get_default_dtype(), code, list(map(type, modules))

        self.snapshot = Snapshot(containers, read_values)
        unknown = [type(module).__name__ for module in modules if not known.is_known_module(module)]
        if unknown:
            logger.info("A function is not recorded, because %s is not known to be safe to repeat.", unknown[0])
        self._all_known = not unknown
        self._hooks = known.hook_tables([nn.modules.module, *modules])

    def allows_recording(self) -> bool:
        return self._all_known and not any(self._hooks) and not known.in_special_mode()

    def allows_repeat(self) -> bool:
        return self.allows_recording() and self.snapshot.holds()
