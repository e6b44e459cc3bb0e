"""``sb3-incremental plot``: learning curves across seeds, with intervals and stage boundaries."""

from pathlib import Path

from sb3_incremental.comparison.kept_curves import comparison_curves
from sb3_incremental.experiments.benchmark_curves import benchmark_curves
from sb3_incremental.plotting.curves import Curve, draw
from sb3_incremental.zoo.flags import Parser
from sb3_incremental.zoo.run_curves import run_curves


def find_curves(*folders: Path) -> list[Curve]:
    """A folder that is given twice, or lies within another, counts once."""
    for folder in folders:
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder. Give the --log-folder of train, tune, compare or benchmark.")
    paths = list(dict.fromkeys(folder.resolve() for folder in folders))
    curves = []
    for path in paths:
        lies_within_another = any(parent in paths for parent in path.parents)
        if not lies_within_another:
            curves += run_curves(path)
            curves += benchmark_curves(path)
            curves += comparison_curves(path)
    return curves


def main(arguments: list[str]) -> None:
    parser = Parser("sb3-incremental plot", description="Draw learning curves across seeds.")
    parser.add_argument(
        "folders", nargs="*", type=Path, default=[Path("logs")], help="searched for runs; logs by default"
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("curves.png"), help="curves.png by default")
    options = parser.parse_args(arguments)
    curves = find_curves(*options.folders)
    if not curves:
        folders = ", ".join(map(str, options.folders))
        raise ValueError(f"No run with a finished episode was found in {folders}.")
    draw(curves, options.output)
    print(f"Plotted {len(curves)} runs in {options.output}")
