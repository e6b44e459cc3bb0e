"""Two ways to run the emulator, which give the same grey frames and raw rewards.

A console starts a game with some no-ops, repeats each action for a few frames, and stops at the frame cap.
"""

from typing import Any

import ale_py
import cv2
import gymnasium as gym
import numpy as np
from ale_py import roms
from gymnasium import spaces

from sb3_incremental.envs.atari_rules import Rules

FRAMES_PER_SECOND = 60
NOOP = 0
INT32_MAX = np.iinfo(np.int32).max

Step = tuple[np.ndarray, float, bool, bool, dict[str, Any]]


def _frame_space(rules: Rules) -> spaces.Box:
    return spaces.Box(0, 255, (rules.screen_size, rules.screen_size, 1), np.uint8)


class NativeConsole(gym.Env):
    """ale-py's C++ preprocessing, on a thread of its own. It cannot draw, or set a mode or a difficulty.

    Each game has a vector env of size one to itself, so that it can take extra steps while the others wait.
    """

    def __init__(self, rules: Rules) -> None:
        # ale-py's stubs ask for arrays, and leave out the defaults.
        interface: Any = ale_py.ALEVectorInterface
        self._emulator = interface(
            rom_path=roms.get_rom_path(rules.rom),
            num_envs=1,
            frame_skip=rules.frame_skip,
            stack_num=1,
            img_height=rules.screen_size,
            img_width=rules.screen_size,
            # ALE's bound is exclusive.
            noop_max=rules.noop_max + 1,
            use_fire_reset=False,
            reward_clipping=False,
            max_episode_steps=min(rules.max_num_frames_per_episode, INT32_MAX - 1),
            repeat_action_probability=rules.repeat_action_probability,
            full_action_space=rules.full_action_space,
        )
        self._step_begun = False
        self.observation_space = _frame_space(rules)
        self.action_space = spaces.Discrete(len(self.get_action_meanings()))

    @staticmethod
    def can_play(rules: Rules) -> bool:
        # AirRaid has a European palette, whose greys in ALE do not follow the brightness of its colours.
        return rules.mode is None and rules.difficulty in (None, 0) and rules.rom != "air_raid"

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self._emulator.get_action_set()]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        if self._step_begun:
            self.step(NOOP)
        frames, counters = self._emulator.reset([0], [-1 if seed is None else seed % INT32_MAX])
        return frames[0, 0, :, :, None], self._info(counters)

    def begin_step(self, action: int) -> None:
        """Set the emulator going. The next :meth:`step` waits for the result."""
        self._emulator.send([action], [1.0])
        self._step_begun = True

    def step(self, action: int) -> Step:
        if not self._step_begun:
            self.begin_step(action)
        self._step_begun = False
        frames, reward, terminated, truncated, counters = self._emulator.recv()
        return frames[0, 0, :, :, None], reward.item(), terminated.item(), truncated.item(), self._info(counters)

    @staticmethod
    def _info(counters: dict[str, np.ndarray]) -> dict[str, Any]:
        return {
            "lives": counters["lives"].item(),
            "episode_frame_number": counters["episode_frame_number"].item(),
            "frame_number": counters["frame_number"].item(),
        }


def make_emulator(rules: Rules, render_mode: str | None) -> ale_py.AtariEnv:
    """ALE's own env, which takes one frame a step and never stops a game."""
    try:
        return ale_py.AtariEnv(
            rules.rom,
            mode=rules.mode,
            difficulty=rules.difficulty,
            frameskip=1,
            repeat_action_probability=rules.repeat_action_probability,
            full_action_space=rules.full_action_space,
            render_mode=render_mode,
        )
    except (RuntimeError, TypeError) as error:
        game = ale_py.AtariEnv(rules.rom).ale
        raise ValueError(
            f"ALE cannot start {rules.rom} with mode={rules.mode!r} and difficulty={rules.difficulty!r}. "
            f"The game has the modes {game.getAvailableModes()} and the difficulties {game.getAvailableDifficulties()}."
        ) from error


class PythonConsole(gym.Wrapper):
    """What :class:`NativeConsole` does, around an env from :func:`make_emulator`."""

    def __init__(self, env: gym.Env, rules: Rules) -> None:
        super().__init__(env)
        self._rules = rules
        self._frames_left = 0
        self.observation_space = _frame_space(rules)
        self.metadata = env.metadata | {"render_fps": max(FRAMES_PER_SECOND // rules.frame_skip, 1)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        screen, info = self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(self._rules.noop_max + 1)):
            screen, _, terminated, truncated, info = self.env.step(NOOP)
            if terminated or truncated:
                screen, info = self.env.reset()
        self._frames_left = self._rules.max_num_frames_per_episode
        return self._frame([screen]), info

    def step(self, action: int) -> Step:
        screens = []
        points = 0.0
        for _ in range(self._rules.frame_skip):
            screen, reward, terminated, truncated, info = self.env.step(action)
            screens.append(screen)
            points += float(reward)
            self._frames_left -= 1
            truncated = truncated or (self._frames_left <= 0 and not terminated)
            if terminated or truncated:
                break
        return self._frame(screens[-2:]), points, terminated, truncated, info

    def _frame(self, screens: list[np.ndarray]) -> np.ndarray:
        """The brighter of the screens at each pixel, since games draw some objects only every other frame."""
        grey = np.maximum.reduce([cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) for screen in screens])
        size = self._rules.screen_size
        return cv2.resize(grey, (size, size), interpolation=cv2.INTER_AREA)[:, :, None]
