"""``expand`` for any supported model."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.growth.change import Growth, GrowthError, IndexMap, ObservationMap
from sb3_incremental.growth.interface import Interface, read_interface
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.preparing import NetArch, checked_net_arch, env_to_grow_to, refusing, seeded_torch
from sb3_incremental.growth.probes import Movement
from sb3_incremental.growth.q_networks import transplant_q_networks
from sb3_incremental.growth.record import GrowthRecord, describe_layers, describe_replay, record_growth
from sb3_incremental.growth.samples import Samples, Summary, count_samples, grown_summary, imagined_samples, summarize
from sb3_incremental.names import unknown
from sb3_incremental.replay import as_replay
from sb3_incremental.spaces import Observation, entries, from_entries, shape_of
from sb3_incremental.stock.actor_critic import transplant_actor_critic
from sb3_incremental.stock.off_policy import (
    carry_entropy,
    check_bounds_kept,
    grown_noise,
    grown_replay,
    transplant_actor_and_critics,
)

Model = TypeVar("Model", bound=BaseAlgorithm)

SUPPORTED = (PPO, A2C, MaskablePPO, SAC, TD3, DQN, QRDQN)
OLD_REPLAY = ("auto", "keep", "drop")


@refusing()
def expand(
    model: Model,
    env: GymEnv | str,
    *,
    action_map: IndexMap | None = None,
    observation_map: ObservationMap | None = None,
    copy_actions: Mapping[int, int] | Mapping[str, str] | None = None,
    renamed: Mapping[str, str] | None = None,
    retired: Iterable[str] | None = None,
    net_arch: NetArch | None = None,
    old_replay: str | None = None,
) -> Model:
    """Grow a trained model to the next release of its env. The arguments are those of an agent's ``expand``.

    For PPO, A2C, MaskablePPO, SAC, TD3, DQN and QRDQN, the result is a new model of the same class, whose zip
    loads without this package. ``model`` stays as it was. One of our agents grows in place, and is returned.
    """
    options: dict[str, Any] = dict(
        action_map=action_map,
        observation_map=observation_map,
        copy_actions=copy_actions,
        renamed=renamed,
        retired=retired,
    )
    if isinstance(model, DQN | QRDQN) and hasattr(model, "expand"):
        if old_replay is not None:
            options["old_replay"] = old_replay
        return model.expand(env, net_arch=net_arch, **options)
    if not isinstance(model, SUPPORTED):
        supported = ", ".join(algorithm.__name__ for algorithm in SUPPORTED)
        raise GrowthError(f"Cannot grow a {type(model).__name__}. expand() takes our agents and {supported}.")
    if old_replay not in (None, *OLD_REPLAY):
        raise GrowthError(str(unknown(f"old_replay for {type(model).__name__}", old_replay, OLD_REPLAY)))

    normalization = _normalization_of(model)
    new_env = env_to_grow_to(env, normalization, model.verbose)
    growth = find_growth(_interface_of(model), read_interface(new_env), **options)
    _check_supported(model, growth)
    summary = _summary_of(model)
    samples = _stored_samples(model) or imagined_samples(
        model.observation_space, normalization, summary, model._last_obs
    )
    new = _untrained_copy(model, new_env, growth, checked_net_arch(net_arch), keeps_replay=old_replay != "drop")
    moved, notes = _transplant(model, new, growth, samples.observations)
    notes |= describe_layers(model.policy, new.policy)
    if isinstance(model, OffPolicyAlgorithm):
        notes["replay"] = describe_replay(_count_transitions(model), _count_transitions(new))
    record = record_growth(growth, model.num_timesteps, moved, samples, notes)
    new.last_growth = _SavedAsText.of(record)  # type: ignore[attr-defined]

    if normalization is not None:
        normalization.grown(growth, env=new_env).applied_to(new_env)
    if model.seed is not None:
        new_env.seed(model.seed + model.num_timesteps)
        new.action_space.seed(model.seed + model.num_timesteps)
    return _remembering(new, grown_summary(summary, growth))


def remember_env(model: Model) -> Model:
    """Note the names, stacking and feature means of a stock model's env, as plain JSON that its zip will hold.

    A later ``expand`` of the loaded model can then match by name without the old env. ``expand`` does this itself.
    """
    if model.env is None:
        raise ValueError("This model has no env to remember. Load it with env=...")
    return _remembering(model, _summary_of(model))


def _remembering(model: Any, summary: Summary) -> Any:
    is_normalized = unwrap_vec_normalize(model.env) is not None
    model.env_interface = read_interface(model.env).to_json() | {"is_normalized": is_normalized, "summary": summary}
    return model


class _SavedAsText(str):
    """A record's table, with its attributes. SB3 saves it as a plain string, which needs no class of ours to load."""

    @classmethod
    def of(cls, record: GrowthRecord) -> "_SavedAsText":
        text = cls(record)
        vars(text).update(vars(record))
        return text


