"""The baseline strategies, and combinations of strategies."""

import json
import math
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from toys import FAMILIES, Forbidding, Noise, Watch, assert_same_weights, box, small

from sb3_incremental import ExpandAtSteps, ExpandingActions, IncrementalDQN, IncrementalQRDQN
from sb3_incremental.exploration import Outcome, Setting, make_exploration
from sb3_incremental.growth.change import Placement
from sb3_incremental.networks.noisy import noisy_layers

STRATEGIES = [
    *("argmin_q", "explorer", "ez_greedy", "frontier", "meta_policy", "noisy_nets", "rnd", "softmax", "ucb", "vdbe"),
    ["m_stage", "explorer", "rnd", "ez_greedy"],
]
ALWAYS = dict(learning_starts=0, exploration_initial_eps=1, exploration_final_eps=1)


def ready(spec, n_actions=3, n_envs=1, n_features=2):
    th.manual_seed(0)
    strategy = make_exploration(spec)
    strategy.setup(n_actions, n_features, n_envs, np.random.default_rng(0), fast=True)
    strategy.start(Setting(1.0, 0.0, 1.0, 10**6, None), from_scratch=True)
    return strategy


def situation(q_values, epsilon=0.0, step=1, masks=None):
    q_values = np.atleast_2d(q_values)
    steps, features = np.full(len(q_values), step), np.ones((len(q_values), 2), np.float32)
    return SimpleNamespace(
        q_values=q_values, scheduled_epsilon=epsilon, episode_steps=steps, masks=masks, features=features
    )


def outcome(actions=(0,), reward=0.0, done=False, target=0.0, next_features=None):
    rewards, dones, targets = (np.full(len(actions), value) for value in (reward, done, target))
    return Outcome(np.array(actions), rewards, dones, targets.take, lambda: np.array([next_features], np.float32))


@pytest.mark.parametrize("agent", FAMILIES)
@pytest.mark.parametrize("spec", STRATEGIES, ids=str)
def test_a_strategy_grows_with_any_agent_and_is_saved_whole(agent, spec, tmp_path):
    options = dict(exploration=spec, exploration_initial_eps=0.5, exploration_final_eps=0.5)
    model = small(agent, make_vec_env(Noise, 2), **options).learn(40)
    before = model.q_values(np.ones((1, 3)))
    model.expand(make_vec_env(lambda: Noise(box(5), 4), 2))
    assert model.q_values(np.ones((1, 5)))[:, :3] == pytest.approx(before, abs=1e-5)
    model.learn(44, reset_num_timesteps=False).save(tmp_path / "model")
    loaded = agent.load(tmp_path / "model")
    assert_same_weights(model, loaded)
    assert json.dumps(loaded.exploration.options()) == json.dumps(model.exploration.options())
    assert loaded.exploration.get_counters() == model.exploration.get_counters()
    tensors = [th.utils._pytree.tree_leaves(one.exploration.state_dict()) for one in (loaded, model)]
    assert all(th.equal(*pair) for pair in zip(*tensors, strict=True) if isinstance(pair[0], th.Tensor))


@pytest.mark.parametrize("spec", STRATEGIES, ids=str)
def test_a_strategy_takes_only_legal_actions(spec):
    # The env asserts it.
    env = Forbidding()
    small(IncrementalDQN, env, exploration=spec, exploration_fraction=1).learn(150)
    assert set(env.taken) == {0, 1, 2}


def test_argmin_q_tries_the_worst_legal_action():
    assert ready("argmin_q").act(situation([2, 0, 1], epsilon=1)) == [1]
    assert ready("argmin_q").act(situation([2, 0, 1], epsilon=1, masks=np.array([[True, False, True]]))) == [2]


def test_softmax_draws_by_boltzmann_and_adds_no_epsilon():
    values = np.tile(1e4 + 2 * np.log([1, 2, 7]), (20_000, 1))
    actions = ready({"name": "softmax", "temperature": 2}, n_envs=len(values)).act(situation(values, epsilon=1))
    assert np.bincount(actions) / len(actions) == pytest.approx([0.1, 0.2, 0.7], abs=0.01)


def test_ucb_by_hand_and_through_growth():
    strategy = ready({"name": "ucb", "c": 2}, n_actions=2)
    for action in (0, 0, 0, 0, 1):
        strategy.observe(None, outcome([action]))
    lead = 2 * (math.sqrt(math.log(5)) - math.sqrt(math.log(5) / 4))
    assert [strategy.act(situation([lead + gap, 0], epsilon=1))[0] for gap in (-0.01, 0.01)] == [1, 0]
    strategy.grow(Placement(np.array([2, 0]), 3), Placement.same(2))
    assert strategy.counts == [1, 0, 4]
    assert strategy.act(situation([100, 0, 100])) == [1]


