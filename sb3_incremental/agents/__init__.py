"""The agents: a shell with SB3's API, which owns a learner, an actor, replay and a strategy."""

from sb3_incremental.agents.base import IncrementalAgent
from sb3_incremental.agents.registry import load_agent

__all__ = ["IncrementalAgent", "load_agent"]
