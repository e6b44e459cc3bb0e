"""Flags that several benchmarks have."""

from argparse import ArgumentParser
from collections.abc import Iterable

from sb3_incremental.zoo.flags import count


def add_selection(parser: ArgumentParser, flag: str, choices: Iterable[str]) -> None:
    """A flag that picks some of the choices. Without it, all are taken."""
    names = list(dict.fromkeys(choices))
    parser.add_argument(
        flag, nargs="+", choices=names, default=names, metavar="NAME", help="by default all of: %(choices)s"
    )


def add_budget(parser: ArgumentParser, meaning: str, default: int | None = None) -> None:
    if default is not None:
        meaning += f"; {default:,} by default"
    parser.add_argument("--budget", type=count, default=default, help=meaning)
