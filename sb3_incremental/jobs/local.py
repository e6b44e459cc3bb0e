"""Worker processes on this machine."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError

import loky
import psutil
from loky.process_executor import ShutdownExecutorError

from sb3_incremental.jobs.results import Job
from sb3_incremental.jobs.worker import ATTEMPTS, call_on_one_core, died_too_often
from sb3_incremental.replay.memory import available_memory

IDLE_SECONDS = 10
#: About what a process takes that has imported PyTorch and trains a small network.
WORKER_BYTES = 500_000_000


def default_workers() -> int:
    """One for each physical core, within the CPU affinity and any container's limits on CPU and memory."""
    cores = loky.cpu_count(only_physical_cores=True)
    return max(min(cores, available_memory() // WORKER_BYTES), 1)


class LocalWorkers:
    """Starts a worker whenever a job finds none idle. Each has a pool of its own, since a death breaks a whole pool."""

    def __init__(self, function: Callable[..., Job]) -> None:
        self.capacity = default_workers()
        self._function = function
        self._pools: list[loky.ProcessPoolExecutor] = []
        self._idle_pools: list[loky.ProcessPoolExecutor] = []
        self._is_closed = False
        self._choosing = threading.Lock()

    def run(self, job: Job) -> Job:
        for _ in range(ATTEMPTS):
            try:
                with self._choosing:
                    pool = self._take_pool()
                    future = pool.submit(call_on_one_core, self._function, job)
            except loky.BrokenProcessPool:
                # The worker died while it was idle.
                continue
            has_died = isinstance(future.exception(), loky.BrokenProcessPool | ShutdownExecutorError)
            if not has_died:
                self._idle_pools.append(pool)
                return future.result()
        raise died_too_often(job)

    def close(self) -> None:
        with self._choosing:
            self._is_closed = True
        for pool in self._pools:
            pool.shutdown(kill_workers=True)

    def _take_pool(self) -> loky.ProcessPoolExecutor:
        if self._is_closed:
            raise CancelledError
        if self._idle_pools:
            return self._idle_pools.pop()
        pool = loky.ProcessPoolExecutor(1, timeout=IDLE_SECONDS, initializer=_end_with, initargs=(os.getpid(),))
        self._pools.append(pool)
        return pool


def _end_with(parent_id: int) -> None:
    """Otherwise the worker of a killed command would train on, perhaps for days, and its result would be lost."""

    def watch() -> None:
        try:
            psutil.Process(parent_id).wait()
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
