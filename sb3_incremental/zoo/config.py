"""Finding and reading hyperparameter files in the RL Zoo's format."""

import importlib
import re
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rl_zoo3
import yaml

from sb3_incremental.names import unknown
from sb3_incremental.zoo.algorithms import ALGORITHMS, family_of
from sb3_incremental.zoo.atari import is_atari, read_recipe
from sb3_incremental.zoo.checks import check_env_kwargs, checked, known_keys
from sb3_incremental.zoo.keys import GROWTH_KEYS, STARTING_KEYS, Config, growth_steps
from sb3_incremental.zoo.registry import find_env
from sb3_incremental.zoo.trained import SavedAgent

PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = next(folder for folder in (PACKAGE / "zoo_configs", PACKAGE.parent / "zoo_configs") if folder.is_dir())
ZOO_CONFIGS = Path(rl_zoo3.__file__).parent / "hyperparams"


class _Loader(yaml.SafeLoader):
    """Reads ``1e-4`` as a number and ``None`` as null, which YAML 1.1 does not, and refuses a repeated key."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value}. Keep only one.")
                seen.add(key.value)
        return node


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^None$"), ["N"])


def read_yaml(path: str | Path) -> dict[str, Any]:
    try:
        content = yaml.load(Path(path).read_bytes(), _Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a mapping, such as env ids with their hyperparameters indented below.")
    return content


def _read_config(name: str) -> dict[str, Any]:
    is_python = name.lower().endswith(".py")
    if name.lower().endswith((".yml", ".yaml")) or (Path(name).is_file() and not is_python):
        return read_yaml(name)
    try:
        variables = runpy.run_path(name) if is_python else vars(importlib.import_module(name))
        return variables["hyperparams"]
    except (ModuleNotFoundError, KeyError, TypeError) as error:
        raise ValueError(
            f"{name} is no .yml file, nor a Python file or module with a hyperparams dict: {error}."
        ) from error


def shipped_files(algo: str) -> list[Path]:
    """Where an algorithm's hyperparameters are looked for: its own file, its family's, and the zoo's."""
    family = family_of(algo)
    candidates = [ZOO_CONFIGS / f"{family}.yml"]
    if algo in ALGORITHMS:
        candidates = [CONFIGS / f"{algo}.yml", CONFIGS / f"incremental_{family}.yml", *candidates]
    return [path for path in candidates if path.exists()]


def find_entry(files: Sequence[str | Path], names: list[str]) -> Config:
    """The entry under the first of ``names`` that any of the files has."""
    contents = [_read_config(str(path)) for path in files]
    for name in names:
        for path, content in zip(files, contents, strict=True):
            key = _key_for(name, content)
            if key is None:
                continue
            if not isinstance(content[key], dict):
                raise ValueError(f"The entry {key} in {path} must hold indented hyperparameters.")
            entry = dict(content[key])
            if name == "default" and Path(path).parent in (CONFIGS, ZOO_CONFIGS):
                # It is for any env, so the policy is chosen to suit the observations.
                entry.pop("policy", None)
            return entry
    raise unknown(f"entry of {files[0]}", names[0], map(str, contents[0]))


def _key_for(name: str, content: dict[str, Any]) -> str | None:
    if name in content:
        return name
    # Gymnasium's ids are case-sensitive, but a key that differs only in case can mean nothing else.
    return next((key for key in content if str(key).lower() == name.lower()), None)


def load_hyperparameters(
    algo: str,
    env_id: str,
    conf_file: str | None,
    overrides: Config,
    env_kwargs: dict[str, Any],
    trained: str | Path | SavedAgent | None = None,
) -> Config:
    """The checked config for an env.

    It comes from the user's YAML file, Python file or module. Without one, it is the ``trained`` agent's own, and
    without that, it comes from the shipped files.
    """
    find_env(env_id)
    names = [env_id, "atari", "default"] if is_atari(env_id) else [env_id, "default"]
    if conf_file:
        config = find_entry([conf_file], names)
    elif trained is not None:
        config = _inherited(algo, env_id, trained if isinstance(trained, SavedAgent) else SavedAgent(trained))
    else:
        config = find_entry(shipped_files(algo), names)
    config = checked(algo, config | overrides)
    if env_kwargs:
        config["env_kwargs"] = (config.get("env_kwargs") or {}) | env_kwargs
    check_env_kwargs(env_id, config.get("env_kwargs") or {})
    read_recipe(env_id, config, config.get("env_kwargs") or {})
    if "n_timesteps" not in config:
        raise ValueError("The hyperparameters lack n_timesteps. Add it, or pass -n.")
    return config


def _inherited(algo: str, env_id: str, trained: SavedAgent) -> Config:
    """The config of a trained agent's run, less what was true only of that run. The zip has its other settings."""
    config = {"n_timesteps": max(trained.num_timesteps, 1), "n_envs": trained.n_envs} | trained.config
    if trained.run is None and is_atari(env_id):
        # No zip says how its frames were prepared, and all that play Atari do it in the standard way.
        standard = find_entry(shipped_files(algo), ["atari"])
        config |= {key: standard[key] for key in ("env_wrapper", "frame_stack")}
    outdated = set(STARTING_KEYS)
    if trained.flags.get("env") != env_id:
        outdated.update(["env_kwargs", *GROWTH_KEYS])
    else:
        if config.get("expand_at"):
            config["expand_at"] = growth_steps(config, trained.flags.get("first_step", 0))
        if trained.flags.get("env_kwargs"):
            config["env_kwargs"] = trained.flags["env_kwargs"]
    return {key: value for key, value in config.items() if key in known_keys(algo) - outdated}
