"""The table and the figure for runs that pass stages. A stage that a run never passed counts as its whole budget."""

import numpy as np
from matplotlib.figure import Figure

from sb3_incremental.experiments.report import Runs, column, distinct, where
from sb3_incremental.plotting.figures import draw_mean, panels
from sb3_incremental.plotting.tables import markdown_table, mean_with_interval, ratio_of_means


def table(runs: Runs) -> str:
    """A row for each method, whose steps are compared with those of the first."""
    methods = distinct(runs, "method")
    baseline = where(runs, method=methods[0])
    against = f"Against {methods[0]}"
    header = ["Method", "Finished", "Stages passed", "Mean steps, K", against, "Updates a step", "Seconds"]
    return markdown_table(header, [_row(where(runs, method=method), baseline) for method in methods])


def _row(runs: Runs, baseline: Runs) -> list[str]:
    steps = column(runs, "steps")
    passed = _stages_passed(runs)
    n_finished = np.count_nonzero(passed == runs[0]["n_stages"])
    mean_steps = mean_with_interval(steps / 1000)
    if n_finished < len(runs):
        mean_steps = f"≥ {mean_steps}"
    ratio = "" if runs == baseline else ratio_of_means(steps, column(baseline, "steps"))
    return [
        runs[0]["method"],
        f"{n_finished} of {len(runs)}",
        f"{passed.mean():.1f}",
        mean_steps,
        ratio,
        f"{column(runs, 'updates').sum() / steps.sum():.2f}",
        f"{column(runs, 'seconds').mean():.0f}",
    ]


def figure(runs: Runs) -> Figure:
    picture, grid = panels(1, 1, width=7.5, height=4.5)
    axes = grid[0, 0]
    stages = np.arange(1, runs[0]["n_stages"] + 1)
    for method in distinct(runs, "method"):
        own = where(runs, method=method)
        curves = _steps_to_each_stage(own) / 1000
        colour = draw_mean(axes, stages, curves, f"{method} ({len(own)} seeds)")
        unfinished = stages > _stages_passed(own).min()
        axes.plot(stages[unfinished], curves.mean(axis=0)[unfinished], "^", color=colour, markerfacecolor="white")
    axes.plot([], [], "k^", markerfacecolor="white", label="lower bound: some runs never passed")
    axes.set(xlabel="stage", ylabel="thousands of steps to pass it", xticks=stages, ylim=(0, None))
    axes.legend(fontsize="small")
    return picture


def _stages_passed(runs: Runs) -> np.ndarray:
    return np.array([len(run["passed_at"]) for run in runs])


def _steps_to_each_stage(runs: Runs) -> np.ndarray:
    """Shape (seeds, stages)."""
    steps = np.empty((len(runs), runs[0]["n_stages"]))
    for row, run in zip(steps, runs, strict=True):
        row[:] = run["steps"]
        row[: len(run["passed_at"])] = run["passed_at"]
    return steps
