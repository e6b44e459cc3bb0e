"""SB3's value networks, able to hold only what is unlocked and to have Rainbow's heads.

With none of that asked for they have their parents' layers and parameter names.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from sb3_contrib.qrdqn import policies as quantile_policies
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn import policies as dqn_policies
from torch import nn

from sb3_incremental.growth.view import View
from sb3_incremental.networks.heads import Layers, make_head
from sb3_incremental.networks.noisy import draw_noise
from sb3_incremental.networks.pooled_cnn import pooled_cnns
from sb3_incremental.networks.scalers import BACKGROUND_IMAGES, ValueScaler, make_feature_scalers
from sb3_incremental.spaces import entries, from_entries

# Convolutions train faster channels-last, but an extractor from elsewhere may call view() on its activations.
TAKE_CHANNELS_LAST = ("stable_baselines3.", "sb3_incremental.")
LAYER_OPTIONS = ("dueling", "noise_sigma", "layer_norm")


class ViewingNetwork(BasePolicy):
    """Takes the env's observations, and has outputs for the unlocked actions.

    Its forward pass has three options: ``noisy`` switches NoisyNets on, ``bfloat16`` runs the features extractor
    in that type, and ``features`` hands it what ``extract_features`` has already made of these observations.

    :param view: By default the network sees all of its spaces.
    :param head: Options of :func:`make_head`, and the flags ``scale_observations`` and ``scale_values``.
    """

    #: The attribute that holds the layers after the features extractor.
    head_name: ClassVar[str]
    features_dim: int
    net_arch: list[int]
    activation_fn: type[nn.Module]

    def __init__(self, view: View | None = None, head: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.view = view or View(self.observation_space, self.action_space)
        self.head_options = head or {}
        self.feature_scalers: Any = ()
        if self.head_options.get("scale_observations"):
            self.feature_scalers = make_feature_scalers(self.observation_space)
        self.value_scaler = ValueScaler() if self.head_options.get("scale_values") else None

    def _replace_head(self, per_action: int) -> None:
        options = {name: value for name, value in self.head_options.items() if name in LAYER_OPTIONS}
        n_actions = len(self.view.actions)
        head = make_head(
            self.features_dim, n_actions, self.net_arch, self.activation_fn, per_action=per_action, **options
        )
        setattr(self, self.head_name, head)

    def _run(self, obs: PyTorchObs, noisy: bool, bfloat16: bool, features: th.Tensor | None) -> th.Tensor:
        if features is None:
            features = self.extract_features(obs, self.features_extractor, bfloat16)
        head = getattr(self, self.head_name)
        outputs = head(features, draw_noise(head)) if noisy and isinstance(head, Layers) else head(features)
        return outputs if self.value_scaler is None else self.value_scaler(outputs)

    def extract_features(
        self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor, bfloat16: bool = False
    ) -> th.Tensor:
        seen = dict(entries(self.view(obs)))
        scaled = [scaler.key for scaler in self.feature_scalers]
        for key, cnn in pooled_cnns(features_extractor).items():
            if key not in scaled:
                seen[key] = cnn.shrink(seen[key])
        inputs = from_entries(self._prepare(seen, bfloat16))
        if not bfloat16:
            return features_extractor(inputs)
        with th.autocast(self.device.type, th.bfloat16, cache_enabled=False):
            return features_extractor(inputs).float()

    def _prepare(self, seen: Mapping[str, th.Tensor], bfloat16: bool = False) -> dict[str, th.Tensor]:
        """What the features extractor is given for each entry of some observations."""
        parts_spaces = entries(self.observation_space)
        prepared = {key: self._preprocess(seen[key], space, bfloat16) for key, space in parts_spaces.items()}
        for scaler in self.feature_scalers:
            prepared[scaler.key] = scaler(prepared[scaler.key])
        return prepared

    def measure(self, obs: PyTorchObs, rewards: th.Tensor, discounts: th.Tensor) -> None:
        """Show a batch of transitions to the scalers."""
        seen = entries(self.view(obs))
        for scaler in self.feature_scalers:
            scaler.measure(seen[scaler.key])
        few = {key: values[:BACKGROUND_IMAGES] for key, values in seen.items()}
        for key, cnn in pooled_cnns(self.features_extractor).items():
            cnn.background.measure(self._prepare(few)[key])
        if self.value_scaler is not None:
            self.value_scaler.measure(rewards, discounts)

    def scalers(self) -> list[nn.Module]:
        scalers = list(self.feature_scalers)
        scalers += [cnn.background for cnn in pooled_cnns(self.features_extractor).values()]
        if self.value_scaler is not None:
            scalers.append(self.value_scaler)
        return scalers

    def _preprocess(self, values: th.Tensor, space: spaces.Space, bfloat16: bool) -> Any:
        if isinstance(space, spaces.Discrete):
            # SB3's one_hot reads the values back to check them, which a recording cannot repeat.
            index = values.long().reshape(-1, 1)
            return th.zeros(index.shape[0], int(space.n), device=values.device).scatter_(1, index, 1.0)
        if values.ndim == 4 and type(self.features_extractor).__module__.startswith(TAKE_CHANNELS_LAST):
            values = values.contiguous(memory_format=th.channels_last)
        if values.dtype == th.uint8 and self.normalize_images and is_image_space(space):
            return values.to(th.bfloat16 if bfloat16 else th.float32).div_(255)
        return preprocess_obs(values, space, self.normalize_images)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"view": self.view, "head": self.head_options}


class QNetwork(ViewingNetwork, dqn_policies.QNetwork):
    """Gives action values. With ``atoms`` among its head's options, they are the means of distributions."""

    head_name = "q_net"
    #: The returns that the atoms stand for. They are saved with the weights, which mean nothing without them.
    support: th.Tensor | None

    def __init__(self, view: View | None = None, head: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(view, head, **kwargs)
        atoms = self.head_options.get("atoms")
        self.register_buffer("support", th.linspace(*atoms) if atoms else None)
        if self.head_options:
            self._replace_head(per_action=1 if self.support is None else len(self.support))

    def forward(
        self, obs: PyTorchObs, noisy: bool = False, bfloat16: bool = False, features: th.Tensor | None = None
    ) -> th.Tensor:
        if self.support is None:
            return self._run(obs, noisy, bfloat16, features)
        return self.expectation(self.logits(obs, noisy, bfloat16, features))

    def logits(
        self, obs: PyTorchObs, noisy: bool = False, bfloat16: bool = False, features: th.Tensor | None = None
    ) -> th.Tensor:
        """Shape (batch, atoms, actions)."""
        return self._run(obs, noisy, bfloat16, features).unflatten(1, (-1, len(self.view.actions)))

    def expectation(self, logits: th.Tensor) -> th.Tensor:
        assert self.support is not None
        # Softmax is several times quicker along the last axis.
        return logits.transpose(1, 2).softmax(dim=2) @ self.support

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # Format 1 left the atoms out of the weights. They never moved then, so the head's options give them.
        if self.support is not None:
            state_dict.setdefault(f"{prefix}support", self.support)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class QuantileNetwork(ViewingNetwork, quantile_policies.QuantileNetwork):
    """Gives quantiles, of shape (batch, quantiles, actions)."""

    head_name = "quantile_net"

    def __init__(self, view: View | None = None, head: dict[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(view, head, **kwargs)
        if self.head_options:
            self._replace_head(per_action=self.n_quantiles)

    def forward(
        self, obs: PyTorchObs, noisy: bool = False, bfloat16: bool = False, features: th.Tensor | None = None
    ) -> th.Tensor:
        return self._run(obs, noisy, bfloat16, features).unflatten(1, (self.n_quantiles, len(self.view.actions)))


def takes_features(network: nn.Module) -> bool:
    """False for a user's own forward pass, which may read the observations in any way."""
    return type(network).forward in (QNetwork.forward, QuantileNetwork.forward)
