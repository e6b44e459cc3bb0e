from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from toys import FAMILIES, Noise, Watch, small

from sb3_incremental import (
    DAE,
    DAEDQN,
    DAERainbow,
    ExpandAtSteps,
    ExpandingActions,
    Exploration,
    IncrementalDQN,
    MStageDQN,
    m_stage_epsilon,
)
from sb3_incremental.exploration.meta_policy import td_error_rate


def test_m_stage_by_hand():
    schedule = m_stage_epsilon(np.arange(5)[:, None], np.arange(4), m_stages=2, anneal_episodes=4, episode_length=4)
    assert schedule.tolist() == [[1, 1, 1, 1], [0.5, 0.5, 1, 1], [0, 0, 1, 1], [0, 0, 0.5, 0.5], [0, 0, 0, 0]]


@given(m=st.integers(1, 60), anneal=st.integers(1, 500), length=st.integers(1, 60), episode=st.integers(0, 600))
def test_m_stage_equals_its_definition(m, anneal, length, episode):
    for step in range(length + 3):
        exact = sum(step >= Fraction(j * length, m) for j in range(m)) - Fraction(episode * m, anneal)
        found = m_stage_epsilon(episode, step, m_stages=m, anneal_episodes=anneal, episode_length=length)
        assert found == pytest.approx(float(min(max(exact, 0), 1)), abs=1e-12)


def test_m_stage_agent_follows_the_schedule_and_starts_again_after_growth():
    env, watch = ExpandingActions(Noise(length=4), [[0, 1], [2]]), Watch()
    model = small(
        MStageDQN, env, m_stages=2, anneal_episodes=4, episode_length=4, learning_starts=0, exploration_final_eps=0
    )
    model.learn(40, [watch, ExpandAtSteps([20])])
    assert watch.seen == 2 * [1, 1, 1, 1, 0.5, 0.5, 1, 1, 0, 0, 1, 1, 0, 0, 0.5, 0.5, 0, 0, 0, 0]


@pytest.mark.parametrize(
    "make_env",
    [lambda: Noise(length=4), lambda: gym.wrappers.TimeLimit(Noise(length=99), 4)],
    ids=["seen", "time limit"],
)
def test_m_stage_works_out_length_and_anneal(make_env):
    watch = Watch()
    small(
        MStageDQN, make_env(), m_stages=2, exploration_fraction=0.5, learning_starts=0, exploration_final_eps=0
    ).learn(40, watch)
    # The anneal takes 20 steps, so each takes 0.1 from the segments' 1 and 2.
    assert watch.seen[4:24] == pytest.approx(
        [0.6, 0.5, 1, 1, 0.2, 0.1, 1, 0.9, 0, 0, 0.6, 0.5, 0, 0, 0.2, 0.1, 0, 0, 0, 0]
    )


def test_each_env_has_its_own_step_count():
    lengths, watch = iter([2, 3]), Watch(lambda model: model.exploration.explored.tolist())
    env = make_vec_env(lambda: Noise(length=next(lengths)), 2)
    model = small(
        MStageDQN, env, m_stages=2, anneal_episodes=10**9, episode_length=2, learning_starts=0, exploration_final_eps=0
    )
    model.exploration.episodes = 10**9 // 2
    model.learn(12, watch, reset_num_timesteps=False)
    assert np.array(watch.seen).T.tolist() == [[0, 1, 0, 1, 0, 1], [0, 1, 1, 0, 1, 1]]


def test_each_env_has_its_own_coin():
    watch = Watch(lambda model: model.exploration.explored)
    options = dict(learning_starts=0, train_freq=500, exploration_initial_eps=0.3, exploration_final_eps=0.3)
    small(IncrementalDQN, make_vec_env(Noise, 2), **options).learn(4000, watch)
    explored = np.array(watch.seen)
    assert explored.mean(axis=0) == pytest.approx([0.3, 0.3], abs=0.03)
    assert explored.all(axis=1).mean() == pytest.approx(0.09, abs=0.02)


def test_training_on_does_not_stretch_the_epsilon_schedule():
    watch, model = Watch(), small(IncrementalDQN, Noise(), exploration_fraction=0.5, exploration_final_eps=0.2)
    model.learn(8, watch).learn(1000, watch, reset_num_timesteps=False)
    assert watch.seen == pytest.approx([1, 0.8, 0.6, 0.4] + [0.2] * 1004)


def test_td_error_rate_by_hand():
    rates = td_error_rate(np.array([1.0, -1.0, 3.0, 0.0, 1.0]), np.array([2.0, -2.0, -1.0, 0.0, 0.0]))
    assert rates.tolist() == pytest.approx([0.5, 0.5, 4, 0, 1e8])


@pytest.mark.parametrize(("truncates", "rate", "label"), [(False, 3.0, 1.0), (True, 1 / 3, 0.0)])
def test_dae_bootstraps_through_truncation_only(truncates, rate, label):
    options = dict(gamma=0.5, learning_starts=0, learning_rate=0.0, exploration_final_eps=1, td_error_threshold=0.5)
    model = small(DAEDQN, Noise(length=1, truncates=truncates), **options)
    with th.no_grad():
        for network in (model.q_net, model.q_net_target):
            network.q_net[-1].weight.zero_()
            network.q_net[-1].bias.fill_(-4)
    assert model.learn(8, log_interval=None).exploration.metrics() == pytest.approx(
        {"td_error_rate": rate, "positive_labels": label}
    )


