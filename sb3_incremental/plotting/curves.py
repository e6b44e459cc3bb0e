"""Drawing learning curves across seeds, with intervals and stage boundaries."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_incremental.files import replacing

PANELS_PER_ROW = 3
POINTS = 200
RESAMPLES = 2000
LEGEND_WIDTH = 60


class Panel(NamedTuple):
    title: str
    xlabel: str = "steps"
    ylabel: str = "return"


class Curve(NamedTuple):
    """One run. Those with the same panel, label and settings are seeds of one experiment."""

    panel: Panel
    label: str
    settings: dict[str, Any]
    x: Sequence[float]
    y: Sequence[float]
    grown_at: Sequence[int] = ()


def draw_mean(axes: Axes, x: Any, rows: np.ndarray, label: str) -> Any:
    """The mean of one row for each seed, in its 95% bootstrap interval. Returns the colour."""
    (line,) = axes.plot(x, rows.mean(axis=0), label=label)
    count = len(rows)
    shares = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES) / count
    interval = np.percentile(shares @ rows, [2.5, 97.5], axis=0)
    axes.fill_between(x, *interval, color=line.get_color(), alpha=0.2, linewidth=0)
    return line.get_color()


def _name(curve: Curve, panel_mates: list[Curve]) -> str:
    """The label, and the settings that tell this run from others with that label."""
    namesakes = [other.settings for other in panel_mates if other.label == curve.label]
    differences = ", ".join(
        f"{key}={value}"
        for key, value in sorted(curve.settings.items())
        if any(settings.get(key) != value for settings in namesakes)
    )
    return f"{curve.label} ({differences})" if differences else curve.label


def _draw_seeds(axes: Axes, runs: list[Curve], name: str) -> None:
    """A run that has ended keeps its last value. Dashed lines are the median steps of growth."""
    x = np.linspace(min(run.x[0] for run in runs), max(run.x[-1] for run in runs), POINTS)
    label = textwrap.fill(name + f", {len(runs)} runs" * (len(runs) > 1), LEGEND_WIDTH, max_lines=2)
    colour = draw_mean(axes, x, np.array([np.interp(x, run.x, run.y) for run in runs]), label)
    for stage in range(max(len(run.grown_at) for run in runs)):
        step = np.median([run.grown_at[stage] if stage < len(run.grown_at) else np.inf for run in runs])
        if np.isfinite(step):
            axes.axvline(float(step), color=colour, linestyle="--", linewidth=0.7, alpha=0.6)


def figure_of(curves: list[Curve]) -> Figure:
    panels: dict[Panel, list[Curve]] = defaultdict(list)
    for curve in curves:
        panels[curve.panel].append(curve)
    columns, rows = min(len(panels), PANELS_PER_ROW), -(-len(panels) // PANELS_PER_ROW)
    figure = Figure(figsize=(2 + 5 * columns, 3.6 * rows), layout="constrained")
    for number, (panel, own) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number, **panel._asdict())
        experiments: dict[str, list[Curve]] = defaultdict(list)
        for curve in own:
            experiments[_name(curve, own)].append(curve)
        for name, runs in experiments.items():
            _draw_seeds(axes, runs, name)
        for text in (axes.title, *axes.legend(fontsize="small").texts):
            text.set_parse_math(False)
    return figure


def draw(curves: list[Curve], path: Path) -> Path:
    with replacing(path) as draft:
        figure_of(curves).savefig(draft, dpi=110, format=path.suffix[1:] or "png")
    return path
