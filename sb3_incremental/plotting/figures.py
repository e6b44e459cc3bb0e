"""Laying out, filling and saving a figure."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from sb3_incremental.files import replacing
from sb3_incremental.plotting.intervals import bootstrap


def panels(n_rows: int, n_columns: int, width: float = 4.0, height: float = 3.0) -> tuple[Figure, np.ndarray]:
    """A figure, and its axes by row and column. The width and height are those of one panel, in inches."""
    figure = Figure(figsize=(width * n_columns, height * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False)


def flowing_panels(count: int, most_columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """A figure with ``count`` axes, which fill it row by row."""
    n_columns = min(count, most_columns)
    figure, grid = panels(math.ceil(count / n_columns), n_columns, width, height)
    for unused in grid.flat[count:]:
        unused.remove()
    return figure, list(grid.flat[:count])


def draw_mean(axes: Axes, x: ArrayLike, rows: np.ndarray, label: str) -> ColorType:
    """Draw the mean of one row for each seed, in its 95% bootstrap interval, and return the colour."""
    (line,) = axes.plot(x, rows.mean(axis=0), label=label)
    if len(rows) > 1:
        low, high = bootstrap([rows], np.mean)
        axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    return line.get_color()


def add_plain_legend(axes: Axes, labels: list[str]) -> None:
    """Name the axes' lines that have these labels, and show labels and title as they are written.

    Left to itself, Matplotlib hides a label that begins with an underscore and reads dollar signs as a formula.
    """
    lines = [line for line in axes.lines if line.get_label() in labels]
    legend = axes.legend(lines, [""] * len(lines), fontsize="small")
    for line, text in zip(lines, legend.texts, strict=True):
        text.set(text=line.get_label(), parse_math=False)
    axes.title.set_parse_math(False)


def save_figure(figure: Figure, path: Path, dpi: int = 90) -> None:
    """The path's suffix gives the format, and PNG is the default."""
    with replacing(path) as draft:
        figure.savefig(draft, dpi=dpi, format=path.suffix.removeprefix(".") or "png")
