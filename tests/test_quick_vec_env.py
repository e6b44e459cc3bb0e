"""The quick ``DummyVecEnv`` against SB3's own."""

import copy
import warnings
from functools import partial

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor
from toys import Noise, box, image, small

from sb3_incremental import IncrementalDQN
from sb3_incremental.envs.quick_vec_env import QuickDummyVecEnv, quicken

SPACES = [box(3), image(2), spaces.Discrete(5), spaces.Dict(a=box(2), b=box(1)), spaces.Tuple([box(2), box(1)])]


class Reusing(Noise):
    """Gives the same info at every step, and changes all of its parts in place."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.info = {"number": 0, "array": np.zeros(2), "flat": {"a": 0}, "nested": {"list": []}}

    def step(self, action):
        self.info["number"] += 1
        self.info["array"] += 1
        self.info["flat"]["a"] += 1
        self.info["nested"]["list"].append(int(action))
        return *super().step(action)[:4], self.info


def play(env):
    env.seed(0)
    first = env.reset()
    steps = [env.step(np.array([step % 3, 1])) for step in range(7)]
    return first, steps, env.buf_obs, env.buf_rews, env.buf_dones, env.buf_infos


@pytest.mark.parametrize("space", SPACES)
def test_all_results_are_sb3s_and_no_later_step_changes_them(space):
    plain = DummyVecEnv([partial(Reusing, space, length=2), partial(Reusing, space, length=3, truncates=True)])
    quick = copy.deepcopy(plain)
    quicken(quick)
    assert type(quick) is QuickDummyVecEnv
    np.testing.assert_equal(play(quick), play(plain))


def test_learning_quickens_an_env_under_its_wrappers_but_no_subclass():
    class Own(DummyVecEnv):
        pass

    envs = [VecMonitor(DummyVecEnv([Noise])), VecMonitor(Own([Noise]))]
    for env in envs:
        small(IncrementalDQN, env).learn(1)
    assert [type(env.unwrapped) for env in envs] == [QuickDummyVecEnv, Own]


def test_an_earlier_training_env_evaluates_without_a_warning_about_its_type():
    earlier = small(IncrementalDQN, Noise()).learn(1).get_env()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        small(IncrementalDQN, Noise()).learn(1, EvalCallback(earlier))
