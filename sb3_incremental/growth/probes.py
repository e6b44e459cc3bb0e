"""Trying a grown network against the old one: whether it keeps its values, and how far retirement moves them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_incremental.growth.change import Growth, GrowthError, SpaceChange
from sb3_incremental.growth.placement import Placement
from sb3_incremental.growth.surgery import CONVOLUTIONS, Surgery, column_axis
from sb3_incremental.growth.view import View
from sb3_incremental.spaces import Observation, entries, from_entries, resting_value, shape_of

#: Of old values, as a share of the largest if that is above 1. Float32 allows no less.
TOLERANCE = 1e-5
N_PROBES = 12
# New features are tried at each of these scales, since a small leak shows only at a large one.
NEW_FEATURE_SCALES = (0.0, 1.0, 30.0, 1000.0)

#: From a batch of observations to the outputs that growth must keep, in the same order for both networks.
Outputs = Callable[[Observation], th.Tensor]


class Movement(NamedTuple):
    """How far the kept outputs have moved, at most and on average, and how large they were on average."""

    most: float
    mean: float
    mean_size: float


@contextmanager
def evaluating(*networks: nn.Module) -> Iterator[None]:
    """Run networks without gradients, dropout, updates to their statistics, or a GPU's reduced precision."""
    modes = {module: module.training for network in networks for module in network.modules()}
    for network in networks:
        network.eval()
    try:
        with th.no_grad(), th.backends.cudnn.flags(enabled=False):
            yield
    finally:
        for module, was_training in modes.items():
            module.training = was_training


