"""Holding a config against a trained agent, so that the config never gives the agent's weights another meaning."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.growth.interface import Interface
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.signatures import parameters_of
from sb3_incremental.spaces import entries
from sb3_incremental.stock import memory
from sb3_incremental.zoo.arguments import agent_arguments
from sb3_incremental.zoo.envs import normalize_options
from sb3_incremental.zoo.keys import Config


def interface_of(model: BaseAlgorithm) -> Interface:
    """As much as the model knows of the env that it was trained in."""
    if isinstance(model, IncrementalAgent):
        return model.interface
    return memory.interface_of(model)


def normalization_of(model: BaseAlgorithm) -> Normalization | None:
    if isinstance(model, IncrementalAgent):
        return model.normalization
    return memory.normalization_of(model)


def agreed_config(config: Config, model: BaseAlgorithm, own_config: Config, grows: bool) -> Config:
    """The config, with what it leaves open about the network and its inputs taken from the model.

    :param own_config: The one with which the model was trained, or an empty one if that is not known.
    :param grows: Whether the model may get wider layers and a deeper stack of frames.
    """
    config = dict(config)
    arguments = agent_arguments(type(model), config)
    if "policy" in arguments:
        _check_policy(arguments["policy"], model)
    policy_kwargs = dict(arguments.get("policy_kwargs") or {})
    net_arch = policy_kwargs.pop("net_arch", None)
    _check_policy_kwargs(policy_kwargs, model)
    if has_other_layers(model, net_arch):
        if not grows:
            raise ValueError(
                f"The config has net_arch {net_arch}, but the trained agent has {model.policy.net_arch}. "
                "Add --expand to widen it, or leave net_arch out."
            )
        config["net_arch"] = net_arch
    normalize = _agreed_normalize(config, model)
    if normalize is not None:
        config["normalize"] = normalize
    if own_config.get("frame_stack"):
        config.setdefault("frame_stack", own_config["frame_stack"])
    if own_config:
        _check_frames(config.get("frame_stack") or 1, own_config.get("frame_stack") or 1, model, grows)
    return config


def has_other_layers(model: BaseAlgorithm, net_arch: Any) -> bool:
    if net_arch is None:
        return False
    own = getattr(model.policy, "net_arch", None) or model.policy_kwargs.get("net_arch", [])
    return _widths(net_arch) != _widths(own)


def _widths(net_arch: Any) -> list[int] | dict[str, list[int]]:
    """One list, unless the actor and the critic differ."""
    if not isinstance(net_arch, dict):
        return list(net_arch)
    by_network = {name: list(widths) for name, widths in net_arch.items()}
    lists = list(by_network.values())
    return lists[0] if len(lists) == 2 and lists[0] == lists[1] else by_network


def _check_policy(wanted: type[BasePolicy], model: BaseAlgorithm) -> None:
    own = model.policy_class
    # A class from a Python config is a new object each time that it is read, so names are compared.
    if repr(own) not in (repr(wanted), repr(COUNTERPARTS.get(wanted))):
        raise ValueError(
            f"The config asks for the policy {wanted.__name__}, but the trained agent has {own.__name__}. "
            "Leave policy out, or train a new agent."
        )


def _check_policy_kwargs(wanted: dict[str, Any], model: BaseAlgorithm) -> None:
    defaults = {name: parameter.default for name, parameter in parameters_of(model.policy_class).items()}
    own = defaults | model.policy_kwargs
    for name, value in wanted.items():
        if value != own.get(name) and repr(value) != repr(own.get(name)):
            raise ValueError(
                f"The config's policy_kwargs have {name}={value!r}, but the trained agent has {own.get(name)!r}. "
                f"Leave {name} out, or train a new agent."
            )


def _agreed_normalize(config: Config, model: BaseAlgorithm) -> dict[str, Any] | None:
    normalization = normalization_of(model)
    wanted = normalize_options(config)
    if normalization is None:
        if wanted is not None:
            raise ValueError(
                "The config has normalize, but the trained agent has learned from raw observations and rewards. "
                "Leave normalize out, or train a new agent."
            )
        return None
    if wanted is None and "normalize" in config:
        raise ValueError(
            "The config turns normalize off, but the trained agent has learned under it. "
            "Leave normalize out, or train a new agent."
        )
    wanted = wanted or {}
    own = normalization.settings | {"norm_obs": bool(normalization.observations)}
    for name in own.keys() & wanted.keys():
        if wanted[name] != own[name]:
            raise ValueError(
                f"The config's normalize has {name}={wanted[name]!r}, but the trained agent has learned with "
                f"{own[name]!r}. Leave {name} out, or train a new agent."
            )
    agreed: dict[str, Any] = own | wanted
    keys = agreed.get("norm_obs_keys") or list(normalization.observations)
    if keys and ("norm_obs_keys" in agreed or set(keys) != entries(model.observation_space).keys()):
        renamed = config.get("renamed") or {}
        retired = config.get("retired") or []
        agreed["norm_obs_keys"] = [renamed.get(key, key) for key in keys if key not in retired]
    return agreed


def _check_frames(wanted: int, own: int, model: BaseAlgorithm, grows: bool) -> None:
    difference = f"The config has frame_stack {wanted}, but the trained agent has {own}."
    if wanted < own:
        raise ValueError(f"{difference} A stack cannot shrink, so leave frame_stack out.")
    if wanted > own and not grows:
        raise ValueError(f"{difference} Add --expand to deepen it, or leave frame_stack out.")
    if wanted > own and interface_of(model).frame_stack is None:
        raise ValueError(f"{difference} Its zip does not say how frames lie, so first train it on without the change.")