def test_ez_greedy_durations_are_zipf_up_to_the_cap():
    strategy, durations = ready({"name": "ez_greedy", "max_repeat": 3}), []
    for _ in range(4000):
        action, durations = strategy.act(situation([0, 0, 0], epsilon=1)), [*durations, 1]
        while strategy.act(situation(np.arange(3) != action)) == action:
            assert strategy.explored
            durations[-1] += 1
    first = 6 / math.pi**2
    assert np.bincount(durations)[1:] / 4000 == pytest.approx([first, first / 4, 1 - 1.25 * first], abs=0.025)


def test_a_repetition_ends_with_its_episode():
    strategy = ready("ez_greedy")
    strategy.set_counters(strategy.get_counters() | {"repeating": [[0, 2, 50]]})
    assert [strategy.act(situation([1, 0, 0], step=step))[0] for step in (5, 6, 0, 1)] == [2, 2, 0, 0]


@pytest.mark.parametrize("error", [0.4, -3.0])
def test_vdbe_settles_at_tokics_function_of_the_error(error):
    strategy, now = ready({"name": "vdbe", "inverse_sensitivity": 0.5, "learning_rate": 0.01}), situation([1.0, 0, 0])
    for _ in range(1200):
        strategy.observe(now, outcome(target=1 + error))
    decay = math.exp(-abs(error) / 0.5)
    assert strategy.epsilon(now) == pytest.approx((1 - decay) / (1 + decay), abs=0.01)


def test_rnd_pays_for_what_is_new_also_in_a_new_feature():
    strategy = ready({"name": "rnd", "scale": 3, "learning_rate": 0.01})
    bonuses = [strategy.bonus(outcome(next_features=[1, 0]))[0] for _ in range(600)]
    assert bonuses[0] == pytest.approx(3)
    assert bonuses[-1] < 0.01
    strategy.grow(Placement.same(3), Placement(np.arange(2), 3))
    known, new = (strategy.bonus(outcome(next_features=[1, 0, added]))[0] for added in (0, 3))
    assert known < 0.01 and new > 1


def test_a_bonus_enters_replay_and_not_the_logged_return():
    model = small(IncrementalDQN, Noise(), exploration={"name": "rnd", "scale": 0.25}, learning_starts=3).learn(7)
    assert model.replay_buffer.rewards[:4, 0] == pytest.approx([-1, -1, -1, -0.75])
    assert model.ep_info_buffer[0]["r"] == -7


@pytest.mark.parametrize("agent", [IncrementalDQN, IncrementalQRDQN])
@pytest.mark.parametrize("resets", [True, False])
def test_noisy_nets_explore_by_noise_alone_which_growth_resets(agent, resets):
    env = Noise(spaces.Discrete(1))
    spec = {"name": "noisy_nets", "sigma": 2.0, "reset_at_growth": resets}
    model = small(agent, env, exploration=spec, **ALWAYS).learn(100)
    assert model.exploration_rate == 0 and set(env.taken) == {0, 1, 2}
    sigmas = noisy_layers(model.expand(Noise(spaces.Discrete(1), 4)).policy)[1].weight_sigma
    assert bool((sigmas == 2 / 16**0.5).all()) == resets


def test_the_frontier_by_hand():
    strategy, epsilons = ready({"name": "frontier", "window": 2}), []
    for rewards in ([0, 1, 0], [1, 0, 1, -5], [0, 1, 0, 0, 0, 0], [1, 0], [1, 0]):
        epsilons.append([])
        for step, reward in enumerate(rewards):
            now = situation([0, 0, 0], step=step)
            epsilons[-1].append(strategy.epsilon(now)[0])
            strategy.observe(now, outcome(reward=reward, done=step == len(rewards) - 1))
    # Nothing is known; a return of 1 is; 2 is, but not reached in 1.5 times 3 steps; 2 still is; 2 is forgotten.
    assert epsilons == [[1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0, 0, 1], [0, 0], [0, 1]]
    strategy.steps = strategy.anneal_steps
    assert strategy.epsilon(situation([0, 0, 0], step=9)) == 0


