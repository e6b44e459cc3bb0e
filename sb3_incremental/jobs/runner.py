"""Handing jobs to workers, and keeping their results."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from tqdm import tqdm

from sb3_incremental.jobs.cluster import RayWorkers
from sb3_incremental.jobs.local import LocalWorkers
from sb3_incremental.jobs.results import Job, ResultsFile
from sb3_incremental.jobs.worker import describe


class Runner:
    """Calls ``function(**job)`` in worker processes. Jobs and results are JSON values, and are kept in ``path``.

    Only this process touches ``path``, so workers need no shared disk. Data that all jobs need, such as a
    model's bytes, can be bound to ``function`` with ``functools.partial``. Its digest then belongs in each job.

    :param workers: How many jobs run at a time. By default as many as this machine or the cluster holds.
    :param ray_address: The cluster to use instead of this machine. Its nodes must have this package.
    :param device: What the jobs train on, which decides whether Ray sets a GPU aside for each.
    """

    def __init__(
        self,
        function: Callable[..., Job],
        path: Path,
        workers: int | None = None,
        ray_address: str | None = None,
        device: str = "cpu",
    ) -> None:
        self._results = ResultsFile(path)
        self._pool = LocalWorkers(function) if ray_address is None else RayWorkers(function, ray_address, device)
        self.workers = workers or self._pool.capacity

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        """Stop the workers, and with them any job that is still running."""
        self._pool.close()

    def finished(self, job: Job) -> Job | None:
        """The job's result, if the file has it."""
        return self._results.find(job)

    def run(self, job: Job) -> Job:
        """The job's result, from the file if it is there. Several threads may call this at once."""
        result = self.finished(job)
        if result is None:
            # Through JSON, so that a result is the same now as when it is read back.
            result = json.loads(json.dumps(self._pool.run(job)))
            self._results.add(job, result)
        return result


def run_jobs(
    function: Callable[..., Job],
    jobs: list[Job],
    path: Path,
    workers: int | None = None,
    ray_address: str | None = None,
    device: str = "cpu",
) -> list[Job]:
    """Each job merged with its result, in order. The other arguments are those of :class:`Runner`.

    A bar shows the progress. If some jobs fail, the others still finish and are kept, and the first error is raised.
    """
    with Runner(function, path, workers, ray_address, device) as runner:
        waiting = [job for job in jobs if runner.finished(job) is None]
        if waiting:
            _run_with_progress(runner, waiting, n_finished=len(jobs) - len(waiting))
        return [job | runner.run(job) for job in jobs]


def _run_with_progress(runner: Runner, jobs: list[Job], n_finished: int) -> None:
    threads = ThreadPoolExecutor(runner.workers)
    try:
        futures = {threads.submit(runner.run, job): job for job in jobs}
        with tqdm(total=n_finished + len(jobs), initial=n_finished, unit="run", smoothing=0) as bar:
            for future in as_completed(futures):
                if error := future.exception():
                    bar.write(f"Failed: {describe(futures[future])}: {error}")
                bar.update()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
    for future in futures:
        future.result()
