"""Refusing a misspelt key or a senseless value of a config before any training starts.

Our agents check the range of their own arguments. This checks their types, and all keys that describe the run.
"""

import importlib
import inspect
import math
import re
import types
import typing
from collections.abc import Callable
from numbers import Real
from typing import Any

import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental.bounds import check_between, check_counts
from sb3_incremental.callbacks import ExpandOnSuccess
from sb3_incremental.names import unknown
from sb3_incremental.signatures import check_keywords, check_names, parameters_of, signature_of
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS
from sb3_incremental.zoo.arguments import NOISES, SCHEDULE_KEYS, policy_class
from sb3_incremental.zoo.expressions import value_of
from sb3_incremental.zoo.keys import EXPAND_KEYS, GROWTH_KEYS, NOISE_KEYS, SET_BY_FLAGS, ZOO_KEYS, Config, flag
from sb3_incremental.zoo.registry import env_creator

#: The ranges of the run's keys, and of the arguments for which SB3's own constructors accept any number.
SHARES = ("gamma", "tau", "gae_lambda", "exploration_initial_eps", "exploration_final_eps")
COUNTS = ("n_timesteps", "n_envs", "frame_stack", "buffer_size", "batch_size", "n_steps", "n_epochs")
AMOUNTS = ("learning_rate", "learning_starts", "max_grad_norm", "noise_std")
#: The types of the run's keys that take a single value.
RUN_TYPES = {"n_timesteps": int, "n_envs": int, "frame_stack": int | None, "noise_std": float, "old_replay": str}
IN_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def checked(algo: str, config: Config) -> Config:
    """The config, with counts such as ``1e5`` made whole."""
    agent = ALL_ALGORITHMS[algo]
    parameters = parameters_of(agent)
    _check_keys(algo, config)
    annotations = {name: parameter.annotation for name, parameter in parameters.items()} | RUN_TYPES
    config = {key: _checked_value(key, value, annotations.get(key)) for key, value in config.items()}
    _check_ranges(config)
    _check_policy(agent, config)
    _check_envs(config)
    _check_noise(config)
    _check_change(config)
    if "expand_at" in config:
        _check_expand_at(config["expand_at"] or [])
    if isinstance(config.get("expand_on_success"), dict):
        config["expand_on_success"] = _checked_test(config["expand_on_success"])
    elif not isinstance(config.get("expand_on_success"), bool | None):
        raise ValueError(
            f"expand_on_success must be true, or options such as {{eval_freq: 2000}}; "
            f"got {config['expand_on_success']!r}."
        )
    return config


def known_keys(algo: str) -> set[str]:
    agent = ALL_ALGORITHMS[algo]
    arguments = parameters_of(agent).keys() - set(SET_BY_FLAGS)
    keys = {*arguments, *ZOO_KEYS, *GROWTH_KEYS, *EXPAND_KEYS}
    if "action_noise" in arguments:
        keys.update(NOISE_KEYS)
    return keys


def check_env_kwargs(env_id: str, env_kwargs: dict[str, Any]) -> None:
    of_gymnasium = signature_of(gym.make).parameters
    check_keywords(f"option of {env_id}", env_kwargs.keys() - of_gymnasium.keys(), env_creator(env_id))


def _check_keys(algo: str, config: Config) -> None:
    for key in SET_BY_FLAGS:
        if key in config:
            raise ValueError(f"{key} is no hyperparameter. Give it as a flag: {flag(key)}.")
    check_names(f"hyperparameter of {algo}", config, known_keys(algo))


