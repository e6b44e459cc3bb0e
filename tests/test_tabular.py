import gymnasium as gym
import numpy as np
import pytest
from toys import Noise

from sb3_incremental import m_stage_epsilon
from sb3_incremental.tabular import greedy_return, q_learning


class Recording(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.episodes = []

    def reset(self, **options):
        self.episodes.append([])
        self.state, info = super().reset(**options)
        return self.state, info

    def step(self, action):
        following, reward, terminated, *rest = super().step(action)
        self.episodes[-1].append((self.state, action, reward, following, terminated))
        self.state = following
        return following, reward, terminated, *rest


@pytest.mark.parametrize("env_id", ["SymmetricChain-v0", "LavaWorld-v0"])
def test_the_table_equals_a_naive_backward_replay(env_id):
    env = Recording(gym.make(env_id))
    learned = q_learning(env, 300, m_stages=3, gamma=0.9, learning_rate=0.5, seed=0)
    table = np.zeros_like(learned.q_values)
    for episode in env.episodes:
        for state, action, reward, following, terminated in episode[::-1]:
            table[state, action] += 0.5 * (
                reward + 0.9 * table[following].max() * (not terminated) - table[state, action]
            )
    assert table.max() > 0.5
    assert learned.q_values == pytest.approx(table)
    assert learned.returns == [sum(step[2] for step in episode) for episode in env.episodes]


def test_a_chain_is_learned_to_its_exact_values():
    env = gym.make("AsymmetricChain-v0", n_tasks=2, task_length=2)
    table = q_learning(env, 500, m_stages=2, ties="first", gamma=0.5, seed=0).q_values
    assert table[1:5].tolist() == [[0, 0.625], [0, 1.25], [0, 0.5], [0, 1]]
    assert greedy_return(env, table) == 2


def test_exploration_follows_the_schedule():
    env = Recording(gym.wrappers.TimeLimit(Noise(gym.spaces.Discrete(1), 1000, reward=0.0, length=99), 4))
    q_learning(env, 4000, m_stages=2, ties="first", seed=0)
    explored = np.array([[step[1] != 0 for step in episode] for episode in env.episodes])
    wanted = m_stage_epsilon(np.arange(4000)[:, None], np.arange(4), m_stages=2, anneal_episodes=4000, episode_length=4)
    assert explored.reshape(4, -1, 4).mean(axis=1) == pytest.approx(wanted.reshape(4, -1, 4).mean(axis=1), abs=0.04)


def test_the_tie_rule_decides_what_an_empty_table_earns():
    env, empty = gym.make("TrapChain-v0", n_tasks=1), np.zeros((4, 3))
    assert greedy_return(env, empty, 3000, ties="first") == 0
    assert greedy_return(env, empty, 3000, ties="random", seed=0) == pytest.approx(1 / 9, abs=0.02)


def test_m_stage_and_the_frontier_learn_a_chain_that_epsilon_greedy_cannot():
    env = gym.make("TrapChain-v0", n_tasks=12)
    tables = [q_learning(env, 2500, m_stages=m, ties="first", seed=0).q_values for m in (1, 12, None)]
    plain, staged, frontier = (greedy_return(env, table, ties="first") for table in tables)
    assert plain < 10 and staged == frontier == 12


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        ("CartPole-v1", {}, "Discrete"),
        ("CliffWalking-v1", {}, "no time limit"),
        ("LavaWorld-v0", {"ties": "frist"}, "first"),
    ],
)
def test_bad_input_is_refused(env_id, options, message):
    with pytest.raises(ValueError, match=message):
        q_learning(gym.make(env_id), 1, **options)
