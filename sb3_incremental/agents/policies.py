"""SB3's DQN and QR-DQN policies, with networks that can hold only what is unlocked and have Rainbow's heads.

Saved models refer to these classes by name, so they must stay importable from here.
"""

import copy
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from sb3_contrib.qrdqn import policies as quantile_policies
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.dqn import policies as dqn_policies

from sb3_incremental.growth.view import Unlocked, View
from sb3_incremental.learning.networks import QNetwork, QuantileNetwork, ViewingNetwork
from sb3_incremental.masks import Masks
from sb3_incremental.networks.extractors import ConvTrunk


class ViewingPolicy(BasePolicy):
    """Has the env's spaces, while its networks have only the ``unlocked`` part of them.

    :param head: Options of the networks. With ``weight_averaging``, the policy predicts with a third network,
        ``average_net``. The other arguments are those of SB3's policy.
    """

    network_class: ClassVar[type[ViewingNetwork]]
    net_args: dict[str, Any]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        *args: Any,
        unlocked: Unlocked | None = None,
        head: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.unlocked = unlocked
        self.head = head or {}
        super().__init__(observation_space, action_space, lr_schedule, *args, **kwargs)
        self.average_net = None
        if self.head.get("weight_averaging"):
            self.average_net = copy.deepcopy(getattr(self, self.network_class.head_name)).eval()
        view = View(observation_space, action_space, unlocked)
        self.masks = Masks(observation_space, action_space, view.actions)
        self.register_buffer("env_actions", view.env_actions, persistent=False)

    def _make_network(self) -> Any:
        view = View(self.observation_space, self.action_space, self.unlocked)
        extractor = self.features_extractor_class(view.observation_space, **self.features_extractor_kwargs)
        arguments = self._update_features_extractor(self.net_args, extractor)
        arguments.update(observation_space=view.observation_space, action_space=view.action_space)
        return self.network_class(view=view, head=self.head, **arguments).to(self.device)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        network = self.average_net or getattr(self, self.network_class.head_name)
        masks = self.masks.observed(observation)
        if masks is None:
            rows = network._predict(observation, deterministic)
        else:
            values = network(observation)
            if values.ndim == 3:
                values = values.mean(dim=1)
            rows = values.masked_fill(~masks, -th.inf).argmax(dim=1)
        return self.get_buffer("env_actions")[rows]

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
