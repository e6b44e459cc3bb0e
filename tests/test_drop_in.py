"""What people do with SB3's DQN: subclasses, custom policies, saved networks and introspection."""

import inspect

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from toys import AGENTS, FAMILIES, Noise, Watch, box, samples, small

from sb3_incremental import DAEDQN, DAEQRDQN, DAERainbow, ExpandingActions, IncrementalDQN, IncrementalQRDQN, MStageDQN
from sb3_incremental.learning.loss import Errors, Loss


@pytest.mark.parametrize(("agent", "parent"), [(DAEDQN, DQN), (MStageDQN, DQN), (DAEQRDQN, QRDQN)])
def test_a_constructor_starts_with_its_parents_parameters_and_defaults(agent, parent):
    ours = [(one.name, one.default) for one in inspect.signature(agent).parameters.values()]
    theirs = [(one.name, one.default) for one in inspect.signature(parent).parameters.values()]
    assert ours[: len(theirs)] == theirs


@pytest.mark.parametrize("agent", AGENTS)
def test_every_parameter_is_named_and_typed(agent):
    for parameter in inspect.signature(agent).parameters.values():
        assert parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        assert parameter.annotation is not parameter.empty


def test_a_strategys_options_show_its_defaults_and_reach_it():
    assert inspect.signature(DAERainbow).parameters["td_error_threshold"].default == 0.5
    model = small(DAEDQN, Noise(), max_epsilon=0.3, exploration={"td_error_threshold": 0.1})
    model.min_epsilon = 0.2
    strategy = model.exploration
    assert (strategy.td_error_threshold, strategy.min_epsilon, strategy.max_epsilon) == (0.1, 0.2, 0.3)
    with pytest.raises(TypeError, match="Did you mean 'gamma'"):
        DAEDQN("MlpPolicy", Noise(), gama=0.9)


@pytest.mark.parametrize(
    "options",
    [
        {"gamma": 1.01},
        {"tau": -0.1},
        {"buffer_size": 0},
        {"batch_size": 7.5},
        {"train_freq": 0},
        {"max_grad_norm": 0},
        {"learning_rate": "1e-3"},
        {"exploration_final_eps": 2},
        {"exploration_fraction": float("nan")},
        {"double_q": "no"},
    ],
    ids=str,
)
def test_a_value_out_of_range_is_refused_by_name(options, tmp_path):
    (name,) = options
    with pytest.raises(ValueError, match=f"^{name} must be"):
        small(IncrementalDQN, Noise(), **options)
    small(IncrementalDQN, Noise()).save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"^{name} must be"):
        IncrementalDQN.load(tmp_path / "model", **options)


def test_counts_may_be_floats_or_numpys_and_the_anneal_may_be_empty():
    model = small(IncrementalDQN, Noise(), buffer_size=1e2, n_steps=np.int64(2), exploration_fraction=0)
    watch = Watch()
    model.learn(15, watch)
    assert (model.replay_buffer.buffer_size, model.replay_buffer.n_steps, set(watch.seen)) == (100, 2, {0.05})


def test_an_overridden_predict_chooses_the_training_actions():
    class Shifting(DAEDQN):
        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            actions, state = super().predict(observation, state, episode_start, deterministic)
            return np.minimum(actions, 1), state

    class Passing(DAEDQN):
        def predict(self, *args, **kwargs):
            return super().predict(*args, **kwargs)

    taken = {}
    for agent in (Shifting, Passing, DAEDQN):
        env = Noise()
        small(agent, env, learning_starts=0).learn(60)
        taken[agent] = env.taken
    assert set(taken[Shifting]) == {0, 1}
    assert taken[Passing] == taken[DAEDQN]
    assert set(taken[DAEDQN]) == {0, 1, 2}


def test_overridden_hooks_of_the_loop_take_effect():
    class Own(IncrementalDQN):
        def _sample_action(self, *args):
            super()._sample_action(*args)
            return np.array([2]), np.array([1])

        def _store_transition(self, buffer, actions, observations, rewards, dones, infos):
            super()._store_transition(buffer, actions, observations, 3 * rewards, dones, infos)

        def _update_learning_rate(self, optimizer):
            optimizer.param_groups[0]["lr"] = 0.0

    env = Noise()
    model = small(Own, env)
    before = model.q_values(np.ones(3))
    buffer = model.learn(30).replay_buffer
    assert (set(env.taken), set(buffer.actions[:30].flat), set(buffer.rewards[:30].flat)) == ({2}, {1}, {-3})
    np.testing.assert_array_equal(model.q_values(np.ones(3)), before)


