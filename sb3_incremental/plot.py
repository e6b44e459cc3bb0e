"""``sb3-incremental plot``: learning curves across seeds, with intervals and stage boundaries."""

import argparse
from pathlib import Path

from sb3_incremental.experiments.benchmark_curves import benchmark_curves
from sb3_incremental.zoo.curves import Curve, draw
from sb3_incremental.zoo.run_curves import run_curves


def find_curves(folder: Path) -> list[Curve]:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder. Give the --log-folder of train, tune or benchmark.")
    return run_curves(folder) + benchmark_curves(folder)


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
