"""The flags that several commands share, and the types of their values."""

import argparse
import re
from typing import Any, NoReturn

import torch as th
import yaml

from sb3_incremental.zoo.algorithms import ALGORITHMS, STOCK_ALGORITHMS, algorithm_name
from sb3_incremental.zoo.expressions import evaluate_expression
from sb3_incremental.zoo.keys import EXPAND_KEYS, Config
from sb3_incremental.zoo.registry import find_env, import_packages

DEFAULT_ALGO = "dae_dqn"
DEFAULT_ENV = "ExpandingWorld-v0"
WORDS = {"true": True, "false": False, "none": None, "null": None}


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, without the list of all flags."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def whole(text: str) -> int:
    """A whole number, which may be written like ``2e5``."""
    try:
        number = float(text)
    except ValueError:
        number = float("nan")
    if not number.is_integer():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(number)


def count(text: str) -> int:
    """A whole number of at least 1."""
    if whole(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return whole(text)


def count_or_default(text: str) -> int:
    """In the zoo's flags, -1 asks for the default."""
    return -1 if whole(text) == -1 else count(text)


def device(text: str) -> str:
    """SB3 would train on the CPU, without a word, where the GPU that was asked for is missing."""
    name = text.lower()
    if name != "auto":
        try:
            th.empty(0, device=name)
        except RuntimeError, AssertionError, ImportError:
            raise argparse.ArgumentTypeError(f"this machine has no device {text!r}; use cpu or auto") from None
    return name


class StoreKeywords(argparse.Action):
    """Reads ``name:value`` pairs into a dict, to which a repeated flag adds.

    A value is Python, as in the zoo. A bare word or path is text, and needs no quotes of its own.
    """

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        keywords = dict(getattr(namespace, self.dest, None) or {})
        for pair in values:
            name, colon, text = pair.partition(":")
            if not (name and colon):
                raise argparse.ArgumentError(self, f"write {pair!r} as name:value, with no space after the colon")
            keywords[name] = _keyword_value(name, text)
        setattr(namespace, self.dest, keywords)


def _keyword_value(name: str, text: str) -> Any:
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    if text.isidentifier():
        return text
    try:
        return evaluate_expression(name, text)
    except ValueError:
        is_meant_as_python = re.match(r"""[\w.]*\(|[\[{'"]""", text)
        if is_meant_as_python:
            raise
        return text


def add_task_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--algo", help=f"{', '.join(ALGORITHMS)}; or a stock one: {', '.join(STOCK_ALGORITHMS)}")
    add("--env", help="a gymnasium id")
    add("--gym-packages", nargs="+", metavar="MODULE", help="modules that register envs")


def task_parser(command: str) -> argparse.ArgumentParser:
    parser = Parser(f"sb3-incremental {command}")
    add_task_flags(parser)
    parser.set_defaults(algo=DEFAULT_ALGO, env=DEFAULT_ENV, gym_packages=[])
    return parser


def check_task(task: argparse.Namespace) -> argparse.Namespace:
    """Import the env packages, and refuse a misspelt algorithm or env."""
    task.algo = algorithm_name(task.algo)
    import_packages(task.gym_packages)
    find_env(task.env)
    return task


def add_growth_flags(parser: argparse.ArgumentParser) -> None:
    """One flag for each argument of ``expand``. :func:`growth_overrides` turns them into keys of a config."""
    add = parser.add_argument_group("how the env has changed, where its names do not say").add_argument
    add("--renamed", nargs="+", action=_StorePairs, metavar="OLD=NEW", help="actions, features or Dict keys")
    add("--retired", nargs="+", action="extend", metavar="NAME", help="actions, features or Dict keys that are gone")
    add("--action-map", nargs="+", action=_StoreList, metavar="INDEX", help="the new index of each old action, or none")
    add(
        "--observation-map",
        nargs="+",
        action=_StoreList,
        metavar="INDEX",
        help="the same for features; for a Dict, such as '{lidar: [0, 2]}'",
    )
    add("--copy-actions", nargs="+", action=_StorePairs, metavar="NEW=OLD", help="new actions that start as copies")
    add("--net-arch", nargs="+", action=_StoreList, metavar="WIDTH", help="wider hidden layers, such as 256 256")
    add("--old-replay", type=str.lower, choices=["auto", "fade", "keep", "drop"], help="the part that old replay plays")


def growth_overrides(flags: Any) -> Config:
    """The keys of a config that the flags of :func:`add_growth_flags` have set."""
    values = {key: getattr(flags, key, None) for key in EXPAND_KEYS}
    return {key: value for key, value in values.items() if value is not None}


class _StorePairs(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        pairs = dict(getattr(namespace, self.dest, None) or {})
        for pair in values:
            # The colon is how the zoo's flags write a pair.
            sides: list[Any] = pair.split("=" if "=" in pair else ":")
            if len(sides) != 2 or not all(sides):
                raise argparse.ArgumentError(self, f"write {pair!r} as {self.metavar}")
            if self.dest == "copy_actions":
                sides = [int(side) if re.fullmatch(r"-?\d+", side) else side for side in sides]
            pairs[sides[0]] = sides[1]
        setattr(namespace, self.dest, pairs)


class _StoreList(argparse.Action):
    """Reads ``0 none 1``, or one list or mapping as YAML or Python would write it."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        text = " ".join(values)
        if not text.startswith(("[", "{")):
            text = f"[{', '.join(text.replace(',', ' ').split())}]"
        try:
            # Python lets a list follow its key's colon without a space, and YAML does not.
            parsed = yaml.safe_load(text.replace(":[", ": ["))
        except yaml.YAMLError:
            raise argparse.ArgumentError(self, f"cannot read {text!r} as a list of numbers") from None
        setattr(namespace, self.dest, self._numbers(parsed))

    def _numbers(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._numbers(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._numbers(item) for item in value]
        if str(value).lower() == "none":
            return None
        if type(value) is not int:
            raise argparse.ArgumentError(self, f"{value!r} is no whole number")
        return value
