"""Growing the policy of PPO, A2C and MaskablePPO."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_incremental.growth.change import Growth, GrowthError, SpaceChange
from sb3_incremental.growth.extractors import move_extractor
from sb3_incremental.growth.placement import Placement
from sb3_incremental.growth.probes import Movement, Trial, evaluating
from sb3_incremental.growth.surgery import Surgery
from sb3_incremental.spaces import Observation, resting_value

#: The least mean probability of a new action, as a share of what a uniform policy would give it.
NEW_ACTION_SHARE = 0.5
#: How far a new action's logit starts below the mean of the old ones, so that it never wins a tie.
TIE_MARGIN = 0.01
#: The logit by which a new component prefers its resting value.
RESTING_LEAD = 0.1
SOFTENING_STEP = 0.9


def transplant_actor_critic(
    old: Any, new: Any, growth: Growth, samples: Observation
) -> tuple[Movement, dict[str, str]]:
    """Fill a fresh policy from the old one. Returns how far the kept outputs have moved, and notes for the record."""
    if type(new.mlp_extractor) is not MlpExtractor:
        raise GrowthError(f"Cannot grow {type(new.mlp_extractor).__name__}. Use SB3's own, which net_arch shapes.")
    surgery = Surgery()
    features = move_extractor(surgery, old.pi_features_extractor, new.pi_features_extractor, growth, new.device)
    latent = surgery.stack(old.mlp_extractor.policy_net, new.mlp_extractor.policy_net, features)
    outputs = growth.action_change.encoded
    surgery.stack(old.action_net, new.action_net, latent, outputs)
    if hasattr(new, "log_std"):
        move_log_std(surgery, old.log_std, new.log_std, latent, outputs)
    if not new.share_features_extractor:
        features = move_extractor(surgery, old.vf_features_extractor, new.vf_features_extractor, growth, new.device)
    latent = surgery.stack(old.mlp_extractor.value_net, new.mlp_extractor.value_net, features)
    surgery.stack(old.value_net, new.value_net, latent, Placement.same(1))
    surgery.rest(old, new)
    new.optimizer = surgery.optimizer(old.optimizer, new.parameters(), corrects_young=False)

    def old_outputs(observations: Observation) -> th.Tensor:
        return _outputs(old, observations, outputs.kept)

    def new_outputs(observations: Observation) -> th.Tensor:
        return _outputs(new, observations, outputs.places)

    trial = Trial(surgery, growth, old_outputs, new_outputs)
    with evaluating(old, new):
        trial.check(type(old.features_extractor).__name__)
        moved = trial.settle(samples)
        latents = _latents(new, obs_as_tensor(trial.carried(samples), new.device))
        softening = _start_new_actions(new.action_net, growth, latents)
    if softening == 1:
        return moved, {}
    return moved, {"policy": f"logits scaled by {softening:.2g}, so that new actions are tried"}


def move_log_std(surgery: Surgery, old: th.Tensor, new: th.Tensor, latent: Placement, actions: Placement) -> None:
    """Move a parameter with a value for each action component or, under gSDE, a row of them for each latent unit."""
    if old.ndim == 1:
        surgery.tensor(old, new, {0: actions})
    elif old.shape[1] == actions.old_size and new.shape[1] == actions.size:
        surgery.tensor(old, new, {0: latent, 1: actions})
    else:
        surgery.tensor(old, new, {0: latent})


def _latents(policy: Any, batch: Any) -> th.Tensor:
    features = policy.extract_features(batch)
    return policy.mlp_extractor.forward_actor(features if policy.share_features_extractor else features[0])


def _outputs(policy: Any, observations: Observation, rows: np.ndarray) -> th.Tensor:
    """These logits or mean actions, and the state's value."""
    batch = obs_as_tensor(observations, policy.device)
    return th.cat([policy.action_net(_latents(policy, batch))[:, rows], policy.predict_values(batch)], dim=1)


def _start_new_actions(layer: nn.Linear, growth: Growth, latents: th.Tensor) -> float:
    """Set the rows of new actions, which are zeros so far. Returns the least factor by which logits were scaled."""
    change = growth.action_change
    added = change.encoded.added
    if isinstance(change.new, spaces.Box):
        resting = np.clip(0, change.new.low, change.new.high).ravel()
        layer.bias[added] = th.as_tensor(resting[added]).to(layer.bias)
        return 1.0
    if isinstance(change.new, spaces.MultiBinary):
        layer.bias[added] = -RESTING_LEAD
        return 1.0
    factors = [1.0]
    for rows, resting_row in _choices(change):
        new_rows = np.intersect1d(rows, added)
        if len(new_rows) == len(rows):
            layer.bias[resting_row] = RESTING_LEAD
        elif len(new_rows):
            copies = growth.copies if isinstance(change.new, spaces.Discrete) else {}
            factors.append(_add_to_choice(layer, rows, new_rows, copies, latents))
    return min(factors)


def _choices(change: SpaceChange) -> list[tuple[np.ndarray, int]]:
    """The rows of each softmax of the new policy, and the row of its resting value."""
    counts = np.atleast_1d(change.new.nvec if isinstance(change.new, spaces.MultiDiscrete) else change.elements.size)
    groups = np.split(np.arange(counts.sum()), np.cumsum(counts)[:-1])
    resting = np.atleast_1d(resting_value(change.new))
    return [(rows, rows[value]) for rows, value in zip(groups, resting, strict=True)]


def _add_to_choice(
    layer: nn.Linear, rows: np.ndarray, new_rows: np.ndarray, copies: dict[int, int], latents: th.Tensor
) -> float:
    """Start new actions at the mean of the old logits, and soften the choice until they are tried often enough.

    A confident policy would give that mean almost no probability. No linear row can stay just below the best
    logit in every state, but scaling all of them keeps their order, and so the deterministic action.
    """
    old_rows = np.setdiff1d(rows, new_rows).tolist()
    for row in new_rows:
        sources = [copies[row]] if row in copies else old_rows
        layer.weight[row] = layer.weight[sources].mean(dim=0)
        layer.bias[row] = layer.bias[sources].mean()
    logits = layer(latents)[:, rows]
    wanted = NEW_ACTION_SHARE / len(rows)
    factor = 1.0
    while (factor * logits).softmax(dim=1)[:, new_rows - rows[0]].mean(dim=0).min() < wanted:
        factor *= SOFTENING_STEP
    layer.weight[rows] *= factor
    layer.bias[rows] *= factor
    layer.bias[new_rows] -= TIE_MARGIN
    return factor
