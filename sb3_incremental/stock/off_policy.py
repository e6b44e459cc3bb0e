"""Growing the actor, the critics and the exploration of SAC and TD3."""

import copy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
    VectorizedActionNoise,
)
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_incremental.growth.change import Growth, GrowthError, SpaceChange
from sb3_incremental.growth.placement import Placement, joined
from sb3_incremental.growth.probes import Trial, evaluating
from sb3_incremental.growth.readers import move_extractor
from sb3_incremental.growth.surgery import Surgery
from sb3_incremental.spaces import Observation, entries
from sb3_incremental.stock.actor_critic import move_log_std


def transplant_actor_and_critics(old: Any, new: Any, growth: Growth, samples: Observation) -> float:
    """Fill a fresh policy from the old one, and return the most that a kept action or a value has moved.

    A new component of the action starts in the middle of its range, and the critics start by ignoring it.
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

    def outputs(policy: Any, observations: Observation, kept: np.ndarray, size: int) -> th.Tensor:
        batch = obs_as_tensor(observations, policy.device)
        count = len(next(iter(entries(batch).values())))
        tried = th.zeros(count, size, device=policy.device)
        tried[:, kept] = th.as_tensor(np.random.default_rng(0).uniform(-1, 1, (count, len(kept)))).to(tried)
        chosen = [getattr(policy, name)._predict(batch, deterministic=True)[:, kept] for name in actors]
        return th.cat([*chosen, *policy.critic(batch, tried), *policy.critic_target(batch, tried)], dim=1)

    trial = Trial(
        surgery,
        growth,
        lambda observations: outputs(old, observations, actions.kept, actions.old_size),
        lambda observations: outputs(new, observations, actions.places, actions.size),
    )
    with evaluating(old, new):
        trial.check(type(old.actor.features_extractor).__name__)
        return trial.settle(samples)


def _move_actor(surgery: Surgery, old: Any, new: Any, growth: Growth) -> None:
    actions = growth.action_change.elements
    latent = move_extractor(surgery, old.features_extractor, new.features_extractor, growth, new.device)
    if not hasattr(new, "latent_pi"):
        surgery.stack(old.mu, new.mu, latent, actions)
        return
    latent = surgery.stack(old.latent_pi, new.latent_pi, latent)
    surgery.stack(old.mu, new.mu, latent, actions)
    if isinstance(new.log_std, nn.Module):
        surgery.stack(old.log_std, new.log_std, latent, actions)
    else:
        move_log_std(surgery, old.log_std, new.log_std, latent, actions)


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
