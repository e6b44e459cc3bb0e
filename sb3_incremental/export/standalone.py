"""All that happens between the env's observation and its action, as one module that can be traced."""

import copy

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.export.signature import Input, Signature
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.spaces import MASK_KEY, entries, env_actions, from_entries


class StandalonePolicy(nn.Module):
    """A frozen copy, on the CPU, of what ``predict(deterministic=True)`` does behind the model's env wrappers."""

    actions: th.Tensor
    observed_places: th.Tensor | None
    given_places: th.Tensor | None

    def __init__(self, model: IncrementalAgent, signature: Signature) -> None:
        super().__init__()
        learner = model.learner
        self.network = copy.deepcopy(learner.predicting).cpu()
        self._loss = learner.loss
        self._keys = list(signature.observations)
        # A ModuleDict would refuse keys with a dot in them.
        self.preparations = nn.ModuleList(
            _Preparation(key, one, model.normalization) for key, one in signature.observations.items()
        )
        self.register_buffer("given_places", _tensor(signature.mask_places))
        self.register_buffer("observed_places", _tensor(learner.masks.places))
        self.register_buffer("actions", _tensor(env_actions(model.action_space, learner.view.actions)))
        self.eval().requires_grad_(False)

    def forward(self, observation: PyTorchObs, action_mask: th.Tensor | None = None) -> th.Tensor:
        raw = entries(observation)
        prepared = {key: prepare(raw[key]) for key, prepare in zip(self._keys, self.preparations, strict=True)}
        outputs = self._loss.outputs(self.network, from_entries(prepared))
        values = self._loss.values(self.network, outputs)
        if self.observed_places is not None:
            values = _masked(values, prepared[MASK_KEY], self.observed_places)
        if action_mask is not None and self.given_places is not None:
            values = _masked(values, action_mask, self.given_places)
        return self.actions[values.argmax(dim=1)]


class _Preparation(nn.Module):
    """What ``VecTransposeImage`` and ``VecNormalize`` do to one entry."""

    shift: th.Tensor | None
    scale: th.Tensor | None

    def __init__(self, key: str, raw: Input, normalization: Normalization | None) -> None:
        super().__init__()
        self._transposes = raw.transposed
        shift = None
        scale = None
        if normalization is not None and key in normalization.observations:
            shift, scale = normalization.shift_and_scale(key, raw.shape)
            self._clip = normalization.clip
        self.register_buffer("shift", _tensor(shift))
        self.register_buffer("scale", _tensor(scale))

    def forward(self, values: th.Tensor) -> th.Tensor:
        if self._transposes:
            values = values.permute(0, 3, 1, 2)
        if self.shift is None or self.scale is None:
            return values
        # VecNormalize works in doubles, which matters for a feature whose mean is large against its spread.
        normalized = (values.double() - self.shift) / self.scale
        return normalized.float().clamp(-self._clip, self._clip)


def _masked(values: th.Tensor, mask: th.Tensor, places: th.Tensor) -> th.Tensor:
    """:param places: For each column of ``values``, the places in the mask that must all be set."""
    is_legal = mask.flatten(1).float()[:, places].amin(dim=2) > 0
    return values.masked_fill(~is_legal, -th.inf)


def _tensor(array: np.ndarray | None) -> th.Tensor | None:
    return None if array is None else th.tensor(array)
