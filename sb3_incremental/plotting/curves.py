"""Drawing learning curves across seeds, with intervals and stage boundaries."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sb3_incremental.plotting.figures import add_plain_legend, draw_mean, flowing_panels, save_figure

PANELS_PER_ROW = 3
POINTS = 200
LEGEND_WIDTH = 60
LEGEND_LINES = 3


class Panel(NamedTuple):
    title: str
    xlabel: str = "steps"
    ylabel: str = "return"


class Curve(NamedTuple):
    """One run. Those with the same panel, label and settings are seeds of one experiment."""

    panel: Panel
    label: str
    settings: dict[str, object]
    x: Sequence[float] | np.ndarray
    y: Sequence[float] | np.ndarray
    grown_at: Sequence[int] = ()


def draw(curves: list[Curve], path: Path) -> Path:
    save_figure(figure_of(curves), path, dpi=110)
    return path


def figure_of(curves: list[Curve]) -> Figure:
    by_panel: dict[Panel, list[Curve]] = defaultdict(list)
    for curve in curves:
        by_panel[curve.panel].append(curve)
    figure, all_axes = flowing_panels(len(by_panel), PANELS_PER_ROW, width=6.5, height=3.8)
    for axes, (panel, own) in zip(all_axes, by_panel.items(), strict=True):
        axes.set(**panel._asdict())
        labels = []
        for seeds in _experiments(own):
            labels.append(_legend_entry(seeds, own))
            _draw_seeds(axes, seeds, labels[-1])
        add_plain_legend(axes, labels)
    return figure


def _experiments(curves: list[Curve]) -> list[list[Curve]]:
    """The curves in groups whose members differ only in their seed."""
    groups: list[list[Curve]] = []
    for curve in curves:
        for group in groups:
            if group[0].label == curve.label and not _differences(curve, group[:1]):
                group.append(curve)
                break
        else:
            groups.append([curve])
    return groups


def _differences(curve: Curve, others: list[Curve]) -> list[str]:
    """The names of the settings in which any of the others differs. A missing setting counts as None."""
    names = set(curve.settings).union(*(other.settings for other in others))
    return [
        name for name in sorted(names) if any(other.settings.get(name) != curve.settings.get(name) for other in others)
    ]


def _legend_entry(seeds: list[Curve], panel_mates: list[Curve]) -> str:
    """The label, the settings that tell this experiment from others with that label, and its number of runs."""
    curve = seeds[0]
    namesakes = [other for other in panel_mates if other.label == curve.label]
    shown = [f"{name}={curve.settings[name]}" for name in _differences(curve, namesakes) if name in curve.settings]
    text = curve.label
    if shown:
        text += f" ({', '.join(shown)})"
    if len(seeds) > 1:
        text += f", {len(seeds)} runs"
    return textwrap.fill(text, LEGEND_WIDTH, max_lines=LEGEND_LINES)


def _draw_seeds(axes: Axes, runs: list[Curve], label: str) -> None:
    """A run that has ended keeps its last value. Dashed lines are the median steps of growth."""
    first = min(run.x[0] for run in runs)
    last = max(run.x[-1] for run in runs)
    x = np.linspace(first, last, POINTS)
    rows = np.array([np.interp(x, run.x, run.y) for run in runs])
    colour = draw_mean(axes, x, rows, label)
    for step in _median_growths(runs):
        axes.axvline(step, color=colour, linestyle="--", linewidth=0.7, alpha=0.6)


def _median_growths(runs: list[Curve]) -> list[float]:
    """The median step of each growth that most of the runs reached."""
    steps = np.full((len(runs), max(len(run.grown_at) for run in runs)), np.inf)
    for row, run in zip(steps, runs, strict=True):
        row[: len(run.grown_at)] = run.grown_at
    medians = np.median(steps, axis=0)
    return medians[np.isfinite(medians)].tolist()
