"""The table and the figure for runs that pass stages. A stage that a run never passed counts as its whole budget."""

import numpy as np
from matplotlib.figure import Figure

from sb3_incremental.experiments.report import Runs, column, distinct, panels, where
from sb3_incremental.experiments.statistics import markdown_table, ratio_of_means, with_interval
from sb3_incremental.plotting.figures import draw_mean


def _stages_passed(runs: Runs) -> np.ndarray:
    return np.array([len(run["passed_at"]) for run in runs])


def table(runs: Runs) -> str:
    """A row for each method, whose steps are compared with those of the first."""
    methods, rows = distinct(runs, "method"), []
    first = column(where(runs, method=methods[0]), "steps")
    for method in methods:
        own = where(runs, method=method)
        steps, passed = column(own, "steps"), _stages_passed(own)
        finished = int(np.count_nonzero(passed == own[0]["n_stages"]))
        at_least = "≥ " * (finished < len(own))
        rows.append(
            [
                method,
                f"{finished} of {len(own)}",
                f"{passed.mean():.1f}",
                at_least + with_interval([steps / 1000], np.mean),
                "" if method == methods[0] else ratio_of_means(steps, first),
                f"{column(own, 'updates').sum() / steps.sum():.2f}",
                f"{column(own, 'seconds').mean():.0f}",
            ]
        )
    header = [
        "Method",
        "Finished",
        "Stages passed",
        "Mean steps, K",
        f"Against {methods[0]}",
        "Updates a step",
        "Seconds",
    ]
    return markdown_table(header, rows)


def figure(runs: Runs) -> Figure:
    picture, ((axes,),) = panels(1, 1, 7.5, 4.5)
    n_stages = runs[0]["n_stages"]
    stages = np.arange(1, n_stages + 1)
    for method in distinct(runs, "method"):
        own = where(runs, method=method)
        curves = np.array([(run["passed_at"] + [run["steps"]] * n_stages)[:n_stages] for run in own]) / 1000
        colour = draw_mean(axes, stages, curves, f"{method} ({len(own)} seeds)")
        unfinished = stages > _stages_passed(own).min()
        axes.plot(stages[unfinished], curves.mean(axis=0)[unfinished], "^", color=colour, markerfacecolor="white")
    axes.plot([], [], "k^", markerfacecolor="white", label="lower bound: some runs never passed")
    axes.set(xlabel="stage", ylabel="thousands of steps to pass it", xticks=stages, ylim=(0, None))
    axes.legend(fontsize="small")
    return picture
