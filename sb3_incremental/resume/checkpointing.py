"""When a run takes its checkpoints."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.resume.checkpoints import Checkpoint, write_checkpoint

LEAST_SECONDS = 60
# Large buffers are saved less often, so that checkpoints take at most this share of the time.
LARGEST_TIME_SHARE = 0.02


class Checkpointing(BaseCallback):
    """Takes checkpoints between rollouts, where no step or update is half done.

    :param callbacks: Those whose counters belong in a checkpoint.
    :param every: Steps between checkpoints. 0 takes none, and None goes by the clock.
    """

    model: IncrementalAgent

    def __init__(self, run: Path, callbacks: list[BaseCallback], every: int | None, resumed: Checkpoint | None) -> None:
        super().__init__()
        self._run, self._others, self._every, self._resumed = run, callbacks, every, resumed
        self._due_step, self._due_time = 0, 0.0
        #: The signal that stopped the run, if any.
        self.stopped_by: int | None = None

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn Ctrl-C and SIGTERM into a last checkpoint. A second one stops the run at once."""

        def stop(number: int, frame: object) -> None:
            is_second, self.stopped_by = self.stopped_by is not None, number
            if is_second:
                raise KeyboardInterrupt

        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        before = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _on_training_start(self) -> None:
        if self._resumed is not None:
            self._resumed.restore_counters(self.model, self._others)

    def _on_rollout_start(self) -> None:
        step, start = self.model.num_timesteps, time.monotonic()
        is_due = start >= self._due_time if self._every is None else step >= self._due_step
        if self._every != 0 and (is_due or self.stopped_by):
            write_checkpoint(self._run, self.model, self._others)
            self._due_step = step + (self._every or 0)
            self._due_time = start + max(LEAST_SECONDS, (time.monotonic() - start) / LARGEST_TIME_SHARE)
        if self.stopped_by:
            raise KeyboardInterrupt

    def _on_step(self) -> bool:
        return True
