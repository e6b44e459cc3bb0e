"""What ``tune`` varies. A space takes a trial and the config, and returns the hyperparameters to change."""

from collections.abc import Callable, Collection
from pathlib import Path

from optuna.trial import BaseTrial

from sb3_incremental.exploration.base import as_options
from sb3_incremental.names import unknown
from sb3_incremental.zoo.built_in_spaces import BUILT_IN_SPACES, BuiltInSpace
from sb3_incremental.zoo.expressions import PYTHON_KEYS, value_of
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.space_files import FileSpace

Space = Callable[[BaseTrial, Config], Config]


def find_space(space: str | Path | Space, algo: str, env_id: str | None = None, fixed: Collection[str] = ()) -> Space:
    """The space behind a built-in name, a YAML file or a function.

    :param env_id: Tells whether an entry of ``env_kwargs`` is a whole number.
    :param fixed: Dotted names that a built-in space leaves alone.
    """
    if callable(space):
        return space
    if space in BUILT_IN_SPACES:
        return BuiltInSpace(str(space), algo, fixed)
    if Path(space).is_file() or Path(space).suffix.lower() in (".yml", ".yaml"):
        return FileSpace(Path(space), algo, env_id)
    raise unknown("search space (or YAML file)", space, BUILT_IN_SPACES)


def with_changes(config: Config, changes: Config) -> Config:
    """A dotted name, such as ``policy_kwargs.net_arch``, changes one entry of a dict and keeps the others."""
    config = dict(config)
    for name, value in changes.items():
        key, _, inner = name.partition(".")
        old = config.get(key)
        if not inner:
            config[key] = value
        elif key in PYTHON_KEYS and isinstance(old, str):
            config[key] = _changed_expression(old, inner, value)
        else:
            config[key] = with_changes(_entries(key, old), {inner: value})
    return config


def by_dotted_name(config: Config) -> Config:
    """The config's values, with each dict among them replaced by its entries."""
    flat = {}
    for key in config:
        value = value_of(config, key)
        if key == "exploration":
            value = as_options(value)
        if isinstance(value, dict):
            flat.update({f"{key}.{name}": entry for name, entry in by_dotted_name(value).items()})
        else:
            flat[str(key)] = value
    return flat


def _entries(key: str, value: object) -> Config:
    if key == "exploration":
        return as_options(value)  # type: ignore[arg-type]
    if isinstance(value, dict):
        return value
    # True stands for the default options, as in "normalize: true".
    if isinstance(value, bool | None):
        return {}
    raise ValueError(f"{key} is {value!r}, which has no entries for a dotted name to change.")


def _changed_expression(text: str, name: str, value: object) -> str:
    """The zoo's format allows a dict as Python text, which may name classes that YAML cannot hold."""
    key, _, inner = name.partition(".")
    new = _changed_expression(f"({text}).get({key!r}, {{}})", inner, value) if inner else repr(value)
    return f"({text}) | {{{key!r}: {new}}}"
