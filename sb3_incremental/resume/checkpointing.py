"""When a run takes its checkpoints."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.resume.checkpoints import Checkpoint, write_checkpoint

LEAST_SECONDS = 60
# Large buffers are saved less often, so that checkpoints take at most this share of the time.
LARGEST_TIME_SHARE = 0.02
# Launchers such as ``timeout`` pass on a signal that has also reached the run directly.
ECHO_SECONDS = 0.5


class Stopped(BaseException):
    """A signal has ended training, after a last checkpoint."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.signal = number


class Checkpointing(BaseCallback):
    """Takes checkpoints between rollouts, where no step or update is half done.

    :param callbacks: Those whose counters belong in a checkpoint.
    :param every: Steps between checkpoints. 0 takes none, and None goes by the clock.
    """

    def __init__(self, run: Path, callbacks: list[BaseCallback], every: int | None, resumed: Checkpoint | None) -> None:
        super().__init__()
        self._run = run
        self._others = callbacks
        self._every = every
        self._resumed = resumed
        self._due_step = 0
        self._due_time = 0.0
        self._signal: int | None = None
        self._signal_time = 0.0

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn Ctrl-C and SIGTERM into a last checkpoint. A later Ctrl-C stops the run at once."""
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    handler = signal.signal(number, self._note_signal)
                    stack.callback(signal.signal, number, handler)
            yield

    def _note_signal(self, number: int, frame: object) -> None:
        if self._signal is None:
            self._signal = number
            self._signal_time = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() > self._signal_time + ECHO_SECONDS:
            raise KeyboardInterrupt

    def _on_training_start(self) -> None:
        if self._resumed is not None:
            self._resumed.restore_counters(self.model, self._others)

    def _on_rollout_start(self) -> None:
        # Read once: a signal that comes after this line waits for the next rollout, and gets its checkpoint there.
        number = self._signal
        if self._every != 0 and (number is not None or self._is_due()):
            self._write()
        if number is not None:
            raise Stopped(number)

    def _is_due(self) -> bool:
        if self._every is None:
            return time.monotonic() >= self._due_time
        return self.model.num_timesteps >= self._due_step

    def _write(self) -> None:
        start = time.monotonic()
        write_checkpoint(self._run, self.model, self._others)
        seconds = time.monotonic() - start
        self._due_step = self.model.num_timesteps + (self._every or 0)
        self._due_time = start + max(LEAST_SECONDS, seconds / LARGEST_TIME_SHARE)

    def _on_step(self) -> bool:
        return True