def _checked_value(key: str, value: Any, annotation: Any) -> Any:
    """Hold a value against its annotation, as far as that speaks of the types that YAML has."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    allowed = set(typing.get_args(annotation) if is_union else [annotation])
    wanted = [words for kind, words in IN_WORDS.items() if kind in allowed]
    if not wanted:
        return value
    if key in SCHEDULE_KEYS and isinstance(value, str):
        if not re.fullmatch(r"lin_(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value):
            raise ValueError(f"{key} must be a number without quotes, or a schedule such as lin_1e-3, not {value!r}.")
        return value
    if isinstance(value, Real) and not isinstance(value, bool):
        if float in allowed and not math.isnan(value):
            return value
        if int in allowed and float(value).is_integer():
            return int(value)  # type: ignore[call-overload]
    elif type(value) in allowed or _may_be_other_kind(value, allowed):
        return value
    hint = ", without quotes" if isinstance(value, str) else ""
    raise ValueError(f"{key} must be {' or '.join(wanted)}{hint}, not {value!r}.")


def _may_be_other_kind(value: Any, allowed: set[Any]) -> bool:
    """Whether the annotation names something else that the value may be, such as a list, a schedule or a choice."""
    others = allowed - {*IN_WORDS, types.NoneType}
    if isinstance(value, str):
        return any(value in typing.get_args(kind) for kind in others)
    return bool(others) and not isinstance(value, bool | None)


def _check_ranges(config: Config) -> None:
    numbers = {key: value for key, value in config.items() if isinstance(value, Real)}
    check_counts(**{key: numbers[key] for key in COUNTS if key in numbers})
    check_between(0, 1, **{key: numbers[key] for key in SHARES if key in numbers})
    check_between(0, math.inf, **{key: numbers[key] for key in AMOUNTS if key in numbers})


def _check_policy(agent: type[BaseAlgorithm], config: Config) -> None:
    policy = config.get("policy")
    if isinstance(policy, str) and "." in policy.strip("."):
        _imported("policy", policy)
    elif "policy" in config and not inspect.isclass(policy) and policy not in agent.policy_aliases:
        raise unknown("policy", policy, agent.policy_aliases)
    options = _mapping(config, "policy_kwargs")
    standard = list(agent.policy_aliases.values())
    # The agent's own policies take the same options. One of the user's may take any.
    if policy is None or policy_class(agent, policy) in standard:
        check_names("entry of policy_kwargs", options, [name for one in standard for name in parameters_of(one)])
    for name in ("activation_fn", "optimizer_class", "features_extractor_class"):
        if name in options and not callable(options[name]):
            raise ValueError(
                f"{name} must be a class, not {options[name]!r}. YAML cannot name one, so write policy_kwargs as "
                'Python in quotes, such as "dict(activation_fn=nn.ReLU)".'
            )
    for holder in (options, config):
        if holder.get("net_arch") is not None:
            _check_net_arch(holder["net_arch"])


def _check_net_arch(net_arch: Any) -> None:
    for widths in net_arch.values() if isinstance(net_arch, dict) else [net_arch]:
        if not (isinstance(widths, list | tuple) and all(type(width) is int and width >= 1 for width in widths)):
            raise ValueError(f"net_arch must list the width of each hidden layer, such as [64, 64]; got {net_arch!r}.")


def _check_envs(config: Config) -> None:
    _mapping(config, "env_kwargs")
    _mapping(config, "replay_buffer_kwargs")
    check_keywords("entry of monitor_kwargs", _mapping(config, "monitor_kwargs"), Monitor)
    if not isinstance(config.get("normalize"), bool):
        _checked_options("normalize", _mapping(config, "normalize"), VecNormalize)
    for key in ("env_wrapper", "vec_env_wrapper", "callback"):
        listed = config.get(key) or []
        for item in listed if isinstance(listed, list) else [listed]:
            _check_listed_class(key, item)


def _check_listed_class(key: str, item: Any) -> None:
    """An item is a class, its name, or a mapping from either to the class's options."""
    if not isinstance(item, dict):
        item = {item: {}}
    if len(item) != 1 or not all(isinstance(options, dict) for options in item.values()):
        raise ValueError(f"Each {key} must be a class, or a class with its options indented below it; got {item!r}.")
    ((name, options),) = item.items()
    if isinstance(name, str):
        check_keywords(f"option of {name}", options, _imported(key, name))


def _check_noise(config: Config) -> None:
    if config.get("noise_type") is not None:
        check_names("noise_type", [config["noise_type"]], NOISES)
    if (config.get("noise_type") is None) != (config.get("noise_std") is None):
        raise ValueError("Action noise needs both noise_type and noise_std.")


def _check_change(config: Config) -> None:
    """Only the form is checked here. Whether it fits the envs is for ``expand`` to say."""
    _mapping(config, "copy_actions")
    renamed = _mapping(config, "renamed")
    retired = config.get("retired") or []
    if not isinstance(retired, list | tuple):
        raise ValueError(f"retired must be a list of names, such as [cloud]; got {retired!r}.")
    for name in (*retired, *renamed, *renamed.values()):
        if not isinstance(name, str):
            raise ValueError(f"renamed and retired take names, not {name!r}. Put a name such as on or 10 in quotes.")
    for key in ("action_map", "observation_map"):
        if not isinstance(config.get(key), list | tuple | dict | None):
            raise ValueError(
                f"{key} must list the new index of each old one, such as [0, null, 1]; got {config[key]!r}."
            )


def _check_expand_at(steps: Any) -> None:
    if not (isinstance(steps, list | tuple) and all(map(_is_step_or_share, steps))):
        raise ValueError(
            f"expand_at must be a list of steps, or of shares of the run such as [0.25, 0.5]; got {steps!r}."
        )


def _is_step_or_share(number: Any) -> bool:
    if type(number) not in (int, float):
        return False
    return 0 <= number < 1 or (number >= 1 and float(number).is_integer())


def _checked_test(options: dict[str, Any]) -> dict[str, Any]:
    check_names("option of expand_on_success", options, parameters_of(ExpandOnSuccess).keys() - {"eval_env", "verbose"})
    return _checked_options("expand_on_success", options, ExpandOnSuccess)


def _checked_options(key: str, options: dict[str, Any], creator: Callable[..., Any]) -> dict[str, Any]:
    parameters = parameters_of(creator)
    check_names(f"option of {key}", options, parameters)
    return {name: _checked_value(name, value, parameters[name].annotation) for name, value in options.items()}


def _mapping(config: Config, key: str) -> dict[Any, Any]:
    value = value_of(config, key)
    if not isinstance(value, dict | None):
        raise ValueError(f"{key} must be a mapping, written as {{name: value}}; got {value!r}.")
    return value or {}


def _imported(key: str, path: str) -> Any:
    module_name, _, name = path.rpartition(".")
    try:
        module = importlib.import_module(module_name or name)
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import the {key} {path!r}: {error}. Write it as package.module.Class.") from error
    if not hasattr(module, name):
        raise unknown(key, name, dir(module))
    return getattr(module, name)
