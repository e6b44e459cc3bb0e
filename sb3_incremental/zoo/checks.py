"""Refusing a misspelt key or value of a config before any training starts."""

import importlib
import inspect
import re
from collections.abc import Iterable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

from sb3_incremental.callbacks import ExpandOnSuccess
from sb3_incremental.exploration import make_exploration
from sb3_incremental.names import unknown
from sb3_incremental.zoo.algorithms import ALGORITHMS

GROWTH_KEYS = ("expand_at", "expand_on_success")
#: Keys that the zoo's experiment manager takes, and the agent never sees.
ZOO_KEYS = (
    *("n_timesteps", "n_envs", "normalize", "frame_stack", "callback"),
    *("env_kwargs", "env_wrapper", "vec_env_wrapper", "monitor_kwargs"),
)
SET_BY_FLAGS = ("env", "seed", "verbose", "device", "tensorboard_log", "_init_setup_model")


def checked(algo: str, hyperparams: dict[str, Any]) -> dict[str, Any]:
    """The hyperparameters, with counts such as ``1e5`` made whole."""
    agent: Any = ALGORITHMS[algo]
    defaults: dict[str, Any] = dict.fromkeys((*ZOO_KEYS, *GROWTH_KEYS)) | {
        "n_timesteps": 1,
        "n_envs": 1,
        "frame_stack": 1,
    }
    defaults |= {name: getattr(agent.strategy, name) for name in getattr(agent, "shortcuts", ())} | _arguments(agent)[0]
    _check_keys(f"hyperparameter of {algo}", hyperparams, defaults.keys() - set(SET_BY_FLAGS))
    if "policy" not in hyperparams:
        raise ValueError("The hyperparameters lack a policy. Add, for example, policy: MlpPolicy")
    policy = hyperparams["policy"]
    # The zoo imports a name with a dot in it.
    if not isinstance(policy, type) and "." not in str(policy).strip(".") and policy not in agent.policy_aliases:
        raise unknown("policy", policy, agent.policy_aliases)
    hyperparams = {key: _checked_value(key, value, defaults[key]) for key, value in hyperparams.items()}
    make_exploration(agent._exploration_options(dict(hyperparams)))
    _check_growth(hyperparams.get("expand_at") or [], hyperparams.get("expand_on_success"))
    if isinstance(hyperparams.get("policy_kwargs"), dict) and hyperparams["policy"] in agent.policy_aliases:
        _check_keywords(
            "entry of policy_kwargs", hyperparams["policy_kwargs"], agent.policy_aliases[hyperparams["policy"]]
        )
    for key in ("env_wrapper", "vec_env_wrapper", "callback"):
        listed = hyperparams.get(key) or []
        for item in listed if isinstance(listed, list) else [listed]:
            for name, options in (item if isinstance(item, dict) else {item: None}).items():
                if isinstance(name, str):
                    _check_keywords(f"option of {name}", options or {}, _imported(key, name))
    return hyperparams


def check_env_kwargs(env_id: str, env_kwargs: dict[str, Any]) -> None:
    creator = gym.spec(env_id).entry_point
    of_gymnasium = inspect.signature(gym.make).parameters
    own = [name for name in env_kwargs if name not in of_gymnasium]
    _check_keywords(f"option of {env_id}", own, load_env_creator(creator) if isinstance(creator, str) else creator)


def _arguments(creator: Any) -> tuple[dict[str, Any], bool]:
    """The defaults of a function's or a class's arguments, following ``**kwargs`` to parents, and whether it
    takes others too.
    """
    functions = (
        [vars(base)["__init__"] for base in creator.__mro__[:-1] if "__init__" in vars(base)]
        if inspect.isclass(creator)
        else [creator]
    )
    defaults: dict[str, Any] = {}
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        defaults = {
            one.name: one.default for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
        } | defaults
        defaults.pop("self", None)
        if not any(one.kind is one.VAR_KEYWORD for one in parameters):
            return defaults, False
    return defaults, True


def _check_keywords(kind: str, given: Iterable[str], creator: Any) -> None:
    known, takes_others = _arguments(creator)
    # A foreign class may use up its **kwargs itself, so only its own signature can be trusted.
    is_open = any(one.kind is one.VAR_KEYWORD for one in inspect.signature(creator).parameters.values())
    if not takes_others and (not is_open or creator.__module__.startswith("sb3_incremental")):
        _check_keys(kind, given, known)


def _check_keys(kind: str, given: Iterable[str], known: Iterable[str]) -> None:
    for key in given:
        if key not in known:
            raise unknown(kind, key, known)


def _imported(key: str, path: str) -> Any:
    module_name, _, name = path.rpartition(".")
    try:
        module = importlib.import_module(module_name or name)
    except ModuleNotFoundError as error:
        raise ValueError(f"Cannot import the {key} {path!r}: {error}. Write it as package.module.Class.") from error
    if not hasattr(module, name):
        raise unknown(key, name, dir(module))
    return getattr(module, name)


def _check_growth(steps: Any, on_success: Any) -> None:
    if not (isinstance(steps, list) and all(isinstance(step, int | float) for step in steps)):
        raise ValueError(
            f"expand_at must be a list of steps, or of shares of the run such as [0.25, 0.5]; got {steps!r}."
        )
    if isinstance(on_success, dict):
        _check_keys(
            "option of expand_on_success", on_success, _arguments(ExpandOnSuccess)[0].keys() - {"eval_env", "verbose"}
        )
    elif not isinstance(on_success, bool | None):
        raise ValueError(f"expand_on_success must be true, or options such as {{eval_freq: 2000}}; got {on_success!r}.")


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
            raise ValueError(f"{key} must be a number, without quotes, not {value!r}.")
    is_count = type(default) is int or key in ("episode_length", "anneal_episodes")
    return int(value) if is_count and isinstance(value, float) and value.is_integer() else value
