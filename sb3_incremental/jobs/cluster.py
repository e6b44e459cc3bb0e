"""Workers on a Ray cluster."""

from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from typing import Any, NamedTuple

from sb3_incremental.jobs.results import Job
from sb3_incremental.jobs.worker import ATTEMPTS, call_on_one_core, died_too_often


class Request(NamedTuple):
    """The GPUs that each job asks for, beside its one core, and how many such jobs the cluster holds."""

    gpus_per_job: int
    capacity: int


def request_for(device: str, resources: Mapping[str, float]) -> Request:
    """Ray hides every GPU from a job that asks for none, so ``auto`` asks for one if the cluster has any."""
    cores = max(int(resources.get("CPU", 0)), 1)
    gpus = int(resources.get("GPU", 0))
    if device == "cpu" or (device == "auto" and gpus == 0):
        return Request(gpus_per_job=0, capacity=cores)
    if device not in ("auto", "cuda", "cuda:0"):
        raise ValueError(f"On a Ray cluster the device is cpu, cuda or auto, not {device}: Ray picks each job's GPU.")
    if gpus == 0:
        raise ValueError("The Ray cluster has no GPU. Add a node that has one, or use --device cpu.")
    return Request(gpus_per_job=1, capacity=min(cores, gpus))


class RayWorkers:
    """The function goes to the cluster once, with any data that is bound to it."""

    def __init__(self, function: Callable[..., Job], address: str, device: str) -> None:
        try:
            import ray
        except ImportError as error:
            raise ValueError('A Ray address needs the ray extra: pip install "sb3_incremental[ray]"') from error
        self._ray = ray
        self._running: set[Any] = set()
        self._is_closed = False
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            ray.init(address=address, log_to_driver=False)
        try:
            gpus_per_job, self.capacity = request_for(device, ray.cluster_resources())
        except ValueError:
            self.close()
            raise
        self._function = ray.put(function)
        self._task: Any = ray.remote(num_cpus=1, num_gpus=gpus_per_job, max_retries=ATTEMPTS - 1)(call_on_one_core)

    def run(self, job: Job) -> Job:
        # A call after the shutdown would make Ray start a cluster of its own.
        if self._is_closed:
            raise CancelledError
        errors = self._ray.exceptions
        reference = self._task.remote(self._function, job)
        self._running.add(reference)
        try:
            return self._ray.get(reference)
        except errors.RayTaskError as error:
            raise error.cause from error
        except errors.RayError as error:
            if self._is_closed:
                raise CancelledError from error
            if isinstance(error, errors.WorkerCrashedError | errors.OutOfMemoryError | errors.NodeDiedError):
                raise died_too_often(job) from error
            raise
        finally:
            self._running.discard(reference)

    def close(self) -> None:
        self._is_closed = True
        for reference in list(self._running):
            self._ray.cancel(reference, force=True)
        if self._owns_connection:
            self._ray.shutdown()
