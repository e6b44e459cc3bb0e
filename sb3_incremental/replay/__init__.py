"""Replay with shared frames, n-step returns and priorities, in any combination. Knows no agent."""

from sb3_incremental.replay.buffer import Batch, IncrementalReplayBuffer

__all__ = ["Batch", "IncrementalReplayBuffer"]
