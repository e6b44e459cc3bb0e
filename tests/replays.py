"""Helpers that the tests of replay share."""

import io
from types import SimpleNamespace

import numpy as np
from gymnasium import spaces

from sb3_incremental.growth.interface import Interface
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.replay import IncrementalReplayBuffer, as_replay
from sb3_incremental.replay.files import read_buffer, write_buffer

ACTIONS = spaces.Discrete(3)


def step(buffer, observations, next_observations, action=0, reward=0.0, done=False):
    """Add a row in which all envs have the same action, reward and end."""
    actions, rewards, dones = (np.array([value] * buffer.n_envs) for value in (action, reward, done))
    buffer.add(observations, next_observations, actions, rewards, dones, [{}] * buffer.n_envs)


def counting(buffer, numbers):
    """Add rows that go from each number to the next, with the number as reward and its remainder as action."""
    for number in numbers:
        observations = np.full((buffer.n_envs, 1), number)
        step(buffer, observations, observations + 1, action=number % 3, reward=number)
    return buffer


def grow(buffer, observation_space=None, action_space=None, n_envs=None, buffer_size=None, env=None, **maps):
    env = env or SimpleNamespace(
        observation_space=buffer.observation_space if observation_space is None else observation_space,
        action_space=buffer.action_space if action_space is None else action_space,
        num_envs=n_envs or buffer.n_envs,
    )
    old = Interface(buffer.observation_space, buffer.action_space)
    growth = find_growth(old, Interface(env.observation_space, env.action_space), **maps)
    return as_replay(buffer).grown(growth, env, buffer_size=buffer_size)


def saved(buffer, identity=None):
    file = io.BytesIO()
    write_buffer(buffer, file, identity)
    return io.BytesIO(file.getvalue())


def loaded(file, observation_space, action_space=ACTIONS, size=100, n_envs=1, identity=None, **options):
    def make_empty():
        return IncrementalReplayBuffer(size, observation_space, action_space, "cpu", n_envs, **options)

    return read_buffer(
        file, observation_space, action_space, n_envs=n_envs, buffer_size=size, make_empty=make_empty, identity=identity
    )
