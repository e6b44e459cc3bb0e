"""Growing the online and target networks of a DQN-family policy, whether that is ours or SB3's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.extractors import move_extractor
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.placement import Placement
from sb3_incremental.growth.probes import Movement, Trial, evaluating
from sb3_incremental.growth.surgery import Surgery
from sb3_incremental.growth.view import View
from sb3_incremental.networks.scalers import TYPICAL_OUTPUT
from sb3_incremental.spaces import Observation


class Transplanted(NamedTuple):
    """The placement of the extracted features, and how far the kept values have moved."""

    features: Placement
    moved: Movement


def transplant_q_networks(
    old: BasePolicy,
    new: BasePolicy,
    growth: Growth,
    rows: NewRows,
    *,
    views: tuple[View, View] | None = None,
    samples: Observation | None = None,
    new_weights: str = "safe",
    corrects_young: bool = True,
) -> Transplanted:
    """Fill a fresh policy with the weights and optimiser state of ``old``, and check that old values are kept.

    :param growth: The change of the env.
    :param rows: How new actions start. Its ``copies`` are taken from ``growth``.
    :param views: What the old and the new networks see of their envs, if not everything.
    :param samples: Typical old observations, as the networks take them, for the means of retired features.
    :param corrects_young: Whether the optimiser will step under ``YoungWeights``.
    """
    name = "quantile_net" if hasattr(old, "quantile_net") else "q_net"
    pairs = [(getattr(old, attribute), getattr(new, attribute)) for attribute in (name, f"{name}_target")]
    if getattr(old, "average_net", None) is not None:
        pairs.append((old.average_net, new.average_net))
    inner = growth if views is None else growth.seen_through(*views)
    surgery = Surgery(new_weights)
    for before, after in pairs:
        features = move_extractor(surgery, before.features_extractor, after.features_extractor, inner, new.device)
        surgery.stack(
            getattr(before, name), getattr(after, name), features, inner.actions, replace(rows, copies=inner.copies)
        )
        _move_scalers(surgery, before, after, inner)
        surgery.rest(before, after)
    surgery.rest(old, new)
    if new_weights != "authors":
        new.optimizer = surgery.optimizer(old.optimizer, getattr(new, name).parameters(), corrects_young)

    old_networks, new_networks = zip(*pairs, strict=True)
    old_values = _values(old_networks, inner.actions.kept.tolist(), old.device)
    new_values = _values(new_networks, inner.actions.places.tolist(), new.device)
    trial = Trial(surgery, growth, old_values, new_values, views[0] if views else None)
    with evaluating(*old_networks, *new_networks):
        if new_weights == "safe":
            trial.check(type(old_networks[0].features_extractor).__name__, _value_scale(old_networks[0]))
        moved = trial.settle(samples)
        if samples is not None and len(features.retired):
            features = replace(features, means=_mean_features(old_networks[0], samples))
    return Transplanted(features, moved)


def _move_scalers(surgery: Surgery, old: Any, new: Any, growth: Growth) -> None:
    """Old features keep their statistics, and new ones have yet to be measured."""
    old_scalers = {scaler.key: scaler for scaler in getattr(old, "feature_scalers", ())}
    for scaler in getattr(new, "feature_scalers", ()):
        source = old_scalers.get(growth.old_keys.get(scaler.key))
        if source is None:
            surgery.leave_fresh(scaler.buffers())
        else:
            surgery.per_feature(source, scaler, growth.entries[scaler.key].encoded)


def _value_scale(network: Any) -> float:
    """The size of the numbers that a network's values are made of."""
    if getattr(network, "support", None) is not None:
        return float(network.support.abs().max())
    if getattr(network, "value_scaler", None) is not None:
        return float(network.value_scaler.unit) * TYPICAL_OUTPUT
    return 1.0


def _values(networks: Sequence[Any], actions: list[int], device: th.device) -> Callable[[Observation], th.Tensor]:
    def values(observations: Observation) -> th.Tensor:
        batch = obs_as_tensor(observations, device)
        outputs = th.stack([network(batch)[..., actions] for network in networks])
        # QR-DQN has an axis of quantiles.
        return outputs.mean(dim=2) if outputs.ndim == 4 else outputs

    return values


def _mean_features(network: Any, samples: Observation) -> np.ndarray:
    features = network.extract_features(obs_as_tensor(samples, network.device), network.features_extractor)
    return features.mean(dim=0).cpu().numpy()
