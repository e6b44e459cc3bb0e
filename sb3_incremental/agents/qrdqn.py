"""QR-DQN that can grow."""

from typing import ClassVar

import torch as th
from sb3_contrib import QRDQN
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.policies import BasePolicy

from sb3_incremental.agents.losses import quantile_huber
from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.agents.saving import IncrementalAgent


class IncrementalQRDQN(IncrementalAgent, QRDQN):
    """sb3-contrib's ``QRDQN``, with the extra arguments of :class:`AgentCore`."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        name: COUNTERPARTS[policy] for name, policy in QRDQN.policy_aliases.items()
    }
    parent_policy = QRDQNPolicy
    network_name = "quantile_net"

    def _expected(self, outputs: th.Tensor) -> th.Tensor:
        return outputs.mean(dim=1)

    def _errors(
        self, current: th.Tensor, following: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        losses = quantile_huber(current, th.addcmul(rewards.unsqueeze(1), discounts.unsqueeze(1), following))
        return losses, losses
