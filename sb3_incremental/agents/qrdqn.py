"""QR-DQN that can grow."""

from typing import Any, ClassVar

import torch as th
from sb3_contrib import QRDQN
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_incremental.agents.base import IncrementalAgent
from sb3_incremental.agents.options import agent_class
from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.learning.loss import Loss
from sb3_incremental.learning.quantile import QuantileLoss


@agent_class
class IncrementalQRDQN(IncrementalAgent, QRDQN):  # type: ignore[misc]
    """sb3-contrib's ``QRDQN``, with the extra arguments of :class:`AgentOptions`."""

    learning_rate: float | Schedule = 5e-5
    exploration_fraction: float | None = 0.005  # type: ignore[assignment]
    exploration_final_eps: float = 0.01
    max_grad_norm: float | None = None

    family: ClassVar[str] = "qrdqn"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        name: COUNTERPARTS[policy] for name, policy in QRDQN.policy_aliases.items()
    }

    def _make_loss(self) -> Loss:
        return QuantileLoss()

    def _complete(self, given: dict[str, Any]) -> None:
        # As contrib's constructor does.
        if "optimizer_class" not in self.policy_kwargs:
            self.policy_kwargs["optimizer_class"] = th.optim.Adam
            self.policy_kwargs["optimizer_kwargs"] = {"eps": 0.01 / self.batch_size}
