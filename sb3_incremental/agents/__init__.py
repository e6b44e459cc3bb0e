"""The agents: a shell with SB3's API, which owns a learner, an actor, replay and a strategy."""

from sb3_incremental.agents.saving import IncrementalAgent

__all__ = ["IncrementalAgent"]
