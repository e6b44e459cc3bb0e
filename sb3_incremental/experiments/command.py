"""``sb3-incremental benchmark NAME``."""

import argparse
from pathlib import Path
from types import ModuleType

from sb3_incremental.experiments import (
    ablation,
    atari_command,
    deep_m_stage,
    drop_in,
    expanding_world,
    first_visit,
    m_stage,
    shipped_configs,
    steady,
    steady_images,
    transfer,
    tuned_tau,
)
from sb3_incremental.experiments.report import Report
from sb3_incremental.files import replacing
from sb3_incremental.names import unknown
from sb3_incremental.plotting.figures import save_figure
from sb3_incremental.zoo.flags import Parser, count, whole

#: Each module has SEEDS, add_arguments(parser), and measure(options), which returns a Report.
BENCHMARKS: dict[str, ModuleType] = {
    "atari": atari_command,
    "configs": shipped_configs,
    "drop-in": drop_in,
    "expanding-world": expanding_world,
    "expanding-world-ablation": ablation,
    "first-visit": first_visit,
    "m-stage": m_stage,
    "m-stage-deep": deep_m_stage,
    "steady": steady,
    "steady-images": steady_images,
    "tau": tuned_tau,
    "transfer": transfer,
}


def make_parser() -> argparse.ArgumentParser:
    parser = Parser("sb3-incremental benchmark")
    names = parser.add_subparsers(dest="name", metavar="NAME", required=True)
    for name, module in BENCHMARKS.items():
        own = names.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(own)
        _add_shared_arguments(own, name, module.SEEDS)
    return parser


def _add_shared_arguments(parser: argparse.ArgumentParser, name: str, seeds: range) -> None:
    parser.add_argument(
        "--seeds", nargs="+", type=whole, metavar="SEED", help=f"one run for each; by default from {seeds[0]} on"
    )
    parser.add_argument("--n-jobs", type=count, help="runs at a time; by default as many as the machine allows")
    parser.add_argument("--ray-address", help="run on this Ray cluster instead of this machine")
    parser.add_argument(
        "-f",
        "--log-folder",
        type=Path,
        default=Path("logs/benchmark") / name,
        help="finished runs found here are not repeated; %(default)s by default",
    )
    parser.add_argument("--redraw", action="store_true", help="train nothing, and show the runs that the folder has")


def parse_options(arguments: list[str]) -> argparse.Namespace:
    names_a_benchmark = bool(arguments) and not arguments[0].startswith("-")
    if names_a_benchmark and arguments[0] not in BENCHMARKS:
        raise unknown("benchmark", arguments[0], BENCHMARKS)
    options = make_parser().parse_args(arguments)
    options.seeds_are_given = options.seeds is not None
    options.seeds = options.seeds or list(BENCHMARKS[options.name].SEEDS)
    if min(options.seeds) < 0:
        raise ValueError(f"--seeds cannot be negative; got {min(options.seeds)}.")
    # A seed or a method that is named twice counts once.
    for name, values in vars(options).items():
        if isinstance(values, list):
            setattr(options, name, list(dict.fromkeys(values)))
    return options


def write_report(report: Report, folder: Path) -> None:
    with replacing(folder / "table.md") as draft:
        draft.write_text(report.tables, encoding="utf-8")
    for name, figure in report.figures.items():
        save_figure(figure, folder / f"{name}.png")


def main(arguments: list[str]) -> None:
    options = parse_options(arguments)
    report = BENCHMARKS[options.name].measure(options)
    write_report(report, options.log_folder)
    print(report.tables)
    print(f"Results, table and figures: {options.log_folder}")
