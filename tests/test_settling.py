import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from toys import FAMILIES, Noise, Watch, assert_same_weights, box, small

from sb3_incremental import DAEDQN, ExpandingActions, GrowthError, IncrementalDQN
from sb3_incremental.learning.settling import Settling, settling_length, slow_fading_length
from sb3_incremental.replay import as_replay

GREEDY = dict(exploration_initial_eps=0, exploration_final_eps=0)


def n_old(model):
    return as_replay(model.replay_buffer).n_old


def test_the_timetable_by_hand():
    def at(steps):
        settling = Settling(1000, "fade", [3], steps=steps)
        return settling.old_share(5000, 100), settling.try_chance(4), settling.rounds(8, 16), settling.rounds(8, 128)

    assert [at(steps) for steps in (0, 250, 1000, 4000)] == [
        (0.5, 0.25, 2, 2),
        (0.375, 0.125, 8, 2),
        (0, 0, 4, 1),
        (0, 0, 1, 1),
    ]
    assert [Settling(1, "keep").old_share(count, 900) for count in (0, 100, 9000)] == [None, 0.1, 0.25]
    cases = [(100, 1), (20_000, 2), (20_000, 12), (160_000, 2)]
    assert [settling_length(*case) for case in cases] == [500, 2000, 3000, 6000]


def test_many_inputs_slow_the_timetable_down():
    def at(steps):
        settling = Settling(1000, "auto", n_inputs=50, slow_fading=5000, has_old_policy=True, steps=steps)
        return settling.old_share(5000, 100), settling.rounds(8, 16), settling.holds_average

    # Rounds are at most steps / 200, and at most 4000 / steps.
    assert [at(steps) for steps in (0, 499, 1000, 2500, 5000)] == [
        (0.5, 2, True),
        (pytest.approx(0.2505), 2, True),
        (0.2, 4, False),
        (0.125, 2, False),
        (0, 1, False),
    ]
    assert at(4999)[1] == 2
    cases = [(20_000, 50, 10), (20_000, 500, 10), (20_000, 4, 200)]
    assert [slow_fading_length(*case) for case in cases] == [5000, 20_000, 6000]


@pytest.mark.parametrize("agent", FAMILIES)
def test_a_grown_agent_makes_extra_updates_with_extra_target_copies(agent):
    model = small(agent, Noise(), settling_steps=40, settling_updates=2, learning_starts=0).learn(20)
    model.expand(Noise(n_actions=4)).learn(40)
    # Two rounds while 2 * 20 / steps rounds to 2, which is for 26 steps.
    assert model._n_updates == model._n_calls == 20 + 40 + 26


def test_returns_are_one_step_long_for_a_while_after_new_actions():
    # With no values to bootstrap from, Huber's loss is the size of the return less 1/2.
    options = dict(n_steps=3, gamma=1, learning_rate=0, settling_steps=10, settling_updates=1)
    model = small(IncrementalDQN, Noise(length=1000), **options).learn(12)
    for parameter in model.policy.parameters():
        parameter.detach().zero_()
    watch = Watch(lambda model: model.logger.name_to_value["train/loss"])
    model.expand(Noise(n_actions=4, length=1000)).learn(25, watch)
    assert watch.seen[10:20] == pytest.approx([0.5] * 10)
    assert min(watch.seen[20:]) > 1.5


@pytest.mark.parametrize(("n_actions", "held"), [(3, 20), (4, 48)])
def test_the_old_policy_predicts_at_first_and_for_longer_with_new_actions(n_actions, held):
    model = small(IncrementalDQN, Noise(), preset="steady", settling_steps=80).learn(20)
    model.expand(Noise(box(4), n_actions))
    states = np.ones((1, 4))
    before = model.q_values(states)
    updates_before = model._n_updates
    assert np.array_equal(model.learn(held - 1).q_values(states), before)
    assert model._n_updates > updates_before
    assert not np.array_equal(model.learn(1).q_values(states), before)


