"""What holds for a job wherever it runs."""

from collections.abc import Callable

import torch as th

from sb3_incremental.jobs.results import Job

#: A job whose worker dies is started again, up to this many times in all.
ATTEMPTS = 4


def call_on_one_core(function: Callable[..., Job], job: Job) -> Job:
    # One thread also gives a job the same numbers on every machine of a kind.
    th.set_num_threads(1)
    return function(**job)


def died_too_often(job: Job) -> OSError:
    return OSError(
        f"A worker died {ATTEMPTS} times while running {describe(job)}. It may be out of memory: run fewer at a time."
    )


def describe(job: Job) -> str:
    """The job's plain values, without the configs in it."""
    return ", ".join(f"{name}={value}" for name, value in job.items() if isinstance(value, str | int | float))
