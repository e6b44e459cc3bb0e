"""DQN that can grow."""

from typing import ClassVar

from stable_baselines3 import DQN
from stable_baselines3.common.policies import BasePolicy

from sb3_incremental.agents.base import IncrementalAgent
from sb3_incremental.agents.options import agent_class
from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.learning.loss import Loss


@agent_class
class IncrementalDQN(IncrementalAgent, DQN):  # type: ignore[misc]
    """SB3's ``DQN``, with the extra arguments of :class:`AgentOptions`."""

    family: ClassVar[str] = "dqn"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        name: COUNTERPARTS[policy] for name, policy in DQN.policy_aliases.items()
    }

    def _make_loss(self) -> Loss:
        return Loss()
