"""Heat maps of first visits, and the share of a map that was covered."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb3_incremental.experiments.report import Runs, distinct, panels, where
from sb3_incremental.experiments.statistics import markdown_table, with_interval
from sb3_incremental.plotting.figures import draw_mean


def coverage(run: dict[str, Any], at_steps: Any) -> np.ndarray:
    """The percentage of open cells that each seed had visited by each of these steps."""
    visits = np.array(run["first_visits"])
    return 100 * (visits[:, visits[0] >= 0, None] <= at_steps).mean(axis=1)


def table(runs: Runs) -> str:
    rows = []
    for world in distinct(runs, "world"):
        own = where(runs, world=world)
        shares = [with_interval([coverage(run, [run["steps"]])[:, 0]], np.mean) for run in own]
        rows.append([world, f"{own[0]['steps']:,}", len(own[0]["seeds"]), *shares])
    return markdown_table(["Cells visited, %", "Steps", "Seeds", *distinct(runs, "method")], rows)


def figure(runs: Runs) -> Figure:
    """A row for each world: the mean step of the first visit under each method, and then their coverage."""
    worlds = distinct(runs, "world")
    picture, grid = panels(len(worlds), len(distinct(runs, "method")) + 1, 2.6, 2.3)
    for world, (*maps, curves) in zip(worlds, grid, strict=True):
        for run, axes in zip(where(runs, world=world), maps, strict=True):
            means = np.ma.masked_less(np.mean(run["first_visits"], axis=0), 0)
            image = axes.imshow(means, cmap="turbo", vmin=0, vmax=run["steps"])
            axes.set(title=run["method"], xticks=[], yticks=[])
            steps = np.linspace(0, run["steps"], 21)
            draw_mean(curves, steps, coverage(run, steps), run["method"])
        maps[0].set_ylabel(world)
        picture.colorbar(image, ax=maps[-1])
        curves.set(xlabel="steps", ylabel="cells visited, %")
    grid[0, -1].legend(fontsize="x-small")
    return picture
