"""Replay as users meet it: through an agent, SB3's wrappers and files on disk."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack
from toys import Noise, box

from sb3_incremental import IncrementalDQN
from sb3_incremental.replay import IncrementalReplayBuffer

QUICK = dict(buffer_size=12, learning_starts=1000, train_freq=1, policy_kwargs={"net_arch": [4]}, seed=0)


class Board(gym.Env):
    """Shows the same random numbers in a corner, whatever its shape, and zeros around them."""

    def __init__(self, shape, corner, dtype):
        self.observation_space = spaces.Box(0, 1 if dtype is bool else 255, shape, dtype)
        self.action_space = spaces.Discrete(2)
        self.corner, self.rng = corner, np.random.default_rng(0)

    def observe(self):
        observation = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        observation[tuple(map(slice, self.corner))] = self.rng.integers(3, size=self.corner)
        return observation

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1.0, self.steps == 5, False, {}


@pytest.mark.parametrize("stack", [1, 4])
@pytest.mark.parametrize(
    ("old", "new", "dtype"),
    [
        ((3,), (5,), np.float32),
        ((4, 4), (4, 5), np.float32),
        ((3, 4), (4, 5), np.float32),
        ((2, 5, 5), (4, 5, 5), np.float32),
        ((1, 9, 9), (2, 9, 9), np.uint8),
        ((13, 13, 1), (13, 13, 3), np.uint8),
        ((10, 10, 4), (10, 10, 6), bool),
    ],
)
def test_grown_replay_is_what_the_new_env_would_have_stored(old, new, dtype, stack, tmp_path):
    def env(shape):
        boards = DummyVecEnv([lambda: Board(shape, old, dtype)])
        return boards if stack == 1 else VecFrameStack(boards, stack)

    expected = IncrementalDQN("MlpPolicy", env(new), replay_buffer_class=type("Plain", (ReplayBuffer,), {}), **QUICK)
    model = IncrementalDQN("MlpPolicy", env(old), **QUICK).learn(17).expand(env(new))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    model = IncrementalDQN.load(tmp_path / "model")
    model.load_replay_buffer(tmp_path / "replay")
    expected.learn(17)
    np.testing.assert_array_equal(model.replay_buffer.observations, expected.replay_buffer.observations)
    np.testing.assert_array_equal(model.replay_buffer.next_observations, expected.replay_buffer.next_observations)


def test_a_file_from_before_a_reordering_goes_only_into_the_model_from_before_it(tmp_path):
    model = IncrementalDQN("MlpPolicy", Noise(), **QUICK).learn(6)
    stored = model.replay_buffer.observations[:6, 0].copy()
    model.save(tmp_path / "v1")
    model.save_replay_buffer(tmp_path / "replay")
    model.expand(Noise(), observation_map=[2, 0, 1]).save(tmp_path / "v2")
    with pytest.raises(ValueError, match="has the model's shapes"):
        IncrementalDQN.load(tmp_path / "v2").load_replay_buffer(tmp_path / "replay")

    model = IncrementalDQN.load(tmp_path / "v1", buffer_size=4)
    with pytest.warns(UserWarning, match="oldest 2 are left out"):
        model.load_replay_buffer(tmp_path / "replay")
    model.expand(DummyVecEnv([Noise] * 2), observation_map=[2, 0, 1])
    assert sorted(model.replay_buffer.observations.reshape(4, 3).tolist()) == sorted(stored[2:, [1, 2, 0]].tolist())


def test_the_agent_learns_from_what_a_subclass_stores_and_samples():
    class Shaping(IncrementalReplayBuffer):
        def add(self, obs, next_obs, action, reward, done, infos):
            super().add(obs, next_obs, action, reward + 2, done, infos)

        def sample(self, batch_size, env=None):
            samples = super().sample(batch_size, env)
            return samples._replace(rewards=3 * samples.rewards)

    options = QUICK | dict(learning_starts=4, learning_rate=0.05, replay_buffer_class=Shaping, prioritized_replay=True)
    model = IncrementalDQN("MlpPolicy", Noise(box(1), n_actions=1, reward=-1.0, length=1), **options).learn(150)
    assert model.q_values(np.zeros(1)) == pytest.approx(3, abs=0.2)
