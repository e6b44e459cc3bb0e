"""The flags that all commands share."""

import argparse
import importlib

import gymnasium as gym

from sb3_incremental.names import unknown
from sb3_incremental.zoo.algorithms import ALGORITHMS, algorithm_name


def count(text: str) -> int:
    """A whole number of at least 1, which may be written like ``2e5``."""
    number = float(text)
    if not (number >= 1 and number.is_integer()):
        raise ValueError(text)
    return int(number)


def task_parser(command: str, epilog: str | None = None) -> argparse.ArgumentParser:
    """With an epilog, the zoo's own parser is expected to handle ``--help`` and the other flags."""
    parser = argparse.ArgumentParser(
        f"sb3-incremental {command}", epilog=epilog, add_help=not epilog, allow_abbrev=False
    )
    parser.add_argument("--algo", default="dae_dqn", help=", ".join(ALGORITHMS))
    parser.add_argument("--env", default="ExpandingWorld-v0", help="a gymnasium id")
    parser.add_argument("--gym-packages", nargs="+", default=[], metavar="MODULE", help="modules that register envs")
    return parser


def check_task(task: argparse.Namespace) -> argparse.Namespace:
    """Import the env packages, and refuse a misspelt algorithm or env."""
    task.algo = algorithm_name(task.algo)
    for package in task.gym_packages:
        try:
            importlib.import_module(package)
        except ModuleNotFoundError as error:
            raise ValueError(f"Cannot import {package!r}, which --gym-packages names: {error}.") from error
    if task.env not in gym.registry:
        raise unknown("env", task.env, gym.registry)
    return task
