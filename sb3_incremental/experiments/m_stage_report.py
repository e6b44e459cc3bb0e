"""Tables and figures for the tabular runs of the m-stage paper."""

from itertools import product

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gmean

from sb3_incremental.experiments.report import Runs, column, distinct, where
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.figures import draw_mean, panels
from sb3_incremental.plotting.tables import markdown_table, mean_with_interval, ratio_of_means

# Of TrapChain-v0, in the paper's letters.
TASK_LENGTH_N = 2
ACTIONS_A = 3


def curve_episodes(run: Job) -> np.ndarray:
    """The episode at which each stretch of a run's curves ends."""
    n_stretches = len(run["curves"][0])
    return np.linspace(0, run["episodes"], n_stretches + 1)[1:]


def returns_table(runs: Runs) -> str:
    rows = []
    for task, ties in product(distinct(runs, "task"), distinct(runs, "ties")):
        own = where(runs, task=task, ties=ties)
        scores = {run["method"]: run["scores"] for run in own}
        means = [mean_with_interval(values) for values in scores.values()]
        ratio = ratio_of_means(scores["m_stage"], scores["epsilon_greedy"])
        rows.append([task, f"{own[0]['episodes']:,}", ties, *means, ratio])
    header = ["Greedy return", "H", "Ties", *distinct(runs, "method"), "m_stage against epsilon_greedy"]
    return markdown_table(header, rows)


def returns_figure(runs: Runs) -> Figure:
    tasks = distinct(runs, "task")
    rules = distinct(runs, "ties")
    picture, grid = panels(len(tasks), len(rules), width=4.2, height=2.2)
    for (task, ties), axes in zip(product(tasks, rules), grid.flat, strict=True):
        for run in where(runs, task=task, ties=ties):
            draw_mean(axes, curve_episodes(run), np.array(run["curves"]), run["method"])
        axes.set(title=f"{task}, ties: {ties}", xlabel="episodes", ylabel="training return")
    grid[0, 0].legend(fontsize="small")
    return picture


def scaling_table(runs: Runs) -> str:
    rows = []
    for ties, method in product(distinct(runs, "ties"), distinct(runs, "method")):
        own = where(runs, ties=ties, method=method)
        needed = [f"{episodes:,.0f}" for episodes in _episodes_needed(own)]
        rows.append([method, ties, *needed, _exponent(own)])
    sizes = [f"{size} tasks" for size in distinct(runs, "n_tasks")]
    return markdown_table(["Episodes needed", "Ties", *sizes, "Exponent"], rows)


def scaling_figure(runs: Runs) -> Figure:
    rules = distinct(runs, "ties")
    m = np.array(distinct(runs, "n_tasks"), float)
    lower_bound = (m * (ACTIONS_A - 1)) ** TASK_LENGTH_N
    upper_bound = m * (2 * ACTIONS_A) ** TASK_LENGTH_N * np.log(m)
    picture, grid = panels(1, len(rules), width=4.5, height=3.5)
    for ties, axes in zip(rules, grid.flat, strict=True):
        for method in distinct(runs, "method"):
            axes.loglog(m, _episodes_needed(where(runs, ties=ties, method=method)), "o-", label=method)
        axes.plot(m, lower_bound, "C0--", label="Proposition 1's lower bound, c = 1")
        axes.plot(m, upper_bound, "C1--", label="Proposition 2's upper bound, c = 1")
        axes.set(title=f"ties: {ties}", xlabel="tasks", ylabel="episodes needed")
        axes.minorticks_off()
        axes.set_xticks(m, [f"{size:.0f}" for size in m])
    grid[0, 0].legend(fontsize="small")
    return picture


def _episodes_needed(runs: Runs) -> np.ndarray:
    """The geometric mean over the seeds, for each number of tasks."""
    return gmean(column(runs, "needed"), axis=1)


def _exponent(runs: Runs) -> str:
    """The slope of each seed's line through the logarithms of the tasks and of the episodes needed."""
    if len(runs) < 2:
        return ""
    slopes, _ = np.polyfit(np.log(column(runs, "n_tasks")), np.log(column(runs, "needed")), deg=1)
    return mean_with_interval(slopes, digits=2)
