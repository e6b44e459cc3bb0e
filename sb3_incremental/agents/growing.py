"""Preparing every part of an agent for a larger env. Nothing here changes the agent, so a failure harms nothing."""

import copy
import gc
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.agents.building import make_policy
from sb3_incremental.envs.stages import check_spaces_unchanged, read_plan
from sb3_incremental.exploration import Exploration
from sb3_incremental.growth.change import Growth, GrowthError
from sb3_incremental.growth.interface import Interface, read_interface
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.q_networks import transplant_q_networks
from sb3_incremental.growth.view import Unlocked, View
from sb3_incremental.networks.noisy import noisy_layers
from sb3_incremental.replay import as_replay
from sb3_incremental.replay.identity import describe_change

if TYPE_CHECKING:
    from sb3_incremental.agents.base import IncrementalAgent


@dataclass(frozen=True)
class Grown:
    """The parts that an agent has after a growth."""

    env: VecEnv
    interface: Interface
    normalization: Normalization | None
    env_stage: int
    unlocked: Unlocked | None
    policy: BasePolicy
    exploration: Exploration
    buffer: ReplayBuffer | None
    replay_changes: list[Any]


def to_env(model: "IncrementalAgent", env: VecEnv, **maps: Any) -> Grown:
    """Grow to the first stage of ``env`` that shows all that the model holds."""
    check_spaces_unchanged(env)
    if model.normalization is not None:
        env = model.normalization.around(env)
    elif (normalizer := unwrap_vec_normalize(env)) is not None and normalizer.norm_obs:
        raise GrowthError(
            "Only the new env is under VecNormalize. Remove that wrapper, or if the model is from a zip of SB3's, "
            "load it with env=VecNormalize.load(path, old_env)."
        )
    growth = find_growth(model.interface, read_interface(env), **maps)
    plan = read_plan(env)
    for env_stage in range(plan.n_stages):
        unlocked = plan.unlocked(env_stage, env.observation_space)
        if growth.fits(model.learner.view, View(env.observation_space, env.action_space, unlocked)):
            break
    return _grown(model, env, growth, env_stage, unlocked)


def to_next_stage(model: "IncrementalAgent") -> Grown:
    env = model.env
    if env is None or not model.stages_left:
        raise GrowthError(
            "The env has no further stage. Stage it with ExpandingActions or ExpandingObservations, "
            "or call expand(env)."
        )
    env_stage = model.env_stage + 1
    unlocked = read_plan(env).unlocked(env_stage, env.observation_space)
    return _grown(model, env, find_growth(model.interface, model.interface), env_stage, unlocked)


def _grown(model: "IncrementalAgent", env: VecEnv, growth: Growth, env_stage: int, unlocked: Unlocked | None) -> Grown:
    learner = model.learner
    views = learner.view, View(env.observation_space, env.action_space, unlocked)
    with th.random.fork_rng(devices=[]):
        th.default_generator.manual_seed((th.initial_seed() + model.stage + 1) % 2**63)
        policy = make_policy(model, env.observation_space, env.action_space, unlocked, model.policy_kwargs)
        rows = learner.loss.new_rows()
        features, _ = transplant_q_networks(
            model.policy, policy, growth, rows, views=views, new_weights=model.new_weights
        )
        exploration = copy.copy(model.exploration)
        exploration.grow(growth.seen_through(*views).actions, features)
    wanted_noise = exploration.network_noise()
    if wanted_noise and wanted_noise.resets_at_growth:
        for layer in noisy_layers(policy):
            layer.reset_noise()
    normalization = model.normalization and model.normalization.grown(growth, learner.view, env)
    if normalization is not None:
        normalization.check_fits(env)
    buffer = model.replay_buffer
    if buffer is not None and env is not model.env:
        frame_stack = growth.new.frame_stack or 1
        buffer = as_replay(buffer).grown(growth, env, buffer_size=model.buffer_size, frame_stack=frame_stack)
    changes = [*model.replay_changes, describe_change(growth)]
    return Grown(env, growth.new, normalization, env_stage, unlocked, policy, exploration, buffer, changes)


def free_old_parts() -> None:
    """The old networks and their recordings refer to one another, so they would linger for many growths."""
    gc.collect()
