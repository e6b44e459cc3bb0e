"""What all benchmarks share: running their jobs, and picking runs out of the results."""

from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sb3_incremental.experiments.kept_runs import kept_runs
from sb3_incremental.jobs import Job, run_jobs

#: Each run is a job merged with its result.
Runs = list[Job]


class Report(NamedTuple):
    """Markdown, and figures by the names of their files."""

    tables: str
    figures: dict[str, Figure]


def run_all(
    function: Callable[..., Job], jobs: list[Job], options: Namespace, name: str = "runs", device: str = "cpu"
) -> Runs:
    """Run the jobs that the benchmark's folder lacks. With ``--redraw``, only read them."""
    path = options.log_folder / f"{name}.jsonl"
    if options.redraw:
        return kept_runs(jobs, path)
    return run_jobs(function, jobs, path, options.n_jobs, options.ray_address, device)


def first_seeds(options: Namespace, count: int) -> list[int]:
    """The seeds of a row that needs fewer than the others. Seeds that the user names hold for all rows."""
    return options.seeds if options.seeds_are_given else options.seeds[:count]


def require(module: str, task: str) -> None:
    if not find_spec(module):
        command = "make box2d" if module == "Box2D" else 'pip install ".[benchmarks]"'
        raise ValueError(f"{task} needs {module}. Run {command} in this project's folder, or leave it out.")


def distinct(runs: Runs, field: str) -> list[Any]:
    """The values of a field, in the order in which they first occur."""
    return list(dict.fromkeys(run[field] for run in runs))


def where(runs: Runs, **wanted: object) -> Runs:
    return [run for run in runs if all(run[field] == value for field, value in wanted.items())]


def column(runs: Runs, field: str) -> np.ndarray:
    return np.array([run[field] for run in runs], float)
