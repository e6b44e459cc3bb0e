"""Tabular Q-learning with backward replay: Algorithm 1 of the m-stage paper."""

import random
from collections import deque
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_incremental.bounds import check_counts
from sb3_incremental.exploration.frontier import WINDOW, Progress, furthest
from sb3_incremental.exploration.m_stage import annealed_epsilon
from sb3_incremental.names import unknown

TIE_RULES = ("random", "first")
#: The state, the action, the reward, the next state, and whether that is terminal.
_Transition = tuple[int, int, float, int, bool]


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
    n_states, n_actions = _table_shape(env)
    time_limit = _time_limit(env)
    _check_ties(ties)
    check_counts(episodes=episodes)
    if m_stages is not None:
        check_counts(m_stages=m_stages)
    # Lists and Python's generator, because NumPy's cost for each call is several times that of a step.
    table = [[0.0] * n_actions for _ in range(n_states)]
    rng = random.Random(seed)
    recent: deque[Progress] = deque(maxlen=WINDOW)
    returns = []
    for episode in range(episodes):
        state, _ = env.reset(seed=seed if episode == 0 else None)
        frontier = furthest(recent) if m_stages is None else Progress()
        progress = Progress()
        trajectory: list[_Transition] = []
        for step in range(time_limit):
            if m_stages is None:
                explores = progress.is_past(frontier)
            else:
                explores = rng.random() < annealed_epsilon(step, episode / episodes, m_stages, time_limit, smooth)
            action = int(rng.random() * n_actions) if explores else _greedy(table[state], ties, rng)
            next_state, reward, terminated, truncated, _ = env.step(action)
            trajectory.append((state, action, float(reward), next_state, terminated))
            progress.add(float(reward))
            state = next_state
            if terminated or truncated:
                break
        _update_backwards(table, trajectory, gamma, learning_rate)
        recent.append(progress)
        returns.append(progress.earned)
    return Learned(np.array(table), returns)


def _update_backwards(
    table: list[list[float]], trajectory: list[_Transition], gamma: float, learning_rate: float
) -> None:
    for state, action, reward, next_state, terminated in reversed(trajectory):
        target = reward if terminated else reward + gamma * max(table[next_state])
        table[state][action] += learning_rate * (target - table[state][action])


def greedy_return(
    env: gym.Env, q_values: np.ndarray, episodes: int = 1, *, ties: str = "random", seed: int | None = None
) -> float:
    """The mean return of the table's greedy policy."""
    if q_values.shape != _table_shape(env):
        raise ValueError(f"This env needs a table of shape {_table_shape(env)}, not {q_values.shape}.")
    time_limit = _time_limit(env)
    _check_ties(ties)
    check_counts(episodes=episodes)
    table = q_values.tolist()
    rng = random.Random(seed)
    earned = 0.0
    for episode in range(episodes):
        state, _ = env.reset(seed=seed if episode == 0 else None)
        for _step in range(time_limit):
            state, reward, terminated, truncated, _ = env.step(_greedy(table[state], ties, rng))
            earned += float(reward)
            if terminated or truncated:
                break
    return earned / episodes


def _greedy(values: list[float], ties: str, rng: random.Random) -> int:
    best = max(values)
    if ties == "first" or values.count(best) == 1:
        return values.index(best)
    return rng.choice([action for action, value in enumerate(values) if value == best])


def _table_shape(env: gym.Env) -> tuple[int, int]:
    return _size(env.observation_space), _size(env.action_space)


def _size(space: spaces.Space) -> int:
    if not isinstance(space, spaces.Discrete) or space.start != 0:
        raise ValueError(f"A table needs Discrete spaces that start at 0, not {space}. Use a DQN agent.")
    return int(space.n)


def _time_limit(env: gym.Env) -> int:
    if not env.has_wrapper_attr("_max_episode_steps"):
        raise ValueError("The env has no time limit. Make it with gym.make(..., max_episode_steps=T).")
    return env.get_wrapper_attr("_max_episode_steps")


def _check_ties(ties: str) -> None:
    if ties not in TIE_RULES:
        raise unknown("tie rule", ties, TIE_RULES)
