"""An env whose actions and features have names, for the tests of growth."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Spaces(gym.Env):
    """Random observations and rewards, in any pair of spaces. It refuses an action that is not in its space."""

    def __init__(self, observation_space, action_space, action_names=None, feature_names=None):
        self.observation_space = copy.deepcopy(observation_space)
        self.action_space = copy.deepcopy(action_space)
        self.action_names = action_names
        self.feature_names = feature_names

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert np.asarray(action, self.action_space.dtype)[()] in self.action_space
        self.steps += 1
        return self.observation_space.sample(), self.np_random.normal(), self.steps >= 7, False, {}


def named(actions, features, low=-1.0, high=1.0):
    """Each letter or list item is a name."""
    observation_space = spaces.Box(low, high, (len(features),))
    return Spaces(observation_space, spaces.Discrete(len(actions)), list(actions), list(features))


def columns(names, among):
    return [list(among).index(name) for name in names]
