"""Turning a config into the arguments of an agent's constructor."""

from typing import Any

import numpy as np
from gymnasium import spaces
from rl_zoo3.utils import SimpleLinearSchedule, get_class_by_name
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.agents.steady import pace_with
from sb3_incremental.signatures import parameters_of
from sb3_incremental.zoo.expressions import value_of
from sb3_incremental.zoo.keys import EXPAND_KEYS, GROWTH_KEYS, NOISE_KEYS, SET_BY_FLAGS, ZOO_KEYS, Config

#: These may be written as ``lin_0.001``, which falls in a straight line from that value to zero.
SCHEDULE_KEYS = ("learning_rate", "clip_range", "clip_range_vf", "delta_std")
NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
#: SB3's convolutions need an image of at least this many pixels a side.
SMALLEST_IMAGE = 36


def agent_arguments(agent: type[BaseAlgorithm], config: Config) -> dict[str, Any]:
    """The keys of a config that are meant for the agent, with text turned into objects as the zoo does."""
    others = (*ZOO_KEYS, *NOISE_KEYS, *GROWTH_KEYS, *EXPAND_KEYS)
    arguments = {key: value_of(config, key) for key in config if key not in others}
    for key, value in arguments.items():
        if isinstance(value, dict):
            # SB3 adds entries to the dicts that it is given.
            arguments[key] = dict(value)
    for key in SCHEDULE_KEYS:
        if isinstance(arguments.get(key), str):
            arguments[key] = SimpleLinearSchedule(arguments[key].removeprefix("lin_"))
    if isinstance(arguments.get("train_freq"), list):
        arguments["train_freq"] = tuple(arguments["train_freq"])
    if "policy" in arguments:
        arguments["policy"] = policy_class(agent, arguments["policy"])
    if "net_arch" in config:
        arguments["policy_kwargs"] = (arguments.get("policy_kwargs") or {}) | {"net_arch": config["net_arch"]}
    if "old_replay" in config and "old_replay" in parameters_of(agent):
        arguments["old_replay"] = config["old_replay"]
    return arguments


def policy_class(agent: type[BaseAlgorithm], policy: str | type[BasePolicy]) -> type[BasePolicy]:
    """A policy may be given as a class, as one of the agent's names, or as ``package.module.Class``."""
    if not isinstance(policy, str):
        return policy
    return agent.policy_aliases.get(policy) or get_class_by_name(policy)


def suitable_policy(agent: type[BaseAlgorithm], observation_space: spaces.Space) -> str:
    """The name of the agent's policy for these observations, which have any image with its channels first."""
    if isinstance(observation_space, spaces.Dict):
        kind = "MultiInput"
    elif is_image_space(observation_space) and min(observation_space.shape[1:]) >= SMALLEST_IMAGE:  # type: ignore[index]
        kind = "Cnn"
    else:
        kind = "Mlp"
    for name in agent.policy_aliases:
        if name.startswith(kind):
            return name
    raise ValueError(f"{agent.__name__} has no {kind}Policy for {observation_space}. Name a policy in the config.")


def action_noise(config: Config, action_space: spaces.Space) -> ActionNoise:
    if not isinstance(action_space, spaces.Box):
        raise ValueError(f"noise_type needs Box actions, but the env has {action_space}.")
    noise = NOISES[config["noise_type"]]
    return noise(mean=np.zeros(action_space.shape), sigma=np.full(action_space.shape, config["noise_std"]))


def arguments_of(model: BaseAlgorithm, n_envs: int) -> dict[str, Any]:
    """The arguments that make a new agent with the settings of this one, for an env that may have other spaces."""
    names = parameters_of(type(model)).keys() - {*SET_BY_FLAGS, "action_noise", "first_stage"}
    arguments = {name: getattr(model, name) for name in names if hasattr(model, name)}
    arguments["policy"] = model.policy_class
    if isinstance(model, IncrementalAgent):
        arguments["exploration"] = model.exploration.options()
        arguments["train_freq"], arguments["gradient_steps"] = pace_with(model, n_envs)
    # SB3 fills these in from the spaces, where the user gave none.
    if arguments.get("target_entropy") == -np.prod(model.action_space.shape or ()):
        del arguments["target_entropy"]
    for kind in ("replay", "rollout"):
        buffer = arguments.get(f"{kind}_buffer_class")
        if buffer is not None and buffer.__module__.endswith(".buffers"):
            del arguments[f"{kind}_buffer_class"], arguments[f"{kind}_buffer_kwargs"]
    return arguments