@pytest.mark.parametrize("paper_rule", [False, True])
@pytest.mark.parametrize(("threshold", "epsilon"), [(0.0, 0.9), (1e9, 0.1)])
def test_meta_policy_moves_epsilon_to_the_bound_that_its_labels_ask_for(threshold, epsilon, paper_rule):
    strategy = DAE(threshold, min_epsilon=0.1, max_epsilon=0.9, learning_rate=0.02, paper_rule=paper_rule)
    model = small(IncrementalDQN, Noise(), exploration=strategy, train_freq=20).learn(400)
    assert model.exploration_rate == pytest.approx(epsilon, abs=0.01)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_sparing_the_meta_policy_changes_no_action(n_envs):
    options = dict(exploration_fraction=0.3, max_epsilon=0.5)
    sparing, asking = (small(DAEDQN, make_vec_env(Noise, n_envs), **options) for _ in range(2))
    asking.exploration.epsilon = lambda situation: DAE.epsilon(asking.exploration, situation)
    for model in (sparing, asking):
        model.set_random_seed(0)
        model.learn(300)
    assert sparing.env.get_attr("taken") == asking.env.get_attr("taken")


def with_fixed_output(network, biases):
    with th.no_grad():
        network[-1].weight.zero_()
        network[-1].bias.copy_(th.tensor(biases))


@pytest.mark.parametrize(
    ("paper_rule", "epsilon", "shares"), [(False, 0.3, [1 / 7, 2 / 7, 4 / 7]), (True, 0.5, [0, 0, 1])]
)
def test_daes_two_rules_by_hand(paper_rule, epsilon, shares):
    strategy = DAE(min_epsilon=0.1, max_epsilon=0.5, paper_rule=paper_rule)
    strategy.setup(n_actions=3, n_features=1, n_envs=4000, rng=np.random.default_rng(0), fast=False)
    with_fixed_output(strategy.meta_policy.network, [0.0])
    with_fixed_output(strategy.explorer.network, np.log([4, 2, 1]).tolist())
    situation = SimpleNamespace(features=np.zeros((4000, 1), np.float32), masks=None)
    assert strategy.epsilon(situation)[0] == pytest.approx(epsilon)
    counts = np.bincount(strategy.exploratory_actions(situation), minlength=3)
    assert (counts / 4000).tolist() == pytest.approx(shares, abs=0.02)


class Bandit(Noise):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, (1.0, 0.5, 0.0)[action], *rest


@pytest.mark.parametrize("advantage_learning", [0.0, 0.5])
def test_dae_sees_that_a_task_is_learned_even_where_a_value_is_zero(advantage_learning):
    env = Bandit(spaces.Discrete(1), length=1)
    model = small(DAEDQN, env, advantage_learning=advantage_learning, learning_rate=1e-2, exploration_final_eps=0.5)
    model.learn(200, log_interval=None).exploration.metrics()
    assert model.learn(60, log_interval=None, reset_num_timesteps=False).exploration.metrics()["positive_labels"] == 0


def test_a_model_of_format_1_keeps_the_papers_rule():
    assert DAERainbow.load(Path(__file__).parent / "data/format_1/model.zip").exploration.paper_rule


def test_explorer_learns_from_greedy_steps_and_then_avoids_their_action():
    env = Noise(spaces.Discrete(1))
    model = small(
        DAEDQN,
        env,
        learning_rate=0.0,
        learning_starts=0,
        min_epsilon=0,
        max_epsilon=0,
        exploration={"learning_rate": 0.01, "paper_rule": True},
    ).learn(200)
    (greedy,) = set(env.taken)
    model.max_epsilon = model.min_epsilon = 1
    model.learn(12, reset_num_timesteps=False)
    assert greedy not in env.taken[200:]


@dataclass
class Fixed(Exploration):
    action: int = 0

    def exploratory_actions(self, situation):
        return np.full(self.n_envs, self.action)


@pytest.mark.parametrize("agent", FAMILIES)
def test_a_users_strategy_works_with_any_agent_and_is_saved(agent, tmp_path):
    env = Noise()
    small(
        agent, env, exploration=Fixed(2), learning_starts=0, exploration_initial_eps=1, exploration_final_eps=1
    ).learn(20).save(tmp_path / "model")
    assert env.taken == [2] * 20
    assert agent.load(tmp_path / "model").exploration == Fixed(2)


@pytest.mark.parametrize("spec", ["dae", "DAE", {"name": "dae"}, DAE()])
def test_strategies_are_named_in_several_ways(spec):
    assert small(IncrementalDQN, Noise(), exploration=spec).exploration.options() == DAE().options()


def test_stochastic_predictions_do_not_use_the_training_epsilon():
    model = small(MStageDQN, Noise(), anneal_episodes=10**6, exploration_final_eps=0.15).learn(20)
    assert model.exploration_rate == pytest.approx(1, abs=0.01)
    states = np.zeros((5000, 3))
    assert (model.predict(states)[0] != model.predict(states, deterministic=True)[0]).mean() == pytest.approx(
        0.1, abs=0.02
    )
