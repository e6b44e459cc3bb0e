"""Replay with shared frames, n-step returns and priorities, in any combination. Knows no agent."""

from sb3_incremental.replay.adapter import as_replay
from sb3_incremental.replay.batch import Batch
from sb3_incremental.replay.buffer import IncrementalReplayBuffer
from sb3_incremental.replay.interface import Replay

__all__ = ["Batch", "IncrementalReplayBuffer", "Replay", "as_replay"]