def test_the_average_starts_anew_when_it_gives_up_the_old_policy():
    options = dict(preset="steady", settling_steps=80, settling_updates=1, gradient_steps=1)
    model = small(IncrementalDQN, Noise(), **options).learn(100)
    model.expand(Noise(box(4))).learn(19)
    assert not th.equal(model.policy.average_net.q_net[0].weight, model.q_net.q_net[0].weight)
    model.learn(1)
    th.testing.assert_close(model.policy.average_net.state_dict(), model.q_net.state_dict(), atol=0, rtol=0)


def test_keep_is_the_papers_rule():
    env = Noise(spaces.Box(5, 6, (4,)), n_actions=4)
    model = small(IncrementalDQN, Noise(), learning_rate=0, learning_starts=0, old_replay="keep", **GREEDY).learn(20)
    model.expand(env).learn(100)
    assert (model._n_updates, n_old(model), env.taken.count(3)) == (120, 20, 0)
    assert not model.replay_buffer.observations[:20, 0, 3].any()


def test_drop_forgets_at_once_and_a_wrong_value_changes_nothing():
    model = small(IncrementalDQN, Noise()).learn(20)
    with pytest.raises(GrowthError, match="fade"):
        model.expand(Noise(box(4)), old_replay="faded")
    assert (model.stage, model.replay_buffer.size()) == (0, 20)
    assert model.expand(Noise(box(4)), old_replay="drop").replay_buffer.size() == 0
    assert model.old_replay == "auto"


def test_old_transitions_read_a_sensors_mean_and_a_flags_zero_until_they_are_dropped():
    space = spaces.Dict({"a": box(3), "flag": spaces.MultiBinary(1), "price": spaces.Box(90, 110, (1,))})
    model = small(IncrementalDQN, Noise(spaces.Dict({"a": box(3)})), settling_steps=60, settling_updates=1).learn(30)
    model.expand(Noise(space)).learn(50)
    old = as_replay(model.replay_buffer).some_observations(30, "old")
    assert old["price"].ravel().tolist() == pytest.approx([100] * 30, abs=3)
    assert not old["flag"].any()
    assert (n_old(model.learn(12)), model.replay_buffer.size()) == (0, 62)


