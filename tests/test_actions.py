"""Action masks in observations and infos, and action spaces other than Discrete(n)."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toys import FAMILIES, Noise, small

from sb3_incremental import DAEDQN, IncrementalDQN, MaskFromInfo, evaluate
from sb3_incremental.masks import Masks


class Board(gym.Env):
    """Each of four cells can be taken once. Action 4 is never legal."""

    observation_space = spaces.Dict(action_mask=spaces.Box(0, 1, (5,), np.int8))
    action_space = spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.free = np.array([1, 1, 1, 1, 0], np.int8)
        return {"action_mask": self.free.copy()}, {}

    def step(self, action):
        assert self.free[action]
        self.free[action] = 0
        return {"action_mask": self.free.copy()}, -1.0, not self.free.any(), False, {}


@pytest.mark.parametrize("wrap", [lambda env: env, VecNormalize, lambda env: VecFrameStack(env, 2)])
@pytest.mark.parametrize("agent", [DAEDQN, *FAMILIES[1:]])
def test_a_mask_in_the_observation_is_obeyed_everywhere(agent, wrap):
    model = small(agent, wrap(make_vec_env(Board, 2))).learn(60)
    assert evaluate_policy(model, model.env, 4, deterministic=False) == (-4, 0)
    assert evaluate_policy(model.policy, model.env, 4) == (-4, 0)
    assert evaluate(model, model.env, 4, epsilon=1.0).returns == [-4] * 4


def test_a_mask_in_the_observation_keeps_actions_out_of_targets():
    model = small(IncrementalDQN, Board(), gamma=1.0, learning_starts=100).learn(1)
    with th.no_grad():
        for network, values in [(model.q_net, [0.0] * 5), (model.q_net_target, [4.0] * 4 + [100.0])]:
            network.q_net[-1].weight.zero_()
            network.q_net[-1].bias.copy_(th.tensor(values))
    model.train(1, 2)
    # The target is -1 + 4, and Huber's loss takes a half off.
    assert model.logger.name_to_value["train/loss"] == pytest.approx(2.5)


def test_an_action_mask_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match=r"has 3 entries\. Give it that size, or another name"):
        small(IncrementalDQN, Noise(spaces.Dict(action_mask=spaces.MultiBinary(4))))


def test_a_multidiscrete_mask_lists_each_components_values():
    masks = Masks(spaces.Dict(action_mask=spaces.MultiBinary(5)), spaces.MultiDiscrete([2, 3]), np.arange(6))
    assert masks.observed({"action_mask": np.array([[0, 1, 1, 0, 1]])}).tolist() == [[0, 0, 0, 1, 0, 1]]


def test_taxis_mask_reaches_predict_through_the_wrapper():
    class Legal(gym.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    (taxi,) = (name for name in gym.registry if name.startswith("Taxi"))
    model = small(DAEDQN, MaskFromInfo(Legal(gym.make(taxi, max_episode_steps=20)))).learn(60)
    assert evaluate_policy(model, model.env, 2, return_episode_rewards=True)[1] == [20, 20]
    with pytest.raises(ValueError, match="has no 'action_mask'"):
        MaskFromInfo(Noise()).reset()


class Dials(gym.Env):
    """Pays for each component that equals its goal."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, goal):
        self.action_space, self.goal = action_space, goal

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(np.sum(action == self.goal)), True, False, {}


@pytest.mark.parametrize(
    ("space", "goal"),
    [(spaces.Discrete(4, start=-2), -1), (spaces.MultiDiscrete([2, 3], start=[5, -1]), np.array([5, 1]))],
    ids=["start", "multidiscrete"],
)
@pytest.mark.parametrize("agent", [DAEDQN, *FAMILIES[1:]])
def test_other_action_spaces_learn_and_are_saved(agent, space, goal, tmp_path):
    model = small(agent, Dials(space, goal), learning_rate=1e-2, learning_starts=40).learn(150)
    model.save(tmp_path / "model")
    loaded = agent.load(tmp_path / "model")
    assert loaded.action_space == space
    np.testing.assert_array_equal(loaded.predict(0, deterministic=True)[0], goal)
    np.testing.assert_array_equal(loaded.policy.predict(np.zeros(2, int))[0], [goal, goal])


def test_too_many_combinations_are_refused_at_once():
    with pytest.raises(ValueError, match="the limit is"):
        IncrementalDQN("MlpPolicy", Dials(spaces.MultiDiscrete([10] * 9), 0))
