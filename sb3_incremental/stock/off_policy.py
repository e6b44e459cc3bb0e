"""Growing the actor, the critics and the exploration of SAC and TD3, and the replay of any stock model."""

import copy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
    VectorizedActionNoise,
)
from stable_baselines3.common.utils import obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv
from torch import nn

from sb3_incremental.growth.change import Growth, GrowthError, SpaceChange
from sb3_incremental.growth.extractors import move_extractor
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.placement import Placement, joined
from sb3_incremental.growth.probes import Movement, Trial, evaluating
from sb3_incremental.growth.surgery import Surgery
from sb3_incremental.replay import as_replay
from sb3_incremental.spaces import Observation, entries, from_entries
from sb3_incremental.stock.actor_critic import move_log_std

#: How near to a bound a new component may start. At the bound itself, tanh has no gradient.
MOST_SQUASHED = 0.95
#: The factor on the second moments of a new component's mean. Adam's steps shrink by its root, until it decays.
NEW_MEAN_RESTRAINT = 1000.0


def transplant_actor_and_critics(old: Any, new: Any, growth: Growth, samples: Observation) -> Movement:
    """Fill a fresh policy from the old one, and return how far the kept actions and the values have moved.

    A new component of the action starts at rest, and the critics start by ignoring it.
    """
    actions = growth.action_change.elements
    surgery = Surgery()
    actors = [name for name in ("actor", "actor_target") if hasattr(old, name)]
    for name in actors:
        _move_actor(surgery, getattr(old, name), getattr(new, name), growth)
    for name in ("critic", "critic_target"):
        before, after = getattr(old, name), getattr(new, name)
        features = move_extractor(surgery, before.features_extractor, after.features_extractor, growth, new.device)
        for old_layers, new_layers in zip(before.q_networks, after.q_networks, strict=True):
            surgery.stack(old_layers, new_layers, joined(features, actions), Placement.same(1))
    surgery.rest(old, new)
    for before, after in ((old.actor, new.actor), (old.critic, new.critic)):
        parameters = after.optimizer.param_groups[0]["params"]
        after.optimizer = surgery.optimizer(before.optimizer, parameters, corrects_young=False)

    def outputs(policy: Any, observations: Observation, kept: np.ndarray) -> th.Tensor:
        batch = obs_as_tensor(observations, policy.device)
        count = len(next(iter(entries(batch).values())))
        tried = _resting_action(policy).repeat(count, 1)
        tried[:, kept] = th.as_tensor(np.random.default_rng(0).uniform(-1, 1, (count, len(kept)))).to(tried)
        chosen = [getattr(policy, name)._predict(batch, deterministic=True)[:, kept] for name in actors]
        return th.cat([*chosen, *policy.critic(batch, tried), *policy.critic_target(batch, tried)], dim=1)

    trial = Trial(
        surgery,
        growth,
        lambda observations: outputs(old, observations, actions.kept),
        lambda observations: outputs(new, observations, actions.places),
    )
    with evaluating(old, new):
        trial.check(type(old.actor.features_extractor).__name__)
        return trial.settle(samples)


def _move_actor(surgery: Surgery, old: Any, new: Any, growth: Growth) -> None:
    actions = growth.action_change.elements
    latent = move_extractor(surgery, old.features_extractor, new.features_extractor, growth, new.device)
    if hasattr(new, "latent_pi"):
        latent = surgery.stack(old.latent_pi, new.latent_pi, latent)
        if isinstance(new.log_std, nn.Module):
            surgery.stack(old.log_std, new.log_std, latent, actions)
        else:
            move_log_std(surgery, old.log_std, new.log_std, latent, actions)
    start = _resting_action(new).clamp(-MOST_SQUASHED, MOST_SQUASHED).atanh()
    surgery.stack(old.mu, new.mu, latent, actions, NewRows(blank_biases=start))


def _resting_action(policy: Any) -> th.Tensor:
    """The action nearest to zero, on SB3's scale from -1 to 1."""
    space = policy.action_space
    return th.as_tensor(
        policy.scale_action(np.clip(0, space.low, space.high)), dtype=th.float32, device=policy.device
    ).flatten()


def grown_replay(old: ReplayBuffer, growth: Growth, env: VecEnv, buffer_size: int) -> ReplayBuffer:
    """The transitions for the grown model. It shares no array with the old model, which may go on learning too."""
    new = as_replay(old).grown(growth, env, buffer_size=buffer_size)
    for name in {"observations", "next_observations"} & vars(new).keys():
        before = entries(getattr(old, name)).values()
        arrays = dict(entries(getattr(new, name)))
        for key, array in arrays.items():
            if any(np.may_share_memory(array, other) for other in before):
                # With optimize_memory_usage, the row after the newest holds an observation too.
                arrays[key] = np.zeros(array.shape, array.dtype)
                arrays[key][: new.size() + 1] = array[: new.size() + 1]
        setattr(new, name, from_entries(arrays))
    return new


def check_bounds_kept(change: SpaceChange) -> None:
    """A squashed policy's outputs are shares of each range, so other bounds would change what they mean."""
    kept, places = change.elements.kept, change.elements.places
    old: Any = change.old
    new: Any = change.new
    if (old.low.take(kept) != new.low.take(places)).any() or (old.high.take(kept) != new.high.take(places)).any():
        raise GrowthError(
            f"This policy scales its actions to their bounds, so those of old components must stay: {old} became "
            f"{new}. Keep the bounds, and rescale the action in the env."
        )


def carry_entropy(old: Any, new: Any, actions: Placement) -> None:
    """Give SAC its learned temperature, and the same target entropy for each component as before."""
    new.target_entropy = old.target_entropy * actions.size / actions.old_size
    if old.log_ent_coef is not None:
        surgery = Surgery()
        surgery.tensor(old.log_ent_coef, new.log_ent_coef, {})
        new.ent_coef_optimizer = surgery.optimizer(old.ent_coef_optimizer, [new.log_ent_coef])


def restrain_new_means(actor: Any, actions: Placement) -> None:
    """Slow down the rows of SAC's actor for new components.

    The critics know nothing of those at first. At full speed, the actor would follow their chance slopes to the
    bounds within a hundred updates, and wreck a good policy.
    """
    for parameter in actor.mu.parameters():
        state = actor.optimizer.state.get(parameter, {})
        if "exp_avg_sq" in state:
            state["exp_avg_sq"][actions.added] *= NEW_MEAN_RESTRAINT


def grown_noise(noise: ActionNoise | None, actions: Placement) -> ActionNoise | None:
    """A copy of the action noise, in which a new component has the mean spread of the old ones."""
    if isinstance(noise, VectorizedActionNoise):
        noise = noise.base_noise  # learn() makes one for each env again.
    if noise is None or not actions.changes:
        return copy.deepcopy(noise)
    if not isinstance(noise, NormalActionNoise | OrnsteinUhlenbeckActionNoise):
        raise GrowthError(f"Cannot grow {type(noise).__name__}. Set model.action_noise to None, and afterwards anew.")
    grown: Any = copy.copy(noise)
    sigma = np.broadcast_to(noise._sigma, actions.old_size)
    grown._mu = actions.carry(np.broadcast_to(noise._mu, actions.old_size))
    grown._sigma = actions.carry(sigma, fill=sigma.mean())
    if getattr(noise, "initial_noise", None) is not None:
        grown.initial_noise = actions.carry(grown.initial_noise)
    grown.reset()
    return grown
