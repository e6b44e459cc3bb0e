"""Holding a config against a trained agent, so that the config never gives the agent's weights another meaning."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.envs.stages import count_stacked_frames
from sb3_incremental.zoo.arguments import agent_arguments
from sb3_incremental.zoo.envs import normalize_options
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.signatures import parameters_of

#: The options of ``VecNormalize`` that decide what a network is shown, or what its values stand for.
NORMALIZE_OPTIONS = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "epsilon", "norm_obs_keys")


def agreed_config(config: Config, model: BaseAlgorithm, own_config: Config, grows: bool) -> Config:
    """The config, with what it leaves open about the network and its inputs taken from the model.

    :param own_config: The one with which the model was trained, if that is known.
    :param grows: Whether the model may get wider layers and a deeper stack of frames.
    """
    config = dict(config)
    arguments = agent_arguments(type(model), config)
    if "policy" in arguments:
        _check_policy(arguments["policy"], model)
    options = dict(arguments.get("policy_kwargs") or {})
    net_arch = options.pop("net_arch", None)
    _check_policy_kwargs(options, model)
    if net_arch is not None and _by_network(net_arch) != _by_network(model.policy.net_arch):
        if not grows:
            raise ValueError(
                f"The config has net_arch {net_arch}, but the trained agent has {model.policy.net_arch}. "
                "Add --expand to widen it, or leave net_arch out."
            )
        config["net_arch"] = net_arch
    normalize = _agreed_normalize(config, model)
    if normalize is not None:
        config["normalize"] = normalize
    frames = own_config.get("frame_stack")
    if "frame_stack" not in config and frames:
        config["frame_stack"] = frames
    if own_config:
        _check_frames(config.get("frame_stack") or 1, frames or 1, grows and knows_its_frames(model))
    return config


def is_wider(config: Config, model: BaseAlgorithm) -> bool:
    return "net_arch" in config and _by_network(config["net_arch"]) != _by_network(model.policy.net_arch)


def knows_its_frames(model: BaseAlgorithm) -> bool:
    if model.env is not None:
        return count_stacked_frames(model.env) > 1 or isinstance(model, IncrementalAgent)
    return getattr(model, "_frame_stack", None) is not None


def _by_network(net_arch: Any) -> Any:
    """One list of widths, if the actor and the critic have the same."""
    if not isinstance(net_arch, dict):
        return list(net_arch)
    widths = {name: list(layers) for name, layers in net_arch.items()}
    first, *others = widths.values()
    return first if others == [first] else widths


def _check_policy(wanted: type[BasePolicy], model: BaseAlgorithm) -> None:
    # Our policies derive from SB3's, which a config may name in their place.
    own = model.policy_class
    is_counterpart = issubclass(own, wanted) and own.__name__.endswith(wanted.__name__)
    if own is not wanted and not is_counterpart:
        raise ValueError(
            f"The config asks for the policy {wanted.__name__}, but the trained agent has {own.__name__}. "
            "Leave policy out, or train a new agent."
        )


def _check_policy_kwargs(wanted: dict[str, Any], model: BaseAlgorithm) -> None:
    defaults = {name: parameter.default for name, parameter in parameters_of(model.policy_class).items()}
    own = defaults | model.policy_kwargs
    for name, value in wanted.items():
        # A class from a Python config is a new object in each process, so names are compared too.
        if value != own.get(name) and repr(value) != repr(own.get(name)):
            raise ValueError(
                f"The config's policy_kwargs have {name}={value!r}, but the trained agent has {own.get(name)!r}. "
                f"Leave {name} out, or train a new agent."
            )


def _own_normalize(model: BaseAlgorithm) -> dict[str, Any] | None:
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None:
        return {name: getattr(normalizer, name) for name in NORMALIZE_OPTIONS}
    if statistics := getattr(model, "_statistics", None):
        return {"norm_obs": bool(statistics["observations"])}
    return None


def _agreed_normalize(config: Config, model: BaseAlgorithm) -> dict[str, Any] | None:
    own = _own_normalize(model)
    wanted = normalize_options(config)
    if own is None and wanted is not None:
        raise ValueError(
            "The config has normalize, but the trained agent has learned from raw observations and rewards. "
            "Leave normalize out, or train a new agent."
        )
    if own is not None and wanted is None and "normalize" in config:
        raise ValueError(
            "The config turns normalize off, but the trained agent has learned under it. "
            "Leave normalize out, or train a new agent."
        )
    if own is None:
        return None
    wanted = wanted or {}
    # Which keys a grown env normalises is for expand to check, since it may have new ones.
    own = {name: value for name, value in own.items() if name != "norm_obs_keys" or _names_only_some(value, model)}
    for name in own.keys() & wanted.keys() - {"norm_obs_keys"}:
        if wanted[name] != own[name]:
            raise ValueError(
                f"The config's normalize has {name}={wanted[name]!r}, but the trained agent has learned with "
                f"{own[name]!r}. Leave {name} out, or train a new agent."
            )
    return own | wanted


def _names_only_some(keys: list[str] | None, model: BaseAlgorithm) -> bool:
    return keys is not None and set(keys) != set(model.observation_space.spaces)  # type: ignore[attr-defined]


def _check_frames(wanted: int, own: int, may_deepen: bool) -> None:
    if wanted < own or (wanted > own and not may_deepen):
        remedy = "Only --expand on one of our agents can deepen a stack." if wanted > own else "A stack cannot shrink."
        raise ValueError(f"The config has frame_stack {wanted}, but the trained agent has {own}. {remedy}")
