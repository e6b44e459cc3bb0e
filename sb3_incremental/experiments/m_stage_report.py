"""Tables and figures for the tabular runs of the m-stage paper."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gmean

from sb3_incremental.experiments.report import Runs, column, distinct, panels, where
from sb3_incremental.experiments.statistics import markdown_table, ratio_of_means, with_interval
from sb3_incremental.plotting.figures import draw_mean

# Of TrapChain-v0, in the paper's letters.
TASK_LENGTH_N, ACTIONS_A = 2, 3


def returns_table(runs: Runs) -> str:
    rows = []
    for task, ties in product(distinct(runs, "task"), distinct(runs, "ties")):
        own = where(runs, task=task, ties=ties)
        scores = {run["method"]: run["scores"] for run in own}
        means = [with_interval([values], np.mean) for values in scores.values()]
        rows.append(
            [task, f"{own[0]['episodes']:,}", ties, *means, ratio_of_means(scores["m_stage"], scores["epsilon_greedy"])]
        )
    return markdown_table(
        ["Greedy return", "H", "Ties", *distinct(runs, "method"), "m_stage against epsilon_greedy"], rows
    )


def returns_figure(runs: Runs) -> Figure:
    tasks, rules = distinct(runs, "task"), distinct(runs, "ties")
    picture, grid = panels(len(tasks), len(rules), 4.2, 2.2)
    for (task, ties), axes in zip(product(tasks, rules), grid.flat, strict=True):
        for run in where(runs, task=task, ties=ties):
            curves = np.array(run["curves"])
            draw_mean(axes, np.linspace(0, run["episodes"], curves.shape[1] + 1)[1:], curves, run["method"])
        axes.set(title=f"{task}, ties: {ties}", xlabel="episodes", ylabel="training return")
    grid[0, 0].legend(fontsize="small")
    return picture


def _growth(runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of tasks, and the geometric mean of the episodes needed for each."""
    return column(runs, "n_tasks"), gmean(column(runs, "needed"), axis=1)


def scaling_table(runs: Runs) -> str:
    """The exponent is the slope of a line through the logarithms of both."""
    sizes, rows = distinct(runs, "n_tasks"), []
    for ties, method in product(distinct(runs, "ties"), distinct(runs, "method")):
        own = where(runs, ties=ties, method=method)
        slopes = np.polyfit(np.log(sizes), np.log(column(own, "needed")), 1)[0] if len(sizes) > 1 else None
        exponent = "" if slopes is None else with_interval([slopes], np.mean, digits=2)
        rows.append([method, ties, *(f"{episodes:,.0f}" for episodes in _growth(own)[1]), exponent])
    return markdown_table(["Episodes needed", "Ties", *(f"{size} tasks" for size in sizes), "Exponent"], rows)


def scaling_figure(runs: Runs) -> Figure:
    rules, m = distinct(runs, "ties"), np.array(distinct(runs, "n_tasks"), float)
    picture, (row,) = panels(1, len(rules), 4.5, 3.5)
    for ties, axes in zip(rules, row, strict=True):
        for method in distinct(runs, "method"):
            axes.loglog(*_growth(where(runs, ties=ties, method=method)), "o-", label=method)
        axes.plot(m, (m * (ACTIONS_A - 1)) ** TASK_LENGTH_N, "C0--", label="Proposition 1's lower bound, c = 1")
        axes.plot(
            m, m * (2 * ACTIONS_A) ** TASK_LENGTH_N * np.log(m), "C1--", label="Proposition 2's upper bound, c = 1"
        )
        axes.set(title=f"ties: {ties}", xlabel="tasks", ylabel="episodes needed")
        axes.minorticks_off()
        axes.set_xticks(m, [f"{size:.0f}" for size in m])
    row[0].legend(fontsize="small")
    return picture
