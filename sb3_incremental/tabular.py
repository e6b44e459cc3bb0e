"""Tabular Q-learning with backward replay: Algorithm 1 of the m-stage paper."""

import random
from collections import deque
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_incremental.bounds import check_counts
from sb3_incremental.exploration.frontier import WINDOW, Progress, furthest
from sb3_incremental.exploration.m_stage import segments_begun
from sb3_incremental.names import unknown

TIE_RULES = ("random", "first")


class Learned(NamedTuple):
    """The table, of shape (states, actions), and the return of each training episode."""

    q_values: np.ndarray
    returns: list[float]


def q_learning(
    env: gym.Env,
    episodes: int,
    *,
    m_stages: int | None = 1,
    smooth: bool = False,
    ties: str = "random",
    gamma: float = 0.99,
    learning_rate: float = 1.0,
    seed: int | None = None,
) -> Learned:
    """Play each episode, and then update on its steps from the last to the first. ε anneals over all ``episodes``.

    :param env: With Discrete observations and actions, and a time limit.
    :param m_stages: 1 is annealed ε-greedy. None explores as :class:`Frontier` does.
    :param smooth: As in :class:`MStage`.
    :param ties: Among equal values, take a ``"random"`` action or the ``"first"``, which is wrong in our chains.
    """
    shape, time_limit = _check(env, ties)
    m = 1 if m_stages is None else m_stages
    check_counts(episodes=episodes, m_stages=m)
    # Lists and Python's generator, because NumPy's cost for each call is several times that of a step.
    table, rng = np.zeros(shape).tolist(), random.Random(seed)
    openings = [segments_begun(step, m, time_limit, smooth) for step in range(time_limit)]
    recent: deque[Progress] = deque(maxlen=WINDOW)
    returns = []
    for episode in range(episodes):
        state, _ = env.reset(seed=None if episode else seed)
        annealed, progress, trajectory = episode * m / episodes, Progress(), []
        frontier = furthest(recent) if m_stages is None else None
        for opening in openings:
            explores = progress.is_past(frontier) if frontier else rng.random() < opening - annealed
            action = int(rng.random() * shape[1]) if explores else _greedy(table[state], ties, rng)
            following, reward, terminated, truncated, _ = env.step(action)
            trajectory.append((table[state], action, float(reward), None if terminated else table[following]))
            progress.add(float(reward))
            state = following
            if terminated or truncated:
                break
        for values, action, reward, next_values in reversed(trajectory):
            target = reward if next_values is None else reward + gamma * max(next_values)
            values[action] += learning_rate * (target - values[action])
        recent.append(progress)
        returns.append(progress.earned)
    return Learned(np.array(table), returns)


def greedy_return(
    env: gym.Env, q_values: np.ndarray, episodes: int = 1, *, ties: str = "random", seed: int | None = None
) -> float:
    """The mean return of the table's greedy policy."""
    _check(env, ties)
    table, rng, earned = q_values.tolist(), random.Random(seed), 0.0
    for episode in range(episodes):
        (state, _), is_over = env.reset(seed=None if episode else seed), False
        while not is_over:
            state, reward, terminated, truncated, _ = env.step(_greedy(table[state], ties, rng))
            earned, is_over = earned + float(reward), terminated or truncated
    return earned / episodes


def _greedy(values: list[float], ties: str, rng: random.Random) -> int:
    best = max(values)
    if ties == "first" or values.count(best) == 1:
        return values.index(best)
    return rng.choice([action for action, value in enumerate(values) if value == best])


def _check(env: gym.Env, ties: str) -> tuple[tuple[int, ...], int]:
    """The shape of the env's table, and its time limit."""
    if ties not in TIE_RULES:
        raise unknown("tie rule", ties, TIE_RULES)
    both: list[Any] = [env.observation_space, env.action_space]
    if not all(isinstance(space, spaces.Discrete) and space.start == 0 for space in both):
        raise ValueError(f"A table needs Discrete spaces that start at 0, not {both}. Use a DQN agent.")
    if not env.has_wrapper_attr("_max_episode_steps"):
        raise ValueError("The env has no time limit. Make it with gym.make(..., max_episode_steps=T).")
    return tuple(int(space.n) for space in both), env.get_wrapper_attr("_max_episode_steps")
