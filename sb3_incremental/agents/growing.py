"""Preparing every part of an agent for another env. Nothing here changes the agent, so a failure harms nothing."""

import copy
import gc
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.agents.building import make_policy
from sb3_incremental.agents.fitting import Expectations
from sb3_incremental.agents.lineage import Lineage
from sb3_incremental.envs.stages import check_spaces_unchanged, read_plan
from sb3_incremental.exploration import Exploration
from sb3_incremental.growth.change import Growth, GrowthError
from sb3_incremental.growth.interface import read_interface
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.growth.placement import Placement
from sb3_incremental.growth.preparing import NetArch, checked_net_arch, env_to_grow_to, refusing, seeded_torch
from sb3_incremental.growth.q_networks import transplant_q_networks
from sb3_incremental.growth.record import describe_layers, describe_replay, record_growth
from sb3_incremental.growth.samples import Samples, Summary, count_samples, grown_summary, imagined_samples, summarize
from sb3_incremental.growth.view import View
from sb3_incremental.learning.settling import OLD_REPLAY, Settling, patience_after, settling_length, slow_fading_length
from sb3_incremental.names import unknown
from sb3_incremental.networks.noisy import noisy_layers
from sb3_incremental.replay import as_replay
from sb3_incremental.replay.identity import describe_change
from sb3_incremental.spaces import Observation, check_action_space, count_elements, element_shape, entries

if TYPE_CHECKING:
    from sb3_incremental.agents.base import IncrementalAgent

FEWEST_FOR_A_MEAN = 100


@dataclass(frozen=True)
class Grown:
    """The parts that an agent has after a growth.

    :param just_unlocked: After ``next_stage``, which keeps the buffer itself, the elements that are padding in it.
    """

    env: VecEnv
    expectations: Expectations
    lineage: Lineage
    policy: BasePolicy
    policy_kwargs: dict[str, Any]
    exploration: Exploration
    buffer: ReplayBuffer | None
    just_unlocked: dict[str, np.ndarray] | None
    settling: Settling | None


@refusing()
def to_env(
    model: IncrementalAgent, env: GymEnv | str, net_arch: NetArch | None, old_replay: str | None, **matching: Any
) -> Grown:
    """Grow to the first stage of ``env`` that shows all that the model holds.

    :param matching: The arguments of :func:`find_growth`.
    """
    vec_env = env_to_grow_to(env, model.normalization, model.verbose)
    check_spaces_unchanged(vec_env)
    check_action_space(vec_env.action_space)
    if isinstance(net_arch, Mapping):
        raise GrowthError(f"net_arch must list the size of each hidden layer, as in [256, 256]; got {net_arch!r}.")
    policy_kwargs = dict(model.policy_kwargs)
    if net_arch is not None:
        policy_kwargs["net_arch"] = checked_net_arch(net_arch)
    growth = find_growth(model.interface, read_interface(vec_env), **matching)
    plan = read_plan(vec_env)
    for env_stage in range(plan.n_stages):
        unlocked = plan.unlocked(env_stage, vec_env.observation_space)
        if growth.fits(model.learner.view, View(vec_env.observation_space, vec_env.action_space, unlocked)):
            break
    return _grown(model, vec_env, growth, env_stage, policy_kwargs, old_replay, is_next_stage=False)


@refusing()
def to_next_stage(model: IncrementalAgent, old_replay: str | None) -> Grown:
    if model.env is None or not model.stages_left:
        raise GrowthError(
            "The env has no further stage. Stage it with ExpandingActions or ExpandingObservations, "
            "or call expand(env)."
        )
    growth = find_growth(model.interface, model.interface)
    return _grown(model, model.env, growth, model.env_stage + 1, model.policy_kwargs, old_replay, is_next_stage=True)


def _grown(
    model: IncrementalAgent,
    env: VecEnv,
    growth: Growth,
    env_stage: int,
    policy_kwargs: dict[str, Any],
    old_replay: str | None,
    is_next_stage: bool,
) -> Grown:
    if old_replay is None:
        old_replay = model.old_replay
    if old_replay not in OLD_REPLAY:
        raise GrowthError(str(unknown("old_replay", old_replay, OLD_REPLAY)))
    unlocked = read_plan(env).unlocked(env_stage, env.observation_space)
    views = model.learner.view, View(env.observation_space, env.action_space, unlocked)
    normalization = model.normalization and model.normalization.grown(growth, views[0], env)
    if normalization is not None:
        normalization.check_fits(env)

    samples = _samples(model) if growth.retires_features else None
    with seeded_torch(model.stage):
        policy = make_policy(model, env.observation_space, env.action_space, unlocked, policy_kwargs)
        features, moved = transplant_q_networks(
            model.policy,
            policy,
            growth,
            model.learner.loss.new_rows(),
            views=views,
            samples=samples.observations if samples else None,
            new_weights=model.new_weights,
        )
        seen = growth.seen_through(*views)
        exploration = _grown_strategy(model.exploration, seen.actions, features)
    wanted_noise = exploration.network_noise()
    if wanted_noise and wanted_noise.resets_at_growth:
        for layer in noisy_layers(policy):
            layer.reset_noise()

    buffer = None if old_replay == "drop" else model.replay_buffer
    if buffer is not None and not is_next_stage:
        frame_stack = growth.new.frame_stack or 1
        buffer = as_replay(buffer).grown(growth, env, buffer_size=model.buffer_size, frame_stack=frame_stack)
    notes = describe_layers(model.policy, policy)
    settling = _settling(model, seen, old_replay, is_next_stage)
    notes["replay"] = describe_replay(_count_transitions(model.replay_buffer), _count_transitions(buffer))
    if settling is not None and settling.old_replay != "keep" and _count_transitions(buffer):
        notes["replay"] += f", to fade out over {settling.fading} steps"
        if old_replay == "auto":
            notes["replay"] += " unless they prove true"
    lineage = Lineage(
        grown_at=[*model.grown_at, model.num_timesteps],
        env_stage=env_stage,
        unlocked=unlocked,
        replay_changes=[*model.lineage.replay_changes, describe_change(growth)],
        feature_summary=grown_summary(model.lineage.feature_summary, growth),
        last_growth=record_growth(growth, model.num_timesteps, moved, samples, notes, views),
    )
    uses_masks = is_next_stage and model.expectations.uses_masks
    return Grown(
        env=env,
        expectations=Expectations(growth.new, normalization, knows_normalization=True, uses_masks=uses_masks),
        lineage=lineage,
        policy=policy,
        policy_kwargs=policy_kwargs,
        exploration=exploration,
        buffer=buffer,
        just_unlocked=_just_unlocked(growth, *views) if is_next_stage else None,
        settling=settling,
    )


