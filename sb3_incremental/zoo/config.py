"""Finding and reading hyperparameter files in the RL Zoo's format."""

import importlib
import re
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rl_zoo3
import yaml
from rl_zoo3.exp_manager import ExperimentManager

from sb3_incremental.names import unknown
from sb3_incremental.zoo.algorithms import family_of
from sb3_incremental.zoo.atari import without_second_wrapper
from sb3_incremental.zoo.checks import check_env_kwargs, checked

PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = next(folder for folder in (PACKAGE / "zoo_configs", PACKAGE.parent / "zoo_configs") if folder.is_dir())


class _Loader(yaml.SafeLoader):
    """Reads ``1e-4`` as a number, which YAML 1.1 does not."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_yaml(path: str | Path) -> dict[str, Any]:
    try:
        content = yaml.load(Path(path).read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a mapping, such as env ids with their hyperparameters indented below.")
    return content


def _read_config(name: str) -> dict[str, Any]:
    if name.lower().endswith((".yml", ".yaml")):
        return read_yaml(name)
    try:
        return (runpy.run_path(name) if name.endswith(".py") else vars(importlib.import_module(name)))["hyperparams"]
    except (ModuleNotFoundError, KeyError) as error:
        raise ValueError(
            f"{name} is no .yml file, nor a Python file or module with a hyperparams dict: {error}."
        ) from error


def shipped_files(algo: str) -> list[Path]:
    """Where an algorithm's hyperparameters are looked for: its own file, its family's, and the zoo's for its
    SB3 parent.
    """
    family = family_of(algo)
    zoo = Path(rl_zoo3.__file__).parent / "hyperparams"
    candidates = CONFIGS / f"{algo}.yml", CONFIGS / f"incremental_{family}.yml", zoo / f"{family}.yml"
    return [path for path in candidates if path.exists()]


def find_entry(files: Sequence[str | Path], names: list[str]) -> dict[str, Any]:
    """The entry under the first of ``names`` that any of the files has."""
    contents = [_read_config(str(path)) for path in files]
    for name in names:
        for path, content in zip(files, contents, strict=True):
            # Gymnasium's ids are case-sensitive, but a file that differs only in case can mean nothing else.
            for key in sorted((key for key in content if str(key).lower() == name.lower()), key=name.__ne__):
                if not isinstance(content[key], dict):
                    raise ValueError(f"The entry {key} in {path} must hold indented hyperparameters.")
                return dict(content[key])
    raise unknown(f"entry of {files[0]}", names[0], map(str, contents[0]))


def load_hyperparameters(
    algo: str, env_id: str, conf_file: str | None, overrides: dict[str, Any], env_kwargs: dict[str, Any]
) -> dict[str, Any]:
    """The checked entry for an env, from the user's YAML file, Python file or module, or else from the
    shipped files.
    """
    names = [env_id, *["atari"] * ExperimentManager.is_atari(env_id), "default"]
    hyperparams = find_entry([conf_file] if conf_file else shipped_files(algo), names) | overrides
    if env_kwargs:
        hyperparams["env_kwargs"] = (hyperparams.get("env_kwargs") or {}) | env_kwargs
    hyperparams = checked(algo, without_second_wrapper(env_id, hyperparams))
    check_env_kwargs(env_id, hyperparams.get("env_kwargs") or {})
    if "n_timesteps" not in hyperparams:
        raise ValueError("The hyperparameters lack n_timesteps. Add it, or pass -n.")
    return hyperparams


def as_arguments(hyperparams: dict[str, Any]) -> dict[str, Any]:
    """With schedules and ``policy_kwargs`` turned from text into objects, as the zoo does before it builds an agent."""
    arguments = ExperimentManager._preprocess_schedules(dict(hyperparams))
    if isinstance(arguments.get("policy_kwargs"), str):
        arguments["policy_kwargs"] = eval(arguments["policy_kwargs"], vars(rl_zoo3.exp_manager))
    return arguments
