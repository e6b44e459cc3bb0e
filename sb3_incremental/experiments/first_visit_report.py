"""Heat maps of first visits, and the share of a map that was covered."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from sb3_incremental.experiments.report import Runs, distinct, where
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.figures import draw_mean, panels
from sb3_incremental.plotting.tables import markdown_table, mean_with_interval

CURVE_POINTS = 21


def coverage(run: Job, at_steps: ArrayLike) -> np.ndarray:
    """The percentage of open cells that each seed had visited by each of these steps."""
    maps = np.array(run["first_visits"])
    is_open = maps[0] >= 0
    first_visits = maps[:, is_open]
    # Shape (seeds, cells, steps).
    was_visited = first_visits[:, :, None] <= at_steps
    return 100 * was_visited.mean(axis=1)


def table(runs: Runs) -> str:
    rows = []
    for world in distinct(runs, "world"):
        own = where(runs, world=world)
        steps = own[0]["steps"]
        shares = [mean_with_interval(coverage(run, [steps]).ravel()) for run in own]
        rows.append([world, f"{steps:,}", len(own[0]["seeds"]), *shares])
    return markdown_table(["Cells visited, %", "Steps", "Seeds", *distinct(runs, "method")], rows)


def figure(runs: Runs) -> Figure:
    """A row for each world: the mean step of the first visit under each method, and then their coverage."""
    worlds = distinct(runs, "world")
    n_methods = len(distinct(runs, "method"))
    picture, grid = panels(len(worlds), n_methods + 1, width=2.6, height=2.3)
    for world, row in zip(worlds, grid, strict=True):
        *maps, curves = row
        for run, axes in zip(where(runs, world=world), maps, strict=True):
            means = np.mean(run["first_visits"], axis=0)
            without_walls = np.ma.masked_less(means, 0)
            image = axes.imshow(without_walls, cmap="turbo", vmin=0, vmax=run["steps"])
            axes.set(title=run["method"], xticks=[], yticks=[])
            steps = np.linspace(0, run["steps"], CURVE_POINTS)
            draw_mean(curves, steps, coverage(run, steps), run["method"])
        maps[0].set_ylabel(world)
        picture.colorbar(image, ax=maps[-1])
        curves.set(xlabel="steps", ylabel="cells visited, %")
    grid[0, -1].legend(fontsize="x-small")
    return picture
