"""``sb3-incremental benchmark NAME``."""

import argparse
from pathlib import Path
from typing import Any

from sb3_incremental.experiments import (
    ablation,
    atari_command,
    deep_m_stage,
    expanding_world,
    first_visit,
    m_stage,
    transfer,
)
from sb3_incremental.files import replacing
from sb3_incremental.names import unknown
from sb3_incremental.zoo.flags import count

# Each module has SEEDS, add_arguments(parser), and measure(options), which returns a Report.
BENCHMARKS: dict[str, Any] = {
    "atari": atari_command,
    "expanding-world": expanding_world,
    "expanding-world-ablation": ablation,
    "first-visit": first_visit,
    "m-stage": m_stage,
    "m-stage-deep": deep_m_stage,
    "transfer": transfer,
}


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("sb3-incremental benchmark")
    names = parser.add_subparsers(metavar="NAME", required=True)
    for name, module in BENCHMARKS.items():
        own = names.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        own.set_defaults(measure=module.measure)
        module.add_arguments(own)
        add = own.add_argument
        add("--seeds", nargs="+", type=int, default=list(module.SEEDS), metavar="SEED", help="one run for each")
        add("--n-jobs", type=count, help="runs at a time; by default as many as the machine allows")
        add(
            "-f",
            "--log-folder",
            type=Path,
            default=Path("logs/benchmark") / name,
            help="finished runs found here are not repeated",
        )
        add("--ray-address", help="run on this Ray cluster instead of this machine")
    return parser


def main(arguments: list[str]) -> None:
    if arguments and not arguments[0].startswith("-") and arguments[0] not in BENCHMARKS:
        raise unknown("benchmark", arguments[0], BENCHMARKS)
    options = make_parser().parse_args(arguments)
    if min(options.seeds) < 0:
        raise ValueError(f"--seeds cannot be negative; got {min(options.seeds)}.")
    for name, values in vars(options).items():
        if isinstance(values, list):
            setattr(options, name, list(dict.fromkeys(values)))
    report = options.measure(options)
    with replacing(options.log_folder / "table.md") as draft:
        draft.write_text(report.tables, encoding="utf-8")
    for name, figure in report.figures.items():
        with replacing(options.log_folder / f"{name}.png") as draft:
            figure.savefig(draft, dpi=90)
    print(report.tables)
    print(f"Results, table and figures: {options.log_folder}")
