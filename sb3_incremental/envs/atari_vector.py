"""Atari games that run side by side, behind SB3's VecEnv interface."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_incremental.bounds import check_counts
from sb3_incremental.envs.atari_consoles import NativeConsole, Step
from sb3_incremental.envs.quick_vec_env import QuickDummyVecEnv
from sb3_incremental.spaces import shape_of

FRAME_STACK = 4


class _StackedFrames(gym.Wrapper):
    """Gives what ``VecFrameStack`` and then ``VecTransposeImage`` would, with one copy a step."""

    def __init__(self, env: gym.Env, n_stack: int) -> None:
        super().__init__(env)
        height, width, _ = shape_of(env.observation_space)
        self.observation_space = spaces.Box(0, 255, (n_stack, height, width), np.uint8)
        self._stack = np.zeros((n_stack, height, width), np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        frame, info = self.env.reset(seed=seed, options=options)
        self._stack = np.zeros_like(self._stack)
        return self._push(frame), info

    def step(self, action: int) -> Step:
        frame, reward, terminated, truncated, info = self.env.step(action)
        return self._push(frame), float(reward), terminated, truncated, info

    def _push(self, frame: np.ndarray) -> np.ndarray:
        self._stack = np.concatenate((self._stack[1:], frame[None, :, :, 0]))
        return self._stack


def _stacked(make_game: Callable[[], gym.Env], n_stack: int) -> gym.Env:
    return _StackedFrames(make_game(), n_stack)


class AtariVecEnv(QuickDummyVecEnv):
    """Steps games one after another. Observations have the shape (frames, height, width)."""

    def __init__(self, make_games: list[Callable[[], gym.Env]], n_stack: int) -> None:
        check_counts(frame_stack=n_stack)
        super().__init__([partial(_stacked, make_game, n_stack) for make_game in make_games])
        self.n_stack = n_stack


class NativeAtariVecEnv(AtariVecEnv):
    """Starts every console's step before it waits for the first.

    :param make_games: Each gives a :class:`NativeConsole` in wrappers that leave actions as they are.
    """

    def __init__(self, make_games: list[Callable[[], gym.Env]], n_stack: int) -> None:
        super().__init__(make_games, n_stack)
        self._n_actions = int(cast(spaces.Discrete, self.action_space).n)
        self._consoles = [cast(NativeConsole, env.unwrapped) for env in self.envs]
        self._checks = self.get_attr("check_unlocked") if self.has_attr("check_unlocked") else []

    def step_async(self, actions: np.ndarray) -> None:
        """A wrong action is refused before any game has moved."""
        chosen = np.asarray(actions).tolist()
        if len(chosen) != self.num_envs or min(chosen) < 0 or max(chosen) >= self._n_actions:
            raise ValueError(
                f"This env takes {self.num_envs} actions at a time, each from 0 to {self._n_actions - 1}; got {chosen}."
            )
        for check_unlocked, action in zip(self._checks, chosen, strict=False):
            check_unlocked(action)
        for console, action in zip(self._consoles, chosen, strict=True):
            console.begin_step(action)
        self.actions = chosen