@dataclass(frozen=True)
class Trial:
    """An old and a grown network, side by side. Use it inside :func:`evaluating`.

    :param growth: The change of the observations that ``old`` and ``new`` take.
    :param known: What the old network sees of them, if not everything.
    """

    surgery: Surgery
    growth: Growth
    old: Outputs
    new: Outputs
    known: View | None = None

    def check(self, culprit: str, scale: float = 1.0) -> None:
        """Refuse a growth that changes old values, whatever new features hold. Retired ones are held still.

        :param scale: The size of the numbers that the outputs are made of, if the outputs can be far smaller.
        """
        rng = np.random.default_rng(0)
        probes = self.probes(rng)
        with ExitStack() as hooks:
            for fold in self.surgery.folds:
                if isinstance(fold.old_layer, CONVOLUTIONS):
                    hooks.enter_context(fold.old_layer.register_forward_pre_hook(partial(_levelled, fold.retired)))
            before = self._fold(probes)
        is_finite = before.isfinite()
        allowed = TOLERANCE * max(scale, 1.0, float(before.where(is_finite, 0.0).abs().max()))
        after = self.new(self.carried(from_entries(probes), self._new_features(rng)))
        moved = float((after - before).where(is_finite, 0.0).abs().nan_to_num(th.inf).max())
        if moved > allowed:
            raise GrowthError(
                f"Growing a network with {culprit} would change the values of old actions, by {moved:.2g}. New "
                "features must pass through weights before anything mixes them with old ones, and absent entities, "
                "which are all zeros, must not count. Check its forward() and its input_layers()."
            )

    def settle(self, samples: Observation | None) -> Movement:
        """Fold the means of retired features into biases, and measure how far old values have moved.

        :param samples: Typical old observations, as the network takes them. Without any, the means are taken to be 0.
        """
        rng = np.random.default_rng(0)
        parts = self._without_retired_values(entries(samples)) if samples is not None else None
        if not parts:
            parts = self.probes(rng)
        before = self._fold(parts)
        gaps = (self.new(self.carried(from_entries(parts))) - before).abs().nan_to_num()
        return Movement(float(gaps.max()), float(gaps.mean()), float(before.abs().nan_to_num().mean()))

    def probes(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Arbitrary old observations, in which retired features rest."""
        probes = {}
        changes = {self.growth.old_keys[key]: change for key, change in self.growth.entries.items()}
        for key, space in entries(self.growth.old_space).items():
            values = _arbitrary(space, rng)
            kept = changes[key].elements.kept if key in changes else np.array([], int)
            if isinstance(space, spaces.Discrete):
                shown = kept if self.known is None else np.intersect1d(kept, self.known.elements.get(key, kept))
                values = space.start + (rng.choice(shown, N_PROBES) if len(shown) else np.zeros(N_PROBES, int))
            else:
                is_kept = np.isin(np.arange(values[0].size), kept).reshape(shape_of(space))
                values = np.where(is_kept, values, resting_value(space))
            probes[key] = values
        return probes

    def _new_features(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        values = {}
        for key, space in entries(self.growth.new_space).items():
            values[key] = _arbitrary(space, rng)
            if isinstance(space, spaces.Box) and values[key].dtype.kind == "f":
                scales = np.resize(NEW_FEATURE_SCALES, N_PROBES).reshape(-1, *[1] * len(space.shape))
                values[key] = np.clip(values[key] * scales, space.low, space.high).astype(space.dtype)
            if key in self.surgery.entity_features:
                is_absent = _new_entities(self.growth.entries[key], self.surgery.entity_features[key])
                values[key] = np.where(is_absent, resting_value(space), values[key])
        return values

    def carried(self, observations: Observation, padding: Mapping[str, np.ndarray] | None = None) -> Observation:
        """A batch of old observations as the new env would show them."""
        old = entries(observations)
        padding = padding or {}
        count = len(next(iter(old.values())))
        new = {}
        for key, space in entries(self.growth.new_space).items():
            if key in self.growth.entries:
                new[key] = self.growth.entries[key].carry(old[self.growth.old_keys[key]], padding.get(key))
            else:
                new[key] = np.broadcast_to(padding.get(key, resting_value(space)), (count, *shape_of(space))).copy()
        return from_entries(new)

    def _without_retired_values(self, samples: Mapping[str, np.ndarray]) -> dict[str, np.ndarray] | None:
        """States that had a retired Discrete value will not come again, so they must not shift the others."""
        is_kept = np.ones(len(next(iter(samples.values()))), bool)
        for key, change in self.growth.entries.items():
            if isinstance(change.old, spaces.Discrete):
                is_kept &= ~change.is_retired(samples[self.growth.old_keys[key]].ravel())
        if not is_kept.any():
            return None
        old_spaces = entries(self.growth.old_space)
        return {key: samples[key][is_kept].reshape(-1, *shape_of(space)) for key, space in old_spaces.items()}

    def _fold(self, observations: dict[str, np.ndarray]) -> th.Tensor:
        """Fold the means that the old layers' inputs have on these observations, and return the old outputs."""
        given: dict[nn.Module, list[th.Tensor]] = {fold.old_layer: [] for fold in self.surgery.folds}

        def record(layer: nn.Module, arguments: tuple[th.Tensor, ...]) -> None:
            columns = arguments[0].movedim(column_axis(layer), -1)
            given[layer].append(columns.reshape(-1, columns.shape[-1]).double().mean(dim=0))

        with ExitStack() as hooks:
            for layer in given:
                hooks.enter_context(layer.register_forward_pre_hook(record))
            outputs = self.old(from_entries(observations))
        for fold in self.surgery.folds:
            if given[fold.old_layer]:
                fold.set_means(th.stack(given[fold.old_layer]).mean(dim=0))
        return outputs


def _levelled(retired: th.Tensor, layer: nn.Module, arguments: tuple[th.Tensor, ...]) -> tuple[th.Tensor, ...]:
    """Take out of retired channels what all probes share. Centring each pixel leaves a picture that no bias matches."""
    images = arguments[0].clone()
    images[:, retired] -= images[:, retired].mean(dim=0)
    return images, *arguments[1:]


def _arbitrary(space: spaces.Space, rng: np.random.Generator) -> np.ndarray:
    """Numbers near 1, whatever the bounds: large ones would saturate a network and hide a miswired input."""
    shape = (N_PROBES, *shape_of(space))
    if isinstance(space, spaces.Discrete):
        return space.start + rng.integers(space.n, size=shape)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start + rng.integers(space.nvec, size=shape)
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        return rng.uniform(np.where(space.low < 0, -1.0, 0.0), 1.0, shape).astype(space.dtype)
    return rng.integers(256 if is_image_space(space) else 2, size=shape).astype(space.dtype)


def _new_entities(change: SpaceChange, features: Placement) -> np.ndarray:
    """Which elements of an entry belong to new entities, if each entity's own features are placed like this."""
    is_old = np.zeros(shape_of(change.new), bool)
    is_old.put(change.elements.places, True)
    for axis, placement in reversed(list(enumerate(change.axes or []))):
        if placement.size == features.size and np.array_equal(placement.index, features.index):
            return np.logical_not(is_old.any(axis=axis, keepdims=True))
    return ~is_old
