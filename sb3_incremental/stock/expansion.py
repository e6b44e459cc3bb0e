"""``expand`` for any supported model."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from sb3_contrib import QRDQN, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.growth.change import Growth, GrowthError, IndexMap, ObservationMap
from sb3_incremental.growth.interface import read_interface
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.growth.preparing import NetArch, checked_net_arch, env_to_grow_to, refusing, seeded_torch
from sb3_incremental.growth.probes import Movement
from sb3_incremental.growth.q_networks import transplant_q_networks
from sb3_incremental.growth.record import GrowthRecord, describe_layers, describe_replay, record_growth
from sb3_incremental.growth.samples import grown_summary
from sb3_incremental.names import unknown
from sb3_incremental.spaces import Observation, entries
from sb3_incremental.stock.actor_critic import transplant_actor_critic
from sb3_incremental.stock.memory import (
    count_transitions,
    interface_of,
    normalization_of,
    samples_of,
    summary_of,
    write_notes,
)
from sb3_incremental.stock.off_policy import (
    carry_entropy,
    check_bounds_kept,
    grown_noise,
    grown_replay,
    restrain_new_means,
    transplant_actor_and_critics,
)

SUPPORTED = (PPO, A2C, MaskablePPO, SAC, TD3, DQN, QRDQN)
OLD_REPLAY = ("auto", "keep", "drop")


@refusing()
def expand[Model: BaseAlgorithm](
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

    normalization = normalization_of(model)
    new_env = env_to_grow_to(env, normalization, model.verbose)
    growth = find_growth(interface_of(model), read_interface(new_env), **options)
    _check_supported(model, growth)
    samples = samples_of(model)
    new: Any = _untrained_copy(model, new_env, growth, checked_net_arch(net_arch), keeps_replay=old_replay != "drop")
    moved, notes = _transplant(model, new, growth, samples.observations)
    notes |= describe_layers(model.policy, new.policy)
    if isinstance(model, OffPolicyAlgorithm):
        notes["replay"] = describe_replay(count_transitions(model), count_transitions(new))
    record = record_growth(growth, model.num_timesteps, moved, samples, notes)
    new.last_growth = _SavedAsText.of(record)

    if normalization is not None:
        normalization.grown(growth, env=new_env).applied_to(new_env)
    if model.seed is not None:
        new_env.seed(model.seed + model.num_timesteps)
        new.action_space.seed(model.seed + model.num_timesteps)
    write_notes(new, grown_summary(summary_of(model), growth))
    return new


class _SavedAsText(str):
    """A record's table, with its attributes. SB3 saves it as a plain string, which needs no class of ours to load."""

    @classmethod
    def of(cls, record: GrowthRecord) -> _SavedAsText:
        text = cls(record)
        vars(text).update(vars(record))
        return text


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


def _untrained_copy[Model: BaseAlgorithm](
    model: Model, env: VecEnv, growth: Growth, net_arch: NetArch | None, keeps_replay: bool
) -> Model:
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
        if keeps_replay and model.replay_buffer is not None and count_transitions(model):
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
    moved = transplant_actor_and_critics(old.policy, new.policy, growth, samples)
    if isinstance(old, SAC):
        carry_entropy(old, new, growth.action_change.elements)
        restrain_new_means(new.actor, growth.action_change.elements)
    return moved, {}
