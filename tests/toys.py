"""Small envs and helpers that the tests share."""

import copy

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental import (
    DAEDQN,
    DAEQRDQN,
    DAERainbow,
    IncrementalDQN,
    IncrementalQRDQN,
    IncrementalRainbow,
    MStageDQN,
    MStageQRDQN,
)

FAMILIES = [IncrementalDQN, IncrementalQRDQN, IncrementalRainbow]
AGENTS = [*FAMILIES, DAEDQN, DAEQRDQN, DAERainbow, MStageDQN, MStageQRDQN]


def box(*shape):
    return spaces.Box(-1, 1, shape, np.float32)


def image(channels, channels_last=False):
    return spaces.Box(0, 255, (36, 36, channels) if channels_last else (channels, 36, 36), np.uint8)


class Noise(gym.Env):
    """Random observations and a fixed reward. It remembers the actions that it is given."""

    def __init__(self, observation_space=None, n_actions=3, reward=-1.0, length=7, truncates=False):
        self.observation_space = copy.deepcopy(box(3) if observation_space is None else observation_space)
        self.action_space = spaces.Discrete(n_actions)
        self.reward, self.length, self.truncates, self.taken = reward, length, truncates, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.taken.append(int(action))
        self.steps += 1
        ends = self.steps >= self.length
        return self.observation_space.sample(), self.reward, ends and not self.truncates, ends and self.truncates, {}


class Forbidding(Noise):
    """In state s, action s is illegal."""

    def __init__(self, **options):
        super().__init__(spaces.Discrete(3), **options)

    def reset(self, **options):
        self.state, info = super().reset(**options)
        return self.state, info

    def step(self, action):
        assert action != self.state
        self.state, *rest = super().step(action)
        return self.state, *rest

    def action_masks(self):
        return np.arange(3) != self.state


class Matching(gym.Env):
    """Pays 1 for the action whose number is shown, for ten steps."""

    def __init__(self, n):
        self.observation_space, self.action_space = spaces.Discrete(n), spaces.Discrete(n)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.shown = 0, int(self.np_random.integers(self.action_space.n))
        return self.shown, {}

    def step(self, action):
        reward = float(action == self.shown)
        self.steps, self.shown = self.steps + 1, int(self.np_random.integers(self.action_space.n))
        return self.shown, reward, False, self.steps >= 10, {}


class Watch(BaseCallback):
    def __init__(self, read=lambda model: model.exploration_rate):
        super().__init__()
        self.read, self.seen = read, []

    def _on_step(self):
        self.seen.append(self.read(self.model))
        return True


def small(agent, env, **options):
    """A quick model whose policy suits the env."""
    space = env.observation_space
    is_image = isinstance(space, spaces.Box) and space.dtype == np.uint8
    policy = "MultiInputPolicy" if isinstance(space, spaces.Dict) else "CnnPolicy" if is_image else "MlpPolicy"
    policy_kwargs = {"net_arch": [16, 16]} | ({"n_quantiles": 5} if "QRDQN" in agent.__name__ else {})
    defaults = dict(
        seed=0,
        buffer_size=500,
        learning_starts=10,
        batch_size=8,
        train_freq=1,
        learning_rate=1e-3,
        target_update_interval=20,
    )
    return agent(policy, env, policy_kwargs=policy_kwargs | options.pop("policy_kwargs", {}), **defaults | options)


def samples(space, count=16):
    space = copy.deepcopy(space)
    space.seed(1)
    drawn = [space.sample() for _ in range(count)]
    return (
        {key: np.array([one[key] for one in drawn]) for key in space}
        if isinstance(space, spaces.Dict)
        else np.array(drawn)
    )


def weights(model):
    return {name: tensor.clone() for name, tensor in model.policy.state_dict().items()}


def assert_same_weights(first, second, atol=0.0):
    th.testing.assert_close(
        *(one if isinstance(one, dict) else weights(one) for one in (first, second)), atol=atol, rtol=0
    )
