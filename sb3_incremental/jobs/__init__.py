"""Running independent jobs on local cores or on a Ray cluster, without repeating those that have finished."""

from sb3_incremental.jobs.local import default_workers
from sb3_incremental.jobs.results import Job, read_records
from sb3_incremental.jobs.runner import Runner, run_jobs

__all__ = ["Job", "Runner", "default_workers", "read_records", "run_jobs"]
