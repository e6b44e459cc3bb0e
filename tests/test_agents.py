"""The agents against their SB3 parents, and inside SB3's ecosystem."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback, StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.dqn.policies import DQNPolicy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import AGENTS, FAMILIES, Forbidding, Noise, assert_same_weights, box, image, samples, small, weights

from sb3_incremental import (
    DAEDQN,
    ExpandAtSteps,
    ExpandingActions,
    IncrementalDQN,
    IncrementalQRDQN,
    IncrementalRainbow,
    evaluate,
)
from sb3_incremental.learning.targets import best_next
from sb3_incremental.spaces import entries

PARTS_OFF = dict(double_q=False, dueling=False, noisy=False, categorical=False, prioritized_replay=False, n_steps=1)


@pytest.mark.parametrize(
    "space",
    [box(3), spaces.Discrete(4), image(2), spaces.Dict(a=box(2), b=image(1))],
    ids=["box", "discrete", "image", "dict"],
)
@pytest.mark.parametrize(
    ("agent", "parent", "options"),
    [(IncrementalDQN, DQN, {}), (IncrementalQRDQN, QRDQN, {}), (IncrementalRainbow, DQN, PARTS_OFF)],
)
def test_updates_give_the_parents_weights(agent, parent, options, space):
    shared = dict(
        learning_starts=100,
        max_grad_norm=0.05,
        tau=0.5,
        target_update_interval=2,
        policy_kwargs={"optimizer_kwargs": {"eps": 1e-4}},
    )
    is_rainbow_cnn = agent is IncrementalRainbow and space == image(2)
    theirs = small(parent, make_vec_env(lambda: Noise(space, truncates=True), 2), **shared).learn(40)
    if is_rainbow_cnn:
        shared["policy_kwargs"]["net_arch"] = [512, 16, 16]
    ours = small(agent, make_vec_env(lambda: Noise(space), 2), **shared, **options).learn(40)
    assert isinstance(ours, parent)
    ours.policy.load_from_vector(theirs.policy.parameters_to_vector())
    for name in ("actions", "rewards", "dones", "timeouts"):
        getattr(ours.replay_buffer, name)[:] = getattr(theirs.replay_buffer, name)
    for name in ("observations", "next_observations"):
        for key, array in entries(getattr(theirs.replay_buffer, name)).items():
            entries(getattr(ours.replay_buffer, name))[key][:20] = array[:20]
    start = theirs.policy.parameters_to_vector()

    for model in (theirs, ours):
        np.random.seed(0)
        for _ in range(4):
            model.train(1, 8)
            model._on_step()

    assert np.abs(theirs.policy.parameters_to_vector() - start).max() > 1e-3
    np.testing.assert_allclose(ours.policy.parameters_to_vector(), theirs.policy.parameters_to_vector(), atol=5e-6)
    assert ours.logger.name_to_value["train/loss"] == pytest.approx(theirs.logger.name_to_value["train/loss"], rel=1e-4)


@pytest.mark.parametrize(("agent", "parent"), [(IncrementalDQN, DQN), (DAEDQN, DQN), (IncrementalQRDQN, QRDQN)])
def test_the_same_seed_gives_the_parents_first_weights(agent, parent):
    assert_same_weights(small(agent, Noise()), small(parent, Noise()))


@pytest.mark.parametrize("part", PARTS_OFF)
def test_each_rainbow_part_switches_off_alone(part):
    def train(**options):
        return (
            small(IncrementalRainbow, Noise(), exploration_initial_eps=0, exploration_final_eps=0, **options)
            .learn(60)
            .q_values(samples(box(3)))
        )

    without = train(**{part: PARTS_OFF[part]})
    assert np.isfinite(without).all()
    assert not np.allclose(without, train(), atol=1e-5)


@pytest.mark.parametrize(("double_q", "loss"), [(False, 3.5), (True, 0.5)])
def test_double_q_lets_the_online_network_choose(double_q, loss):
    model = small(IncrementalDQN, Noise(n_actions=2, reward=1.0, length=9), gamma=0.5, double_q=double_q).learn(1)
    model.replay_buffer.actions[:] = 0
    with th.no_grad():
        for network, values in [(model.q_net, [1.0, 0.0]), (model.q_net_target, [2.0, 8.0])]:
            network.q_net[-1].weight.zero_()
            network.q_net[-1].bias.copy_(th.tensor(values))
    model.train(1, 4)
    assert model.logger.name_to_value["train/loss"] == pytest.approx(loss)


def test_priorities_become_the_td_errors():
    model = small(IncrementalDQN, Noise(length=1), prioritized_replay=True, learning_starts=100).learn(4)
    buffer = model.replay_buffer
    errors = np.abs(-1 - model.q_values(buffer.observations[:4, 0])[range(4), buffer.actions[:4, 0, 0]])
    model.train(1, 4)
    np.testing.assert_allclose(buffer.priorities.tree.weights[:4], errors**0.5, rtol=1e-4)


def test_noise_moves_actions_in_training_but_not_predictions():
    env = Noise(spaces.Discrete(1))
    model = small(IncrementalRainbow, env, learning_rate=0.0, learning_starts=0).learn(100)
    assert set(env.taken) == {0, 1, 2}
    assert len({model.q_values(0).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("agent", AGENTS)
def test_evaluation_does_not_change_what_is_learned(agent):
    def train(*callbacks):
        return weights(small(agent, make_vec_env("CartPole-v1", 2)).learn(120, list(callbacks)))

    evaluation = EvalCallback(
        make_vec_env("CartPole-v1"), eval_freq=20, n_eval_episodes=1, deterministic=False, verbose=0
    )
    assert_same_weights(train(evaluation), train())
    assert evaluation.best_mean_reward > 0


@pytest.mark.parametrize("agent", FAMILIES)
def test_sb3s_callbacks_and_helpers(agent, tmp_path):
    def make():
        return Monitor(ExpandingActions(Noise(n_actions=4), [[1, 3], [2], [0]]))

    eval_env, model = make(), small(agent, make(), learning_rate=lambda remaining: 1e-3 * remaining)
    callbacks = [
        EvalCallback(eval_env, eval_freq=10, verbose=0),
        CheckpointCallback(25, tmp_path, save_replay_buffer=True),
        ExpandAtSteps([15]),
    ]
    model.learn(100, [*callbacks, StopTrainingOnMaxEpisodes(5)], progress_bar=True)

    assert model.num_timesteps == model.replay_buffer.size() == 14 + 1 + 21
    assert model.policy.optimizer.param_groups[0]["lr"] == pytest.approx(1e-3 * 0.65)
    assert eval_env.get_wrapper_attr("stage") == agent.load(tmp_path / "rl_model_25_steps").stage == 1
    assert evaluate_policy(model, eval_env, 2) == evaluate_policy(model.policy, eval_env, 2) == (-7, 0)

    model.policy.save(tmp_path / "policy")
    policy, observations = type(model.policy).load(tmp_path / "policy"), samples(box(3))
    np.testing.assert_array_equal(policy.predict(observations)[0], model.predict(observations, deterministic=True)[0])


def test_parameters_pass_between_sb3_and_an_agent_whose_strategy_has_networks():
    ours = small(DAEDQN, Noise()).learn(30)
    theirs = DQN("MlpPolicy", Noise(), policy_kwargs=ours.policy_kwargs)
    theirs.set_parameters(ours.get_parameters())
    assert_same_weights(ours, theirs, atol=0)
    with pytest.raises(ValueError, match="do not match"):
        ours.set_parameters({"policy": theirs.policy.state_dict()})


@pytest.mark.parametrize("agent", AGENTS)
def test_set_parameters_carries_weights_and_optimiser(agent):
    first, second = small(agent, Noise()).learn(30), small(agent, Noise(), seed=1).learn(20)
    second.set_parameters(copy.deepcopy(first.get_parameters()))
    second.replay_buffer = copy.deepcopy(first.replay_buffer)
    for model in (first, second):
        np.random.seed(0)
        th.manual_seed(0)
        model.train(1, 8)
    assert_same_weights(first, second, atol=1e-7)


def test_hindsight_replay_trains_and_grows():
    model = small(DAEDQN, BitFlippingEnv(3, max_steps=4), replay_buffer_class=HerReplayBuffer).learn(42)
    model.expand(BitFlippingEnv(4, max_steps=4)).learn(20, reset_num_timesteps=False)
    assert model.replay_buffer.size() == 62
    assert model.replay_buffer.sample(8).observations["observation"].shape == (8, 4)


def test_a_users_policy_class_trains_and_grows_but_cannot_be_staged():
    class Own(DQNPolicy):
        pass

    model = DAEDQN(Own, Noise(), learning_starts=5).learn(30).expand(Noise(box(4), 5))
    assert isinstance(model.policy, Own)
    assert model.q_values(np.zeros(4)).shape == (1, 5)
    with pytest.raises(ValueError, match="Own cannot take a staged env"):
        DAEDQN(Own, ExpandingActions(Noise(), [[0], [1, 2]]))


def test_tensorboard_gets_the_exploration_metrics(tmp_path):
    small(DAEDQN, Noise(), tensorboard_log=str(tmp_path)).learn(100, log_interval=2)
    tags = EventAccumulator(str(tmp_path / "DQN_1")).Reload().Tags()["scalars"]
    assert {
        "exploration/epsilon",
        "exploration/td_error_rate",
        "exploration/positive_labels",
        "train/loss",
        "rollout/stage",
    } <= set(tags)


@pytest.mark.parametrize(
    "space", [box(3), spaces.Discrete(3), image(1, channels_last=True), spaces.Dict(a=box(2), b=spaces.Discrete(2))]
)
def test_predict_has_the_parents_shapes_and_actions(space):
    ours, theirs = small(IncrementalDQN, Noise(space)), small(DQN, Noise(space))
    for observation in (space.sample(), samples(space, 1), samples(space, 5)):
        action, expected = (model.predict(observation, deterministic=True)[0] for model in (ours, theirs))
        assert isinstance(action, np.ndarray)
        np.testing.assert_array_equal(action, expected, strict=True)


@pytest.mark.parametrize("agent", AGENTS)
def test_state_dependent_masks_are_obeyed(agent):
    model = small(agent, make_vec_env(lambda: Forbidding(truncates=True), 2), dueling=True).learn(200)
    assert np.isfinite(model.q_values(np.arange(3))).all()
    assert evaluate(model, Forbidding(), 5, epsilon=0.5).returns == [-7] * 5
    assert model.predict(0, action_masks=np.array([False, False, True]))[0] == 2


def test_masked_actions_stay_out_of_targets():
    model = small(IncrementalDQN, Forbidding(truncates=True), learning_starts=100).learn(21)
    with th.no_grad():
        model.q_net_target.q_net[-1].weight.zero_()
        model.q_net_target.q_net[-1].bias.copy_(th.tensor([9.0, 2.0, 1.0]))
    batch = model.replay_buffer.gather(np.arange(21))
    values = model.q_net_target(th.as_tensor(batch.next_observations, device=model.device)).cpu()
    best = best_next(values, values, th.as_tensor(batch.next_masks)).detach().numpy()
    # A truncated episode's last mask is lost in the reset, so that transition has no target.
    known = np.arange(21) % 7 != 6
    np.testing.assert_array_equal(batch.weights, known)
    np.testing.assert_array_equal(best[known], np.where(batch.next_observations[known, 0] == 0, 2, 9))


def test_a_nan_reward_stops_training_and_harms_nothing():
    env = Noise()
    model = small(DAEDQN, env).learn(20)
    before, env.reward = weights(model), float("nan")
    with pytest.raises(ValueError, match="step 21, the reward is NaN"):
        model.learn(5, reset_num_timesteps=False)
    assert_same_weights(model, before)
    env.reward = 1.0
    assert np.isfinite(model.learn(20, reset_num_timesteps=False).q_values(np.zeros(3))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exploration": "day"}, "Did you mean 'dae'"),
        ({"exploration": {"name": "dae", "max_epsilom": 1}}, "Did you mean 'max_epsilon'"),
        ({"exploration": {"name": "m_stage", "m_stages": 0}}, "m_stages must be"),
        ({"new_weights": "save"}, "Did you mean 'safe'"),
        ({"n_steps": 0}, "n_steps must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        IncrementalDQN("MlpPolicy", gym.make("CartPole-v1"), **options)
