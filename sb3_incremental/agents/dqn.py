"""DQN that can grow."""

from typing import ClassVar

import torch as th
from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy
from torch.nn import functional as F

from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.agents.saving import IncrementalAgent


class IncrementalDQN(IncrementalAgent, DQN):
    """SB3's ``DQN``, with the extra arguments of :class:`AgentCore`."""

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        name: COUNTERPARTS[policy] for name, policy in DQN.policy_aliases.items()
    }
    parent_policy = DQNPolicy
    network_name = "q_net"

    def _errors(
        self, current: th.Tensor, following: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        targets = th.addcmul(rewards, discounts, following)
        return F.smooth_l1_loss(current, targets, reduction="none"), targets - current.detach()
