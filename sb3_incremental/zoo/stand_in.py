"""An env to load a stock model with. SB3 keeps a model's statistics in its env, which may no longer exist."""

import pickle
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv, StackedObservations, VecEnv, VecFrameStack, VecNormalize


def stand_in_env(statistics_file: Path, n_envs: int, frames: int, normalizes_stack: bool) -> VecEnv:
    """It has the old env's spaces, stacking and statistics, and cannot be stepped.

    :param normalizes_stack: Whether the ``VecNormalize`` was outside the stack of frames.
    """
    try:
        normalizer = pickle.loads(statistics_file.read_bytes())
    except pickle.UnpicklingError, EOFError:
        normalizer = None
    if not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{statistics_file} holds no VecNormalize. Give the file that its save() wrote.")
    inner_frames = frames if normalizes_stack else 1
    frame = _one_frame(normalizer.observation_space, inner_frames)
    env = DummyVecEnv([partial(_Spaces, frame, normalizer.action_space)] * n_envs)
    normalizer.set_venv(_stacked(env, inner_frames))
    return _stacked(normalizer, frames // inner_frames)


class _Spaces(gym.Env):
    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        self.observation_space = observation_space
        self.action_space = action_space


def _stacked(env: VecEnv, frames: int) -> VecEnv:
    return VecFrameStack(env, frames) if frames > 1 else env


def _one_frame(space: Any, frames: int) -> spaces.Space:
    """The space that ``VecFrameStack`` turns into this one."""
    if frames == 1:
        return space
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _one_frame(part, frames)) for key, part in space.items()])
    *_, axis = StackedObservations.compute_stacking(frames, space)
    # It repeats each bound as many times in a row as there are frames.
    firsts = np.arange(0, space.shape[axis], frames)
    return spaces.Box(space.low.take(firsts, axis), space.high.take(firsts, axis), dtype=space.dtype)
