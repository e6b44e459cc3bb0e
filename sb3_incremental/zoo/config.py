"""Finding, reading and checking hyperparameter files in the RL Zoo's format."""

import inspect
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from sb3_incremental.names import unknown
from sb3_incremental.zoo.algorithms import ALGORITHMS, family_of

PACKAGE = Path(__file__).parents[1]
# A wheel carries the configs inside the package; a checkout has them beside it.
CONFIGS = next(folder for folder in (PACKAGE / "zoo_configs", PACKAGE.parent / "zoo_configs") if folder.is_dir())

GROWTH_KEYS = ("expand_at", "expand_on_success")
#: Keys that the zoo's experiment manager takes, and the agent never sees.
ZOO_KEYS = (
    *("n_timesteps", "n_envs", "normalize", "frame_stack", "callback"),
    *("env_kwargs", "env_wrapper", "vec_env_wrapper", "monitor_kwargs"),
)
SET_BY_FLAGS = ("self", "env", "seed", "verbose", "device", "tensorboard_log", "args", "kwargs", "_init_setup_model")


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
        raise ValueError(f"{path} must map env ids to their hyperparameters.")
    return content


def shipped_files(algo: str) -> list[Path]:
    """Where an algorithm's hyperparameters are looked for: its own file, its family's, and the zoo's for its
    SB3 parent.
    """
    family = family_of(algo)
    zoo = Path(find_spec("rl_zoo3").origin).parent / "hyperparams"  # type: ignore[union-attr,arg-type]
    candidates = CONFIGS / f"{algo}.yml", CONFIGS / f"incremental_{family}.yml", zoo / f"{family}.yml"
    return [path for path in candidates if path.exists()]


def find_entry(files: list[Path], names: list[str]) -> dict[str, Any]:
    """The entry under the first of ``names`` that any of the files has."""
    contents = [read_yaml(path) for path in files]
    for name in names:
        for path, content in zip(files, contents, strict=True):
            # Gymnasium's ids are case-sensitive, but a file that differs only in case can mean nothing else.
            for key in sorted((key for key in content if str(key).lower() == name.lower()), key=name.__ne__):
                if not isinstance(content[key], dict):
                    raise ValueError(f"The entry {key} in {path} must hold indented hyperparameters.")
                return dict(content[key])
    raise unknown(f"entry of {files[0]}", names[0], map(str, contents[0]))


def checked(algo: str, hyperparams: dict[str, Any]) -> dict[str, Any]:
    """The hyperparameters with counts such as ``1e5`` made whole.

    Unknown keys and values of the wrong kind are refused.
    """
    agent = ALGORITHMS[algo]
    defaults: dict[str, Any] = dict.fromkeys((*ZOO_KEYS, *GROWTH_KEYS, *getattr(agent, "shortcuts", ())))
    for base in reversed(agent.__mro__):
        if base.__module__.startswith("sb3_incremental") or base.__name__ in ("DQN", "QRDQN"):
            defaults |= {name: one.default for name, one in inspect.signature(base.__init__).parameters.items()}  # type: ignore[misc]
    defaults |= {"n_timesteps": 1, "n_envs": 1, "frame_stack": 1}
    known = [name for name in defaults if name not in SET_BY_FLAGS]
    for key in hyperparams:
        if key not in known:
            raise unknown(f"hyperparameter of {algo}", key, known)
    if "policy" not in hyperparams:
        raise ValueError("The hyperparameters lack a policy. Add, for example, policy: MlpPolicy")
    return {key: _checked_value(key, value, defaults[key]) for key, value in hyperparams.items()}


def _checked_value(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise ValueError(f"{key} must be true or false, not {value!r}.")
    elif isinstance(default, int | float):
        is_other_form = (
            (key == "train_freq" and isinstance(value, list | tuple))
            or (key == "learning_rate" and re.fullmatch(r"lin_[\d.e-]+", str(value)))
            or (key == "max_grad_norm" and value is None)
        )
        if not (is_other_form or isinstance(value, int | float)):
            raise ValueError(f"{key} must be a number, such as {default}, not {value!r}.")
    is_count = type(default) is int or key in ("m_stages", "episode_length", "anneal_episodes")
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value
