"""What all benchmarks share: running their jobs, picking out runs, and laying out figures."""

from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sb3_incremental.jobs import Job, run_jobs

Runs = list[dict[str, Any]]


class Report(NamedTuple):
    """Markdown, and figures by the names of their files."""

    tables: str
    figures: dict[str, Figure]


def run_all(
    function: Callable[..., Job], jobs: list[Job], options: Namespace, name: str = "runs", **engine: Any
) -> Runs:
    path = options.log_folder / f"{name}.jsonl"
    return run_jobs(function, jobs, path, options.n_jobs, ray_address=options.ray_address, **engine)


def require(module: str, task: str) -> None:
    if not find_spec(module):
        raise ValueError(f'{task} needs {module}. Run pip install "sb3_incremental[benchmarks]", or leave it out.')


def distinct(runs: Runs, field: str) -> list[Any]:
    return list(dict.fromkeys(run[field] for run in runs))


def where(runs: Runs, **wanted: Any) -> Runs:
    return [run for run in runs if all(run[field] == value for field, value in wanted.items())]


def column(runs: Runs, field: str) -> np.ndarray:
    return np.array([run[field] for run in runs], float)


def panels(n_rows: int, n_columns: int, width: float = 4.0, height: float = 3.0) -> tuple[Figure, Any]:
    """A figure, and its axes by row and column."""
    figure = Figure(figsize=(width * n_columns, height * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False)