def test_smooth_m_stage_by_hand():
    spec, watch = {"name": "m_stage", "m_stages": 2, "anneal_episodes": 4, "episode_length": 3, "smooth": True}, Watch()
    small(IncrementalDQN, Noise(length=3), exploration=spec, learning_starts=0, exploration_final_eps=0).learn(
        15, watch
    )
    assert watch.seen == [1, 1, 1, 0.5, 1, 1, 0, 0.5, 1, 0, 0, 0.5, 0, 0, 0]


def test_dae_is_its_two_halves_combined():
    models = [
        small(IncrementalDQN, ExpandingActions(Noise(), [[0, 1], [2]]), exploration=spec).learn(
            300, ExpandAtSteps([99])
        )
        for spec in ("dae", ["explorer", "meta_policy"])
    ]
    assert_same_weights(*models)


def test_a_combination_has_one_parts_epsilon_and_anothers_action():
    strategy = ready([{"name": "m_stage", "m_stages": 2, "episode_length": 4, "anneal_episodes": 2}, "argmin_q"])
    strategy.observe(situation([1, 0, 2]), outcome(strategy.act(situation([1, 0, 2])), done=True))
    assert [strategy.act(situation([1, 0, 2], step=step))[0] for step in range(4)] == [2, 2, 1, 1]
    epsilons = [ready(spec).epsilon(situation([0], 0.3)) for spec in (["softmax"], ["softmax", "epsilon_greedy"])]
    assert epsilons == [0, 0.3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exploration": ["m_stage", "dae"]}, "m_stage and dae each decide when to explore"),
        ({"exploration": ["ucb", "softmax"]}, "Keep one"),
        ({"exploration": []}, "at least one"),
        ({"exploration": {"name": "softmax", "temperature": 0}}, "temperature must be above 0"),
        ({"exploration": {"name": "dae", "max_repeat": 0}}, "max_repeat"),
        ({"advantage_learning": 1.0}, "advantage_learning must be"),
        ({"first_stage": 1}, "first_stage must be from 0 to 0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        small(IncrementalDQN, Noise(), **options)


def test_noise_cannot_be_added_to_a_plain_model_and_stays_in_a_noisy_one(tmp_path):
    with pytest.raises(ValueError, match="no noisy layers"):
        small(IncrementalDQN, Noise()).set_exploration("noisy_nets")
    small(IncrementalDQN, Noise(), exploration="noisy_nets").save(tmp_path / "model")
    assert (
        len(noisy_layers(IncrementalDQN.load(tmp_path / "model", exploration="dae").expand(Noise(n_actions=4)).q_net))
        == 3
    )


class Lever(Noise):
    """One state, in which action 1 pays 1 and ends the episode, and action 0 only ends it."""

    def __init__(self):
        super().__init__(spaces.Discrete(1), 2, length=1)

    def step(self, action):
        self.reward = float(action)
        return super().step(action)


@pytest.mark.parametrize("agent", FAMILIES)
def test_advantage_learning_keeps_the_best_value_and_widens_the_gap(agent):
    rainbow = {"noisy": False} if agent.__name__.endswith("Rainbow") else {}
    model = small(agent, Lever(), advantage_learning=0.5, learning_rate=5e-3, **ALWAYS, **rainbow).learn(600)
    # Q = 0 - 0.5·(1 - Q)
    assert model.q_values(0)[0] == pytest.approx([-1, 1], abs=0.05)


def test_advantage_learning_refuses_masks_that_depend_on_the_state():
    with pytest.raises(ValueError, match="advantage_learning would"):
        small(IncrementalDQN, Forbidding(), advantage_learning=0.5).learn(5)


def test_a_model_can_start_at_a_later_stage(tmp_path):
    small(IncrementalDQN, gym.make("ExpandingWorld-v0"), first_stage=2).learn(30).save(tmp_path / "model")
    model = IncrementalDQN.load(tmp_path / "model", gym.make("ExpandingWorld-v0"))
    assert (model.stage, model.stages_left, model.q_values(np.zeros(80)).shape) == (0, 7, (1, 7))


def test_seeding_reaches_the_parts_of_a_combination():
    def actions_after_seeding(seed):
        model = small(IncrementalDQN, Noise(), exploration=["m_stage", "ez_greedy"], seed=seed)
        model.set_random_seed(5)
        situation = SimpleNamespace(masks=None)
        return [model.exploration.exploratory_actions(situation)[0] for _ in range(30)]

    assert actions_after_seeding(0) == actions_after_seeding(1)
