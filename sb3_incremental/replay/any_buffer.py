"""The earlier entry points, until the agents have moved to ``as_replay``."""

from typing import Any

from sb3_incremental.replay.adapter import as_replay


def sample_foreign(buffer: Any, batch_size: int, gamma: float, env: Any) -> Any:
    return as_replay(buffer).batch(batch_size, gamma=gamma, normalizer=env)[0]


def cut_episodes(buffer: Any) -> None:
    as_replay(buffer).cut_episodes()


def grown_buffer(old: Any, growth: Any, env: Any, frame_stack: int) -> Any:
    return as_replay(old).grown(growth, env, frame_stack=frame_stack)