class Paying(Noise):
    """One step, with a reward that varies a little around its own."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + self.np_random.normal(0, 0.1), *rest


@pytest.mark.parametrize(("rule", "reward", "kept"), [("auto", -1, 150), ("auto", -2, 0), ("fade", -1, 0)])
def test_auto_keeps_old_transitions_only_if_the_rewards_are_as_they_were(rule, reward, kept):
    options = dict(settling_steps=100, settling_updates=2, learning_rate=1e-2)
    model = small(IncrementalDQN, Paying(spaces.Discrete(1), length=1), **options).learn(150)
    model.expand(Paying(spaces.Discrete(1), n_actions=4, reward=reward, length=1), old_replay=rule).learn(110)
    assert n_old(model) == kept


@pytest.mark.parametrize(("rule", "reward", "fading"), [("auto", -1, 700), ("auto", -3, 500), ("fade", -1, 500)])
def test_old_transitions_of_many_inputs_fade_slowly_unless_the_rewards_have_changed(rule, reward, fading):
    options = dict(learning_rate=1e-2, buffer_size=1000, train_freq=4, learning_starts=100)
    model = small(IncrementalDQN, Paying(spaces.Discrete(7), length=1), **options).learn(800)
    model.expand(Paying(spaces.Discrete(7), n_actions=4, reward=reward, length=1), old_replay=rule).learn(60)
    assert model.settling.fading == fading


def test_auto_knows_at_once_that_expanding_worlds_replay_is_true():
    model = small(DAEDQN, gym.make("ExpandingWorld-v0", max_dim=2)).learn(30)
    model.next_stage()
    model.learn(12)
    assert (model.settling.old_replay, n_old(model)) == ("keep", 30)


def test_a_stage_that_only_adds_actions_changes_no_updates_unless_older_replay_is_in_doubt():
    def staged(size):
        return ExpandingActions(Noise(box(size), n_actions=4), [[0, 1], [2], [3]])

    model = small(IncrementalDQN, staged(3), learning_starts=0).learn(10)
    model.next_stage()
    assert model.learn(10)._n_updates == 20
    model.expand(staged(4)).next_stage()
    assert model.settling.old_replay == "auto"


class WithOneBroken(Noise):
    def action_masks(self):
        return np.arange(self.action_space.n) != 3


def test_new_actions_are_tried_if_legal_and_a_second_growth_does_not_forget_them():
    options = dict(learning_rate=0, settling_steps=2000, settling_updates=1, train_freq=50, **GREEDY)
    model = small(IncrementalDQN, Noise(n_actions=2), **options).learn(50)
    env = WithOneBroken(n_actions=5)
    model.expand(Noise(n_actions=4)).expand(env, action_map=[1, 2, 0, 3]).learn(1200)
    counts = np.bincount(env.taken[:1000], minlength=5)
    # The chance falls from a half to 0, so a quarter of the steps are tries.
    assert counts[[0, 4, 3]].tolist() == pytest.approx([125, 125, 0], abs=30)
    assert counts[3] == 0
    assert set(env.taken[1000:]) <= {1, 2}


@pytest.mark.parametrize("rule", ["auto", "keep"])
def test_a_plain_learn_after_growth_goes_on_with_the_policy(rule):
    model = small(IncrementalDQN, Noise(), exploration_fraction=0.5, exploration_final_eps=0, learning_rate=0)
    env = Noise(box(4))
    watch = Watch()
    model.learn(30).expand(env, old_replay=rule).learn(10, watch)
    assert watch.seen == [0] * 10
    assert env.taken == model.predict(model.replay_buffer.observations[30:40, 0], deterministic=True)[0].tolist()


@pytest.mark.parametrize(("reward", "is_lost"), [(0.0, True), (0.5, False)])
def test_an_agent_that_finds_no_reward_any_more_explores_as_a_new_one(reward, is_lost):
    model = small(IncrementalDQN, Noise(reward=1.0), exploration_fraction=0.5, settling_updates=1, train_freq=10)
    watch = Watch()
    model.learn(30).expand(Noise(box(4), reward=reward)).learn(220, watch)
    assert watch.seen[199:202] == pytest.approx([0.05, 1, 0.905] if is_lost else [0.05] * 3)
    assert (n_old(model) == 0) == is_lost


def test_settling_goes_on_exactly_after_a_save(tmp_path):
    options = dict(preset="steady", settling_steps=40, settling_updates=2, n_steps=1)
    env = ExpandingActions(Noise(length=10), [[0, 1], [2]])
    model = small(DAEDQN, env, **options).learn(30)
    model.next_stage(old_replay="fade")
    model.learn(10, reset_num_timesteps=False).save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    loaded = DAEDQN.load(tmp_path / "model", ExpandingActions(Noise(length=10), [[0, 1], [2]]))
    loaded.load_replay_buffer(tmp_path / "replay")
    assert loaded.settling == Settling(
        40, "fade", [2], 3, is_same_env=True, shortens_returns=True, has_old_policy=True, steps=10, padded_at=10
    )
    for one in (model, loaded):
        one.set_random_seed(1)
        one.learn(40)
    assert_same_weights(model, loaded)


class WithSpare(gym.ActionWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(5)

    def action(self, action):
        return action % 4


@pytest.mark.filterwarnings("error:`n_steps")
def test_old_transitions_fade_out_of_a_her_buffer():
    options = dict(replay_buffer_class=HerReplayBuffer, preset="steady", settling_steps=20)
    model = small(IncrementalDQN, BitFlippingEnv(4), settling_updates=1, **options).learn(30)
    model.expand(WithSpare(BitFlippingEnv(4)), old_replay="fade").learn(15)
    assert n_old(model) == 30
    assert n_old(model.learn(15)) == 0
