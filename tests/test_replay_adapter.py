"""SB3's buffers, HER's and subclasses of ours, behind the replay interface."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from replays import ACTIONS, counting, grow, loaded, saved, step
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import box

from sb3_incremental.replay import IncrementalReplayBuffer, as_replay
from sb3_incremental.replay.files import read_buffer


class DoublingSample(IncrementalReplayBuffer):
    def sample(self, batch_size, env=None):
        samples = super().sample(batch_size, env)
        return samples._replace(rewards=2 * samples.rewards)


class DoublingRows(IncrementalReplayBuffer):
    def _get_samples(self, batch_inds, env=None):
        samples = super()._get_samples(batch_inds, env)
        return samples._replace(rewards=2 * samples.rewards)


@pytest.mark.parametrize("kind", [DoublingSample, DoublingRows])
def test_a_subclass_is_obeyed_and_keeps_returns_priorities_masks_and_shares(kind):
    results = []
    for buffer_class in (IncrementalReplayBuffer, kind):
        buffer = counting(buffer_class(20, box(1), ACTIONS, "cpu", 2, n_steps=2, priority_exponent=1.0), range(3))
        replay = as_replay(buffer)
        replay.mark_old()
        counting(buffer, range(3, 6))
        replay.add_next_masks(np.array([[True, False, True], [False, False, False]]), earlier=np.ones(3, bool))
        replay.update_priorities(np.arange(12), np.arange(1.0, 13.0))
        np.random.seed(0)
        results.append(replay.batch(40, gamma=0.5, beta=0.7, old_share=0.1))
    (plain, plain_slots), (found, slots) = results
    np.testing.assert_equal(found, plain._replace(rewards=2 * plain.rewards))
    np.testing.assert_array_equal(slots, plain_slots)


def test_a_subclass_that_mixes_its_own_batch_cannot_have_priorities():
    class Mixing(IncrementalReplayBuffer):
        def sample(self, batch_size, env=None):
            return self._get_samples(np.array([0, 1]))._replace(actions=self.to_torch(np.array([[2], [2]])))

    buffer = counting(Mixing(9, box(1), ACTIONS, "cpu"), range(3))
    assert as_replay(buffer).batch(2, gamma=0.9)[0].actions.tolist() == [2, 2]
    buffer = counting(Mixing(9, box(1), ACTIONS, "cpu", priority_exponent=0.5), range(3))
    with pytest.raises(ValueError, match=r"Mixing.sample\(\) must return the transitions of one call"):
        as_replay(buffer).batch(2, gamma=0.9)


def test_a_subclass_keeps_its_own_column_through_growth_and_files():
    class Costs(IncrementalReplayBuffer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.costs = np.zeros_like(self.rewards)

        def add(self, obs, next_obs, action, reward, done, infos):
            self.costs[self.pos] = -reward
            super().add(obs, next_obs, action, reward, done, infos)

    buffer = grow(counting(Costs(9, box(1), ACTIONS), range(6)), action_map=[0, None, 1])
    options = dict(n_envs=1, buffer_size=5, make_empty=lambda: Costs(5, box(1), ACTIONS))
    buffer = counting(read_buffer(saved(buffer), box(1), ACTIONS, **options), [9])
    assert buffer.costs.ravel().tolist() == [0, -2, -3, -5, -9]


def her_with_episodes(lengths):
    """In step t of episode e, the goal achieved is (e, t + 1, 0), and the action is t."""
    env = DummyVecEnv([lambda: BitFlippingEnv(3)])
    buffer = HerReplayBuffer(12, env.observation_space, env.action_space, env, "cpu", n_sampled_goal=10**6)
    for episode, length in enumerate(lengths, 1):
        for time in range(length):
            before, after = (
                dict.fromkeys(env.observation_space, np.array([[episode, t, 0]])) for t in (time, time + 1)
            )
            step(buffer, before, after, action=time, done=time == 2)
    return buffer


def goals_by_state(buffer):
    """The pairs of a state and a goal that HER makes up for it."""
    np.random.seed(0)
    observations = as_replay(buffer).batch(400, gamma=0.9)[0].observations
    # The first row is a real transition.
    states, goals = observations["observation"][1:, :2].tolist(), observations["desired_goal"][1:, :2].tolist()
    return {(*state, *goal) for state, goal in zip(states, goals, strict=True)}


@pytest.mark.parametrize("n_envs", [1, 2])
def test_hindsight_goals_do_not_come_from_beyond_a_retired_action(n_envs):
    old = her_with_episodes([3, 3, 3, 3, 1])
    env = DummyVecEnv([lambda: BitFlippingEnv(3)] * n_envs)
    new = grow(old, env=env, action_map=[0, None, 2])
    states = [(1, 2), (2, 0), (2, 2), (3, 0), (3, 2), (4, 0), (4, 2), (5, 0)]
    assert goals_by_state(new) == {(episode, time, episode, time + 1) for episode, time in states}
    assert new.env is env
    assert old.ep_length.ravel().tolist() == [0] * 3 + [3] * 9


def test_hindsight_replay_loads_into_a_smaller_buffer_and_goes_on_with_its_episode():
    old = her_with_episodes([3, 3, 2])
    with pytest.warns(UserWarning, match="oldest 4 are left out"):
        new = loaded(saved(old), old.observation_space, size=4)
    new.set_env(old.env)
    assert goals_by_state(new) == {(2, 1, 2, 2), (2, 1, 2, 3), (2, 2, 2, 3)}
    as_replay(new).cut_episodes()
    assert goals_by_state(new) > {(3, 0, 3, 1), (3, 0, 3, 2), (3, 1, 3, 2)}


def test_continuous_actions_gain_a_component_at_rest_and_the_pickle_needs_only_sb3():
    buffer = ReplayBuffer(9, box(1), spaces.Box(-2, 2, (1,)), "cpu")
    step(buffer, np.zeros(1), np.zeros(1), action=0.5)
    wider = spaces.Box(np.float32([0, -2, -1]), np.float32([1, 2, 1]))
    buffer = grow(buffer, action_space=wider, action_map=[1])
    assert buffer.sample(1).actions.tolist() == [[-1, 0.5, 0]]
    assert b"sb3_incremental" not in pickle.dumps(buffer)


@pytest.mark.parametrize(("action_map", "kept"), [([0, 1, 2], [3, 4, 5, 6]), ([0, None, 1], [3, 5, 6])])
def test_sb3s_memory_saving_buffer_grows(action_map, kept):
    buffer = ReplayBuffer(5, box(1), ACTIONS, "cpu", optimize_memory_usage=True, handle_timeout_termination=False)
    buffer = grow(counting(buffer, range(7)), box(2), action_map=action_map)
    np.random.seed(0)
    batch, _ = as_replay(buffer).batch(100, gamma=0.9)
    found = np.column_stack([batch.rewards, batch.observations, batch.next_observations])
    assert np.unique(found, axis=0).tolist() == [[number, number, 0, number + 1, 0] for number in kept]


def test_sb3s_buffer_cannot_keep_masks():
    with pytest.raises(ValueError, match="ReplayBuffer cannot keep the env's action masks"):
        as_replay(ReplayBuffer(9, box(1), ACTIONS)).add_next_masks(np.ones((1, 3), bool), np.ones(3, bool))