def test_a_subclass_may_set_epsilon_after_each_step():
    class Greedy(IncrementalDQN):
        def _on_step(self):
            super()._on_step()
            self.exploration_rate = 0.0

    env = Noise(spaces.Discrete(1))
    small(Greedy, env, learning_starts=0, learning_rate=0.0, exploration_final_eps=1.0).learn(40)
    assert len(set(env.taken[1:])) == 1


def test_a_users_loss_may_read_anything():
    scale = [1.0]

    class Scaled(Loss):
        def errors(self, *arguments):
            losses, priorities, _ = super().errors(*arguments)
            return Errors(scale[0] * losses, priorities)

    class Own(IncrementalDQN):
        def _make_loss(self):
            return Scaled()

    model = small(Own, Noise()).learn(20)
    assert model.logger.name_to_value["train/loss"] > 0
    scale[0] = 0.0
    model.train(1, 8)
    assert model.logger.name_to_value["train/loss"] == 0


def test_a_policys_own_choice_is_the_greedy_action():
    class Worst(DQNPolicy):
        def _predict(self, obs, deterministic=True):
            return self.q_net(obs).argmin(dim=1)

    env = Noise(spaces.Discrete(1))
    options = dict(learning_starts=0, learning_rate=0.0, exploration_initial_eps=0, exploration_final_eps=0)
    model = IncrementalDQN(Worst, env, buffer_size=50, **options).learn(10)
    worst = model.q_values(0).argmin()
    assert set(env.taken) == {worst} == {int(model.predict(0, deterministic=True)[0])}


def test_a_q_network_that_reads_the_observation_itself_trains_with_dae():
    class Doubling(QNetwork):
        def forward(self, obs):
            return self.q_net(2 * obs)

    class Policy(DQNPolicy):
        def make_q_net(self):
            return Doubling(**self._update_features_extractor(self.net_args))

    model = DAEDQN(Policy, Noise(), buffer_size=100, learning_starts=10).learn(40)
    expected = model.q_net.q_net(2 * th.ones(1, 3, device=model.device)).detach().cpu()
    np.testing.assert_allclose(model.q_values(np.ones(3, np.float32)), expected, atol=1e-6)
    assert model._n_updates == 8


@pytest.mark.parametrize("agent", FAMILIES)
def test_a_saved_network_loads_by_its_class(agent, tmp_path):
    network = small(agent, ExpandingActions(Noise(), [[0, 2], [1]])).learn(30).learner.online
    network.save(tmp_path / "network")
    observations = th.as_tensor(samples(box(3)), device=network.device)
    th.testing.assert_close(type(network).load(tmp_path / "network")(observations), network(observations))


@pytest.mark.parametrize("agent", [IncrementalDQN, IncrementalQRDQN])
def test_an_exported_policy_takes_any_number_of_discrete_observations(agent):
    model = small(agent, Noise(spaces.Discrete(9)), device="cpu")
    program = th.export.export(model.policy.eval(), (th.arange(2),), dynamic_shapes=({0: th.export.Dim.DYNAMIC},))
    np.testing.assert_array_equal(program.module()(th.arange(9)), model.predict(np.arange(9), deterministic=True)[0])


def test_rollouts_go_into_the_buffer_that_is_passed():
    model = small(IncrementalDQN, Noise(), train_freq=5)
    _, callback = model._setup_learn(10)
    other = ReplayBuffer(10, model.observation_space, model.action_space)
    model.collect_rollouts(model.env, callback, model.train_freq, other)
    assert (other.size(), model.replay_buffer.size()) == (5, 0)


def test_a_replaced_network_is_the_one_that_predicts():
    model, other = small(IncrementalDQN, Noise()).learn(20), small(IncrementalDQN, Noise(), seed=1)
    model.q_values(np.ones(3))
    model.policy.q_net = other.q_net
    np.testing.assert_array_equal(model.q_values(np.ones(3)), other.q_values(np.ones(3)))


def test_more_envs_than_the_target_interval_draw_sb3s_warning():
    with pytest.warns(UserWarning, match="number of environments used is greater"):
        small(IncrementalDQN, make_vec_env(Noise, 3), target_update_interval=2)


@pytest.mark.parametrize(("agent", "parent"), [(IncrementalDQN, DQN), (IncrementalQRDQN, QRDQN)])
def test_with_one_env_a_seed_gives_the_parents_whole_run(agent, parent):
    ours, theirs = (
        small(cls, make_vec_env("CartPole-v1"), exploration_fraction=0.8).learn(200) for cls in (agent, parent)
    )
    np.testing.assert_array_equal(ours.replay_buffer.actions, theirs.replay_buffer.actions)
    np.testing.assert_allclose(ours.policy.parameters_to_vector(), theirs.policy.parameters_to_vector(), atol=1e-4)