def _interface_of(model: BaseAlgorithm) -> Interface:
    saved = Interface.from_json(getattr(model, "env_interface", {}), model.observation_space, model.action_space)
    if model.env is None:
        return saved
    current = read_interface(model.env)
    has_names = current.action_names or current.feature_names
    return current if has_names or not (saved.action_names or saved.feature_names) else saved


def _normalization_of(model: BaseAlgorithm) -> Normalization | None:
    normalization = Normalization.read(model.env)
    was_normalized = getattr(model, "env_interface", {}).get("is_normalized", False)
    if not isinstance(model, OffPolicyAlgorithm):
        was_normalized = was_normalized or model._last_original_obs is not None
    if normalization is None and was_normalized:
        raise GrowthError(
            "This model was trained under VecNormalize, and SB3's zip does not hold the statistics. "
            "Load it with env=VecNormalize.load(path, old_env)."
        )
    return normalization


def _check_supported(model: BaseAlgorithm, growth: Growth) -> None:
    for space in (growth.new.action_space, *entries(growth.new_space).values()):
        if np.any(getattr(space, "start", 0)):
            raise GrowthError(f"{type(model).__name__} ignores the start of {space}. Shift it to 0 with a wrapper.")
    if isinstance(growth.new.action_space, spaces.Box):
        if not growth.new.action_space.is_bounded():
            raise GrowthError(f"SB3 needs finite bounds for actions, not {growth.new.action_space}.")
        if model.policy.squash_output:
            check_bounds_kept(growth.action_change)
    if growth.copies and not isinstance(growth.new.action_space, spaces.Discrete):
        raise GrowthError(f"copy_actions needs Discrete actions under {type(model).__name__}. Leave it out.")


def _count_transitions(model: Any) -> int:
    return 0 if model.replay_buffer is None else as_replay(model.replay_buffer).n_transitions


def _stored_samples(model: Any) -> Samples | None:
    count = count_samples(model.observation_space)
    if not isinstance(model, OffPolicyAlgorithm):
        if not model.rollout_buffer.full:
            return None
        return Samples(
            _spaced_out(model.rollout_buffer.observations, model.observation_space, count), "the last rollout"
        )
    if not _count_transitions(model):
        return None
    raw = as_replay(model.replay_buffer).some_observations(count)
    normalization = Normalization.read(model.env)
    return Samples(normalization.normalize(raw) if normalization else raw, "replay")


def _summary_of(model: BaseAlgorithm) -> Summary:
    samples = _stored_samples(model)
    if samples is None:
        return getattr(model, "env_interface", {}).get("summary", {})
    return summarize(model.observation_space, samples.observations)


def _spaced_out(observations: Observation, observation_space: spaces.Space, count: int) -> Observation:
    parts = {}
    for key, space in entries(observation_space).items():
        rows = entries(observations)[key].reshape(-1, *shape_of(space))
        parts[key] = rows[:: max(len(rows) // count, 1)].astype(space.dtype)
    return from_entries(parts)


def _untrained_copy(model: Model, env: VecEnv, growth: Growth, net_arch: NetArch | None, keeps_replay: bool) -> Model:
    """A model with the old one's settings, counters and replay, and with fresh networks for the new env."""
    new: Any = copy.copy(model)
    for name, value in vars(model).items():
        if type(value) in (dict, list):
            setattr(new, name, copy.copy(value))
    new.env = env
    new.n_envs = env.num_envs
    new.observation_space = env.observation_space
    new.action_space = env.action_space
    new._vec_normalize_env = unwrap_vec_normalize(env)
    for name in ("_last_obs", "_last_original_obs", "_last_episode_starts", "ep_info_buffer", "ep_success_buffer"):
        setattr(new, name, None)
    if net_arch is not None:
        new.policy_kwargs["net_arch"] = net_arch
    if isinstance(model, OffPolicyAlgorithm):
        new.action_noise = grown_noise(model.action_noise, growth.action_change.elements)
        new.replay_buffer = None
        if keeps_replay and _count_transitions(model):
            new.replay_buffer = grown_replay(model.replay_buffer, growth, env, model.buffer_size)
    # With a seed, SB3 would wind the global generators back to the start of training.
    new.seed = None
    with seeded_torch(model.num_timesteps):
        new._setup_model()
    new.seed = model.seed
    return new


def _transplant(old: Any, new: Any, growth: Growth, samples: Observation) -> tuple[Movement, dict[str, str]]:
    if isinstance(old, DQN | QRDQN):
        result = transplant_q_networks(old.policy, new.policy, growth, NewRows(), samples=samples, corrects_young=False)
        return result.moved, {}
    if not isinstance(old, SAC | TD3):
        return transplant_actor_critic(old.policy, new.policy, growth, samples)
    if isinstance(old, SAC):
        carry_entropy(old, new, growth.action_change.elements)
    return transplant_actor_and_critics(old.policy, new.policy, growth, samples), {}
