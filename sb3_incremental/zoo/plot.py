"""``sb3-incremental plot``: learning curves across seeds, with intervals and stage boundaries."""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sb3_incremental.files import replacing
from sb3_incremental.zoo.runs import read_records
from sb3_incremental.zoo.summary import CURVE_POINTS, SUMMARY_FILE, learning_curve, read_summary

PICTURE_FILE = "learning_curve.png"
PANELS_PER_ROW = 3
RESAMPLES = 2000


class Curve(NamedTuple):
    env: str
    label: str
    steps: list[float]
    returns: list[float]
    grown_at: list[int]


def find_curves(folder: Path) -> list[Curve]:
    """Those of all runs below ``folder``: ours, finished or not, the zoo's own, a study's best, and a benchmark's."""
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Give the --log-folder of train, tune or benchmark.")
    curves = []
    for run in sorted(
        {path.parent.resolve() for pattern in (SUMMARY_FILE, "*monitor.csv") for path in folder.rglob(pattern)}
    ):
        if summary := read_summary(run):
            label = summary["algo"] + " (tuned)" * (run.parent.name == "best_runs")
            curves.append(Curve(summary["env"], label, **summary["curve"], grown_at=summary["grown_at"]))
        else:
            curves.append(Curve(run.name.rpartition("_")[0], run.parent.name, **learning_curve(run), grown_at=[]))
    for path in sorted(folder.rglob("runs.jsonl")):
        for job, result in (record.values() for record in read_records(path)):
            if "game" in job:
                means = np.mean(result["scores"], axis=1).tolist()
                curves.append(Curve(job["game"], job["method"], result["at_steps"], means, result.get("grown_at", [])))
    return [curve for curve in curves if curve.steps]


def mean_with_interval(curves: list[Curve]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Steps, the mean over runs and its 95% bootstrap interval. A run that has ended keeps its last value."""
    steps = np.linspace(
        min(curve.steps[0] for curve in curves), max(curve.steps[-1] for curve in curves), 2 * CURVE_POINTS
    )
    returns = np.array([np.interp(steps, curve.steps, curve.returns) for curve in curves])
    count = len(curves)
    shares = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES) / count
    return steps, returns.mean(axis=0), np.percentile(shares @ returns, [2.5, 97.5], axis=0)


def draw(curves: list[Curve], path: Path) -> Path:
    """A panel for each env. Dashed lines are the median steps of growth."""
    panels: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for curve in curves:
        panels[curve.env][curve.label].append(curve)
    columns, rows = min(len(panels), PANELS_PER_ROW), -(-len(panels) // PANELS_PER_ROW)
    figure = Figure(figsize=(2 + 5 * columns, 3.6 * rows), layout="constrained")
    for number, (env, groups) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number, title=env, xlabel="steps", ylabel="return")
        for label, runs in groups.items():
            steps, mean, interval = mean_with_interval(runs)
            (line,) = axes.plot(steps, mean, label=label + f", {len(runs)} runs" * (len(runs) > 1))
            axes.fill_between(steps, *interval, color=line.get_color(), alpha=0.2, linewidth=0)
            for stage in range(max(len(run.grown_at) for run in runs)):
                step = np.median([run.grown_at[stage] if stage < len(run.grown_at) else np.inf for run in runs])
                if np.isfinite(step):
                    axes.axvline(float(step), color=line.get_color(), linestyle="--", linewidth=0.7, alpha=0.6)
        axes.legend()
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110, format=path.suffix[1:] or "png")
    return path


def plot_run(run: Path) -> Path:
    return draw(find_curves(run), run / PICTURE_FILE)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("sb3-incremental plot", description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[Path("logs")], help="searched for runs; logs by default"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("curves.png"))
    options = parser.parse_args(arguments)
    curves = [curve for folder in options.folders for curve in find_curves(folder)]
    if not curves:
        raise ValueError(f"No run with a finished episode was found in {', '.join(map(str, options.folders))}.")
    print(f"Plotted {len(curves)} runs in {draw(curves, options.output)}")
