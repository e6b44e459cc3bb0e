"""Serving, lives, reward clipping and the score, which are the same code on either console."""

import math
import time
from functools import cache
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor

from sb3_incremental.envs.atari_consoles import NOOP, Step
from sb3_incremental.envs.atari_rules import Rules


@cache
def _minimal_meanings(rom: str) -> list[str]:
    return ale_py.AtariEnv(rom).get_action_meanings()


def _serving_actions(rules: Rules, meanings: list[str]) -> list[int]:
    """What SB3's ``FireResetEnv`` presses on the minimal action set. The full set gets the same buttons."""
    minimal = _minimal_meanings(rules.rom) if rules.full_action_space else meanings
    if "FIRE" not in minimal:
        return []
    buttons = ["FIRE", minimal[2]]
    if rules.repeat_action_probability > 0:
        # Sticky actions swallow one step in 256 whole, and Breakout would then wait for the ball until the frame cap.
        buttons.insert(0, "FIRE")
    return [meanings.index(button) for button in buttons]


class Game(gym.Wrapper):
    """Plays a console by the rules. It serves at the start and after each lost life, in steps that no agent sees."""

    def __init__(self, console: gym.Env, rules: Rules) -> None:
        super().__init__(console)
        self._rules = rules
        self._serve = _serving_actions(rules, console.get_wrapper_attr("get_action_meanings")())
        self._lives = 0
        self._next_life: tuple[np.ndarray, dict[str, Any]] | None = None
        self._score = 0.0
        self._is_new = True

    def final_score(self) -> float | None:
        """The raw score, at the end of an episode. It is None if just a life has ended."""
        return self._score if self._next_life is None else None

    def is_new_game(self) -> bool:
        return self._is_new

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Go on with the next life if one has just been lost and there is no seed. Otherwise start a new game."""
        next_life = self._next_life
        self._next_life = None
        self._is_new = next_life is None or seed is not None
        if next_life is not None and seed is None:
            return next_life
        frame, info = self.env.reset(seed=seed, options=options)
        for action in self._serve:
            frame, _, _, _, info = self.env.step(action)
        self._lives = info["lives"]
        self._score = 0.0
        return frame, info

    def step(self, action: int) -> Step:
        frame, reward, terminated, truncated, info = self.env.step(action)
        points = float(reward)
        # Some games show no lives for a few frames before they end.
        lost_a_life = 0 < info["lives"] < self._lives
        if lost_a_life:
            for press in (NOOP, *self._serve):
                if terminated or truncated:
                    break
                frame, reward, terminated, truncated, info = self.env.step(press)
                points += float(reward)
        self._lives = info["lives"]
        self._score += points
        if lost_a_life and self._rules.terminal_on_life_loss and not (terminated or truncated):
            self._next_life = (frame.copy(), dict(info))
            terminated = True
        if points and self._rules.clip_reward:
            points = math.copysign(1.0, points)
        return frame, points, terminated, truncated, info


class GameMonitor(Monitor):
    """A ``Monitor`` whose episodes are the whole games of a :class:`Game` inside it, with their raw scores.

    It goes outside all other wrappers. So it counts the agent's steps, and records a game that one of them cuts short.
    """

    _length = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        if self.env.get_wrapper_attr("is_new_game")():
            self._length = 0
        return observation, info

    def step(self, action: int) -> Step:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._length += 1
        self.total_steps += 1
        if terminated or truncated:
            score = self.env.get_wrapper_attr("final_score")()
            if score is not None:
                info["episode"] = self._record(score, info)
        return observation, float(reward), terminated, truncated, info

    def _record(self, score: float, info: dict[str, Any]) -> dict[str, Any]:
        seconds = round(time.time() - self.t_start, 6)
        self.episode_returns.append(score)
        self.episode_lengths.append(self._length)
        self.episode_times.append(seconds)
        episode = {"r": score, "l": self._length, "t": seconds}
        episode.update({key: info[key] for key in self.info_keywords})
        if self.results_writer is not None:
            self.results_writer.write_row(episode)
        return episode