def _settling(model: IncrementalAgent, seen: Growth, old_replay: str, is_next_stage: bool) -> Settling | None:
    """None under the papers' rule, and for an agent that has learned nothing yet.

    :param seen: The growth as the networks see it.
    """
    if old_replay == "keep" or model._n_updates == 0:
        return None
    actions = seen.actions
    is_same_env = is_next_stage and not _holds_doubtful_replay(model)
    if old_replay == "auto" and is_same_env and not seen.changes_observations:
        # With no padding either, there is nothing in old transitions that could be untrue.
        old_replay = "keep"
    is_untried = np.zeros(actions.old_size, bool)
    if model.settling is not None and model.settling.try_chance(actions.old_size) > 0:
        is_untried[model.settling.new_actions] = True
    new_actions = np.flatnonzero(actions.carry(is_untried, fill=True)).tolist()
    experience = min(max(model.num_timesteps, _count_transitions(model.replay_buffer)), model.buffer_size)
    length = model.settling_steps or settling_length(experience, len(new_actions))
    n_inputs = spaces.flatdim(seen.new_space)
    episodes = model.ep_info_buffer or ()
    returns = [episode["r"] for episode in episodes]
    episode_length = float(np.mean([episode["l"] for episode in episodes])) if episodes else 0.0
    slow_fading = 0
    if old_replay != "fade" and not is_same_env and model.settling_steps is None:
        slow_fading = slow_fading_length(experience, n_inputs, episode_length)
    return Settling(
        length,
        old_replay,
        new_actions,
        n_inputs,
        slow_fading,
        patience_after(returns, episode_length),
        is_same_env=is_same_env,
        shortens_returns=bool(new_actions),
        has_old_policy=True,
    )


def _holds_doubtful_replay(model: IncrementalAgent) -> bool:
    """Whether transitions from before an earlier growth are still fading out."""
    if model.settling is None or model.settling.old_replay == "keep" or model.replay_buffer is None:
        return False
    return as_replay(model.replay_buffer).n_old > 0


def _grown_strategy(old: Exploration, actions: Placement, features: Placement) -> Exploration:
    strategy = copy.copy(old)
    try:
        strategy.grow(actions, features)
    except IndexError as error:
        if not len(actions.retired) and not len(features.retired):
            raise
        raise GrowthError(
            f"The strategy {old.name} cannot follow a retirement. In its grow(), move values with "
            "actions.carry(values) or features.carry(values)."
        ) from error
    return strategy


def _just_unlocked(growth: Growth, old: View, new: View) -> dict[str, np.ndarray]:
    masks = {}
    for key, shown in new.elements.items():
        space = entries(growth.new_space)[key]
        added = np.setdiff1d(shown, old.elements.get(key, []))
        masks[key] = np.isin(np.arange(count_elements(space)), added).reshape(element_shape(space))
    return masks


def _count_transitions(buffer: ReplayBuffer | None) -> int:
    return 0 if buffer is None else as_replay(buffer).n_transitions


def _stored_observations(model: IncrementalAgent) -> Observation | None:
    """Some raw observations from replay. Those from before the last growth hold padding, so they come second."""
    buffer = model.replay_buffer
    if buffer is None or not _count_transitions(buffer) or not hasattr(buffer, "observations"):
        return None
    replay = as_replay(buffer)
    count = count_samples(model.observation_space)
    return replay.some_observations(count, "new" if replay.n_new >= FEWEST_FOR_A_MEAN else "all")


def _samples(model: IncrementalAgent) -> Samples:
    raw = _stored_observations(model)
    if raw is None:
        return imagined_samples(
            model.observation_space, model.normalization, model.lineage.feature_summary, model._last_obs
        )
    return Samples(model.normalization.normalize(raw) if model.normalization else raw, "replay")


def summary_to_save(model: IncrementalAgent) -> Summary:
    """The means that a feature's retirement will need, if the model is loaded without its replay."""
    raw = _stored_observations(model)
    return model.lineage.feature_summary if raw is None else summarize(model.observation_space, raw)


def free_old_parts() -> None:
    """The old networks and their recordings refer to one another, so they would linger for many growths."""
    gc.collect()
