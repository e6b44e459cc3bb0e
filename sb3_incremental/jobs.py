"""Running independent jobs on local cores or on a Ray cluster, without repeating those that have finished."""

import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import loky
import psutil
import torch as th
from filelock import FileLock

from sb3_incremental.files import replacing

Job = dict[str, Any]
# A job whose worker dies is started again, up to this many times in all.
ATTEMPTS = 4


def read_records(path: Path) -> list[dict[str, Any]]:
    """The ``{"job": ..., "result": ...}`` lines of a results file."""
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def _in_worker(function: Callable[..., Job], job: Job) -> Job:
    # One thread gives each job one core, and the same numbers wherever it runs.
    th.set_num_threads(1)
    return function(**job)


def _end_with(parent_id: int) -> None:
    """Otherwise the worker of a killed command would train on, perhaps for days, and its result would be lost."""

    def watch() -> None:
        try:
            psutil.Process(parent_id).wait()
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Runner:
    """Calls ``function(**job)`` in worker processes. Jobs and results are JSON values, and are kept in ``path``.

    Only this process touches ``path``, so workers need no shared disk.

    :param workers: How many jobs run at a time. By default one for each core, here or in the cluster.
    :param ray_address: The cluster to use instead of this machine. Its nodes must have this package.
    :param gpus_per_job: The share of a GPU that Ray sets aside for a job.
    """

    def __init__(
        self,
        function: Callable[..., Job],
        path: Path,
        workers: int | None = None,
        ray_address: str | None = None,
        gpus_per_job: float = 0,
    ) -> None:
        self._function, self._path = function, path
        self._idle_pools: list[loky.ProcessPoolExecutor] = []
        self._pools: set[loky.ProcessPoolExecutor] = set()
        self._closed = threading.Event()
        self._ray: Any = None
        if ray_address is None:
            self.workers = workers or loky.cpu_count(only_physical_cores=True)
            return
        try:
            import ray
        except ImportError as error:
            raise ValueError("A Ray address needs the ray extra: pip install '.[ray]'") from error
        self._ray, self._owns_connection = ray, not ray.is_initialized()
        if self._owns_connection:
            ray.init(address=ray_address, log_to_driver=False)
        self._remote: Any = ray.remote(num_cpus=1, num_gpus=gpus_per_job, max_retries=ATTEMPTS - 1)(_in_worker)
        self.workers = workers or max(int(ray.cluster_resources().get("CPU", 1)), 1)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *exception: object) -> None:
        """Stop the workers, and with them any job that is still running."""
        self._closed.set()
        for pool in list(self._pools):
            pool.shutdown(kill_workers=True)
        if self._ray is not None and self._owns_connection:
            self._ray.shutdown()

    def run(self, job: Job) -> Job:
        """The job's result, from the file if it is there. Several threads may call this at once."""
        job = json.loads(json.dumps(job))
        for record in read_records(self._path):
            if record["job"] == job:
                return record["result"]
        result = (
            self._run_locally(job) if self._ray is None else self._ray.get(self._remote.remote(self._function, job))
        )
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self._path.with_name(f".{self._path.name}.lock")), replacing(self._path) as draft:
            records = [*read_records(self._path), {"job": job, "result": result}]
            draft.write_text("".join(json.dumps(record) + "\n" for record in records))
        return result

    def _run_locally(self, job: Job) -> Job:
        for _ in range(ATTEMPTS):
            if self._closed.is_set():
                raise KeyboardInterrupt
            # A pool for each worker, because one worker's death breaks its whole pool.
            try:
                pool = self._idle_pools.pop()
            except IndexError:
                pool = loky.ProcessPoolExecutor(1, timeout=10, initializer=_end_with, initargs=(os.getpid(),))
                self._pools.add(pool)
            future = pool.submit(_in_worker, self._function, job)
            if not isinstance(future.exception(), loky.BrokenProcessPool | loky.process_executor.ShutdownExecutorError):
                self._idle_pools.append(pool)
                return future.result()
        raise OSError(
            f"A worker died {ATTEMPTS} times while running {job}. It may be out of memory: run fewer at a time."
        )


def run_jobs(
    function: Callable[..., Job], jobs: list[Job], path: Path, workers: int | None = None, **options: Any
) -> list[Job]:
    """Each job merged with its result, in order. If some fail, the others still finish and are kept.

    Takes the options of :class:`Runner`.
    """
    with Runner(function, path, workers, **options) as runner:
        threads = ThreadPoolExecutor(runner.workers)
        futures = {threads.submit(runner.run, job): job for job in jobs}
        try:
            for number, future in enumerate(as_completed(futures), 1):
                print(
                    f"[{number}/{len(jobs)}] {'failed' if future.exception() else 'finished'} {futures[future]}",
                    flush=True,
                )
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    return [job | future.result() for future, job in futures.items()]
