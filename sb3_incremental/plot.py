"""``sb3-incremental plot``: learning curves across seeds, with intervals and stage boundaries."""

import argparse
from pathlib import Path

from sb3_incremental.experiments.benchmark_curves import benchmark_curves
from sb3_incremental.plotting.curves import Curve, draw
from sb3_incremental.zoo.run_curves import run_curves


def find_curves(*folders: Path) -> list[Curve]:
    """A folder that is given twice, or lies within another, counts once."""
    for folder in folders:
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder. Give the --log-folder of train, tune or benchmark.")
    paths = dict.fromkeys(folder.resolve() for folder in folders)
    outermost = [path for path in paths if paths.keys().isdisjoint(path.parents)]
    return [curve for path in outermost for curve in run_curves(path) + benchmark_curves(path)]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("sb3-incremental plot", description=__doc__)
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[Path("logs")], help="searched for runs; logs by default"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("curves.png"))
    options = parser.parse_args(arguments)
    curves = find_curves(*options.folders)
    if not curves:
        raise ValueError(f"No run with a finished episode was found in {', '.join(map(str, options.folders))}.")
    print(f"Plotted {len(curves)} runs in {draw(curves, options.output)}")
