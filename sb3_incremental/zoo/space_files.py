"""A search space from YAML, which maps each hyperparameter to a list of choices or to a range."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from optuna.trial import BaseTrial
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental.callbacks import ExpandOnSuccess
from sb3_incremental.signatures import check_names, parameters_of
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS
from sb3_incremental.zoo.built_in_spaces import shortcuts_of, strategy_of
from sb3_incremental.zoo.checks import RUN_TYPES
from sb3_incremental.zoo.config import read_yaml
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.registry import env_creator

RANGE_KEYS = ("low", "high", "log", "step")


class FileSpace:
    """A range gives whole numbers if its hyperparameter is a count, however its bounds are written."""

    def __init__(self, path: Path, algo: str, env_id: str | None) -> None:
        self._path = path
        self._algo = algo
        self._env_id = env_id
        self.entries = {str(name): values for name, values in read_yaml(path).items()}
        if not self.entries:
            raise ValueError(f"{path} names no hyperparameter. Add one, such as gamma: [0.9, 0.99]")
        for name, values in self.entries.items():
            if isinstance(values, dict):
                self._check_range(name, values)
            elif not isinstance(values, list) or not values:
                raise self._mistake(name, "must be a list of choices, or have low and high")

    def __call__(self, trial: BaseTrial, config: Config) -> Config:
        changes = {}
        for name, values in self.entries.items():
            if isinstance(values, list):
                choices = _by_label(values)
                changes[name] = choices[trial.suggest_categorical(name, list(choices))]
            else:
                changes[name] = self._draw(trial, name, values, config)
        return changes

    def every_choice(self) -> list[dict[str, Any]]:
        """As few sets of a trial's parameters as have each choice among them. They leave the ranges open."""
        lists = {name: list(_by_label(values)) for name, values in self.entries.items() if isinstance(values, list)}
        n_sets = max((len(labels) for labels in lists.values()), default=1)
        return [{name: labels[index % len(labels)] for name, labels in lists.items()} for index in range(n_sets)]

    def _mistake(self, name: str, complaint: str) -> ValueError:
        return ValueError(f"In {self._path}, {name} {complaint}.")

    def _check_range(self, name: str, bounds: dict[str, Any]) -> None:
        check_names(f"key of {name}'s range in {self._path}", bounds, RANGE_KEYS)
        if "low" not in bounds or "high" not in bounds:
            raise self._mistake(name, "needs both low and high")
        for key, number in _numbers(bounds).items():
            if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
                raise self._mistake(name, f"needs a number without quotes as its {key}, not {number!r}")
        if bounds["low"] > bounds["high"]:
            raise self._mistake(name, "has a low that is above its high")
        if bounds.get("step", 1) <= 0:
            raise self._mistake(name, "needs a step above 0")
        if not isinstance(bounds.get("log", False), bool):
            raise self._mistake(name, f"needs true or false as its log, not {bounds['log']!r}")
        if bounds.get("log") and (bounds["low"] <= 0 or "step" in bounds):
            raise self._mistake(name, "has log, so it needs a low above 0 and no step")

    def _draw(self, trial: BaseTrial, name: str, bounds: dict[str, Any], config: Config) -> float:
        numbers = _numbers(bounds)
        log = bounds.get("log", False)
        if not self._is_count(name, numbers, config):
            return trial.suggest_float(name, numbers["low"], numbers["high"], step=numbers.get("step"), log=log)
        if not _are_whole(numbers):
            raise self._mistake(name, "is a count, so its low, high and step must be whole")
        low = int(numbers["low"])
        high = int(numbers["high"])
        return trial.suggest_int(name, low, high, step=int(numbers.get("step", 1)), log=log)

    def _is_count(self, name: str, numbers: dict[str, float], config: Config) -> bool:
        """By the annotation of its argument, or else by its default. Only without both do the bounds decide."""
        annotation, default = self._declaration(name, config)
        # As text, because an annotation may be a string, and may have its types in a union or an Optional.
        types = re.findall(r"\w+", str(annotation))
        if "float" in types or isinstance(default, float):
            return False
        if "int" in types:
            return True
        if isinstance(default, int):
            return _are_whole(numbers)
        return all(isinstance(number, int) for number in numbers.values())

    def _declaration(self, name: str, config: Config) -> tuple[object, object]:
        """The annotation and the default of the argument behind a name, as far as they are known."""
        if name in RUN_TYPES:
            return RUN_TYPES[name], None
        parent, _, argument = name.rpartition(".")
        if name in shortcuts_of(self._algo):
            parent = "exploration"
        for creator in self._creators(parent, config):
            if parameter := parameters_of(creator).get(argument):
                return parameter.annotation, parameter.default
        return None, None

    def _creators(self, parent: str, config: Config) -> list[Callable[..., Any]]:
        """What takes the entries of this key as its arguments. The agent takes those of the config itself."""
        agent = ALL_ALGORITHMS[self._algo]
        if parent == "":
            return [agent]
        if parent == "exploration":
            names = self.entries.get("exploration.name") or [strategy_of(self._algo, config).name]
            return [type(strategy_of(self._algo, {"exploration": name})) for name in names]
        if parent == "policy_kwargs":
            return list(agent.policy_aliases.values())
        if parent == "env_kwargs" and self._env_id is not None:
            return [env_creator(self._env_id), gym.make]
        if parent == "expand_on_success":
            return [ExpandOnSuccess]
        if parent == "normalize":
            return [VecNormalize]
        return []


def _numbers(bounds: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in bounds.items() if key != "log"}


def _are_whole(numbers: dict[str, float]) -> bool:
    return all(float(number).is_integer() for number in numbers.values())


def _by_label(choices: list[Any]) -> dict[Any, Any]:
    """Optuna stores only scalars, so a choice such as [64, 64] goes by its text."""
    return {str(choice) if isinstance(choice, list | dict) else choice: choice for choice in choices}
