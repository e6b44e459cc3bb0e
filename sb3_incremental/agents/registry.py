"""Finding the class of a saved agent."""

from typing import Any

import torch as th
from stable_baselines3.common.type_aliases import GymEnv

from sb3_incremental.agents.base import IncrementalAgent
from sb3_incremental.agents.dqn import IncrementalDQN
from sb3_incremental.agents.qrdqn import IncrementalQRDQN
from sb3_incremental.agents.rainbow import IncrementalRainbow
from sb3_incremental.agents.saving import read_saved
from sb3_incremental.agents.with_strategy import DAEDQN, DAEQRDQN, DAERainbow, MStageDQN, MStageQRDQN
from sb3_incremental.files import File

#: Those with a strategy of their own come first.
AGENTS: tuple[type[IncrementalAgent], ...] = (
    *(DAEDQN, DAEQRDQN, DAERainbow, MStageDQN, MStageQRDQN),
    *(IncrementalDQN, IncrementalQRDQN, IncrementalRainbow),
)


def agent_class_of(path: File, custom_objects: dict[str, Any] | None = None) -> type[IncrementalAgent]:
    """The class that loads this zip as it is. It may be one of ours, or SB3's DQN or contrib's QR-DQN."""
    saved = read_saved(path, custom_objects)
    for agent in AGENTS:
        explores_so = agent.strategy is None or agent.strategy.name == saved.exploration["name"]
        if agent.family == saved.family and explores_so:
            return agent
    raise ValueError(f"{path} holds {saved.description}, and not a DQN, QR-DQN or Rainbow agent.")


def load_agent(
    path: File, env: GymEnv | None = None, device: th.device | str = "auto", **options: Any
) -> IncrementalAgent:
    """``load`` of the class that suits the zip."""
    agent = agent_class_of(path, options.get("custom_objects"))
    return agent.load(path, env, device, **options)
