"""SB3's DQN and QR-DQN policies, able to hold only what is unlocked and to have Rainbow's heads.

With none of that asked for they have their parents' layers and parameter names. Saved models
refer to these classes by name, so they must stay importable from here.
"""

from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from sb3_contrib.qrdqn import policies as quantile_policies
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.dqn import policies as dqn_policies
from torch import nn

from sb3_incremental.growth.view import Unlocked, View
from sb3_incremental.networks.extractors import ConvTrunk
from sb3_incremental.networks.heads import make_head
from sb3_incremental.spaces import entries, from_entries


class _ViewingNetwork(BasePolicy):
    """Takes the env's observations, and has outputs for the unlocked actions."""

    uses_bfloat16 = False
    view: View
    features_dim: int
    net_arch: list[int]
    activation_fn: type[nn.Module]

    def extract_features(self, obs: PyTorchObs, features_extractor: BaseFeaturesExtractor) -> th.Tensor:
        parts = entries(self.view(obs))
        inputs = from_entries(
            {key: self._preprocess(parts[key], space) for key, space in entries(self.observation_space).items()}
        )
        if not self.uses_bfloat16:
            return features_extractor(inputs)
        with th.autocast(self.device.type, th.bfloat16, cache_enabled=False):
            return features_extractor(inputs).float()

    def _preprocess(self, values: th.Tensor, space: spaces.Space) -> Any:
        if isinstance(space, spaces.Discrete):
            # SB3's one_hot reads the values back to check them, which a recording cannot repeat.
            return th.zeros(len(values), int(space.n), device=values.device).scatter_(
                1, values.long().reshape(-1, 1), 1.0
            )
        # Convolutions train faster channels-last, but a custom extractor may call view() on its activations.
        if values.ndim == 4 and type(self.features_extractor).__module__.startswith(
            ("stable_baselines3.", "sb3_incremental.")
        ):
            values = values.contiguous(memory_format=th.channels_last)
        if values.dtype == th.uint8 and self.normalize_images and is_image_space(space):
            return values.to(th.bfloat16 if self.uses_bfloat16 else th.float32).div_(255)
        return preprocess_obs(values, space, self.normalize_images)

    def _make_head(self, **options: Any) -> nn.Sequential:
        return make_head(self.features_dim, len(self.view.actions), self.net_arch, self.activation_fn, **options)


class QNetwork(_ViewingNetwork, dqn_policies.QNetwork):
    """Gives expected values. With a ``support`` they come from a distribution over its atoms."""

    support: th.Tensor | None

    def __init__(
        self,
        view: View,
        dueling: bool = False,
        noise_sigma: float | None = None,
        atoms: tuple[float, float, int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.view = view
        self.register_buffer("support", th.linspace(*atoms) if atoms else None, persistent=False)
        if dueling or noise_sigma is not None or atoms:
            self.q_net = self._make_head(per_action=atoms[2] if atoms else 1, dueling=dueling, noise_sigma=noise_sigma)

    def logits(self, obs: PyTorchObs) -> th.Tensor:
        """Shape (batch, atoms, actions)."""
        return super().forward(obs).unflatten(1, (-1, len(self.view.actions)))

    def expectation(self, logits: th.Tensor) -> th.Tensor:
        assert self.support is not None
        return (logits.softmax(dim=1) * self.support.unsqueeze(1)).sum(dim=1)

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return super().forward(obs) if self.support is None else self.expectation(self.logits(obs))


class QuantileNetwork(_ViewingNetwork, quantile_policies.QuantileNetwork):
    def __init__(self, view: View, dueling: bool = False, noise_sigma: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.view = view
        if dueling or noise_sigma is not None:
            self.quantile_net = self._make_head(per_action=self.n_quantiles, dueling=dueling, noise_sigma=noise_sigma)


class ViewingPolicy(BasePolicy):
    """Has the env's spaces, while its networks have only the ``unlocked`` part of them."""

    network_class: ClassVar[type[BasePolicy]]
    net_args: dict[str, Any]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        *args: Any,
        unlocked: Unlocked | None = None,
        head: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.unlocked, self.head = unlocked, head or {}
        super().__init__(observation_space, action_space, lr_schedule, *args, **kwargs)

    def _make_network(self) -> Any:
        view = View(self.observation_space, self.action_space, self.unlocked)
        extractor = self.features_extractor_class(view.observation_space, **self.features_extractor_kwargs)
        arguments = self._update_features_extractor(self.net_args, extractor)
        arguments.update(observation_space=view.observation_space, action_space=view.action_space)
        return self.network_class(view=view, **self.head, **arguments).to(self.device)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        online: Any = next(child for child in self.children() if isinstance(child, _ViewingNetwork))
        return online.view.env_actions[online._predict(observation, deterministic)]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"unlocked": self.unlocked, "head": self.head}


class DQNMlpPolicy(ViewingPolicy, dqn_policies.DQNPolicy):
    network_class = QNetwork
    make_q_net = ViewingPolicy._make_network


class DQNCnnPolicy(DQNMlpPolicy, dqn_policies.CnnPolicy):
    pass


class DQNMultiInputPolicy(DQNMlpPolicy, dqn_policies.MultiInputPolicy):
    pass


class RainbowCnnPolicy(DQNCnnPolicy):
    """The dense layer of 512 belongs to the head here, where it is noisy and split into the dueling streams."""

    def __init__(
        self, *args: Any, features_extractor_class: type[BaseFeaturesExtractor] = ConvTrunk, **kwargs: Any
    ) -> None:
        if features_extractor_class is not NatureCNN and kwargs.get("net_arch") is None:
            kwargs["net_arch"] = [512]
        super().__init__(*args, features_extractor_class=features_extractor_class, **kwargs)


class QRDQNMlpPolicy(ViewingPolicy, quantile_policies.QRDQNPolicy):
    network_class = QuantileNetwork
    make_quantile_net = ViewingPolicy._make_network


class QRDQNCnnPolicy(QRDQNMlpPolicy, quantile_policies.CnnPolicy):
    pass


class QRDQNMultiInputPolicy(QRDQNMlpPolicy, quantile_policies.MultiInputPolicy):
    pass


#: Our counterpart of each of SB3's policies.
COUNTERPARTS: dict[type[BasePolicy], type[BasePolicy]] = {
    dqn_policies.MlpPolicy: DQNMlpPolicy,
    dqn_policies.CnnPolicy: DQNCnnPolicy,
    dqn_policies.MultiInputPolicy: DQNMultiInputPolicy,
    quantile_policies.MlpPolicy: QRDQNMlpPolicy,
    quantile_policies.CnnPolicy: QRDQNCnnPolicy,
    quantile_policies.MultiInputPolicy: QRDQNMultiInputPolicy,
}
