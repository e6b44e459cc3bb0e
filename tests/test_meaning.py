"""A model carries what gives its weights their meaning: statistics, names, value range and architecture."""

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn
from toys import Noise, small

from sb3_incremental import DAEDQN, DAERainbow, IncrementalDQN, IncrementalRainbow, StageEvalCallback, evaluate
from sb3_incremental.agents import load_agent


class Thermostat(Noise):
    """Pays for saying whether it is above 500 degrees, which a network can tell only once that is normalised."""

    def __init__(self):
        super().__init__(spaces.Box(490, 510, (1,), np.float32), n_actions=2, length=20)

    def reset(self, **options):
        self.shown, info = super().reset(**options)
        return self.shown, info

    def step(self, action):
        reward = float(action == (self.shown[0] > 500))
        self.shown, _, *rest = super().step(action)
        return self.shown, reward, *rest


def normalized(**options):
    return VecNormalize(make_vec_env(Thermostat), **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model = small(IncrementalDQN, normalized(clip_obs=5.0), gamma=0.0, learning_rate=1e-2).learn(400)
    path = tmp_path_factory.mktemp("trained") / "model.zip"
    model.save(path)
    returns = evaluate(model, normalized(), 5, seed=0).returns
    assert np.mean(returns) > 17
    return model, path, returns


@pytest.mark.parametrize(
    "make_env",
    [Thermostat, normalized, lambda: normalized(norm_obs=False), lambda: VecNormalize(DummyVecEnv([Thermostat]))],
    ids=["raw", "fresh", "observations off", "no monitor"],
)
def test_a_loaded_model_scores_as_the_live_one(trained, make_env):
    _, path, returns = trained
    assert evaluate(IncrementalDQN.load(path), make_env(), 5, seed=0).returns == returns


@pytest.mark.parametrize("make_env", [Thermostat, normalized])
@pytest.mark.parametrize("way", ["load", "set_env", "set_parameters"])
def test_a_training_env_gets_the_statistics(trained, make_env, way):
    live, path, _ = trained
    if way == "load":
        model = IncrementalDQN.load(path, make_env())
    elif way == "set_env":
        model = IncrementalDQN.load(path)
        model.set_env(make_env())
    else:
        model = small(IncrementalDQN, make_env())
        model.set_parameters(path)
    normalizer = model.get_vec_normalize_env()
    assert (normalizer.obs_rms.mean, normalizer.clip_obs) == (live.env.obs_rms.mean, 5.0)


def test_sb3s_evaluation_on_the_raw_env_is_refused(trained):
    live, path, _ = trained
    for model in (live, IncrementalDQN.load(path)):
        with pytest.raises(ValueError, match="takes normalised observations, which lie within ±5"):
            evaluate_policy(model, make_vec_env(Thermostat), 1)
        assert model.predict(model.normalization.normalize(np.array([508.0])), deterministic=True)[0] == 1


def test_evaluating_leaves_the_statistics_as_they_were(trained):
    model, _, _ = trained
    count = model.env.obs_rms.count
    evaluate(model, model.env, 1)
    assert (model.env.obs_rms.count, model.env.training, model.env.norm_reward) == (count, True, True)


def test_the_evaluation_callback_normalises_a_raw_env(trained):
    _, path, _ = trained
    callback = StageEvalCallback(make_vec_env(Thermostat), eval_freq=1, verbose=0)
    IncrementalDQN.load(path, Thermostat()).learn(1, callback, reset_num_timesteps=False)
    assert callback.last_mean_reward > 17


def test_a_model_of_raw_observations_refuses_a_normalised_env(tmp_path):
    model = small(IncrementalDQN, Thermostat()).learn(15)
    model.save(tmp_path / "model")
    for attempt in (evaluate, IncrementalDQN.set_env, lambda _, env: IncrementalDQN.load(tmp_path / "model", env)):
        with pytest.raises(ValueError, match="learned from raw observations"):
            attempt(model, normalized())
    assert evaluate(model, normalized(norm_obs=False), 1).lengths == [20]


def test_an_env_of_the_same_shape_with_another_meaning_is_refused(tmp_path):
    def named(*names):
        env = Noise(spaces.Box(-1, 1, (2,)))
        env.feature_names = list(names)
        return env

    small(IncrementalDQN, named("load", "heat")).save(tmp_path / "model")
    with pytest.raises(ValueError, match="Feature names do not match"):
        IncrementalDQN.load(tmp_path / "model", named("heat", "load"))
    stacked = VecFrameStack(make_vec_env(lambda: Noise(spaces.Box(-1, 1, (1,)))), 2)
    with pytest.raises(ValueError, match="stacked frames do not match"):
        evaluate(IncrementalDQN.load(tmp_path / "model"), stacked)


@pytest.mark.parametrize(
    "change", [{"v_max": 5}, {"v_min": None}, {"n_atoms": 7}, {"dueling": False}, {"noisy": False}]
)
def test_load_refuses_to_change_what_the_weights_mean(change, tmp_path):
    small(IncrementalRainbow, Noise(), v_min=-3, v_max=3).save(tmp_path / "model")
    with pytest.raises(ValueError, match=f"was trained with {next(iter(change))}="):
        IncrementalRainbow.load(tmp_path / "model", **change)
    assert IncrementalRainbow.load(tmp_path / "model", v_max=3.0, double_q=False).value_range == (-3, 3)


@pytest.mark.parametrize("other", [{"v_max": 5}, {"policy_kwargs": {"activation_fn": nn.Tanh}}])
def test_weights_of_the_same_shapes_but_another_meaning_are_refused(other, tmp_path):
    small(IncrementalRainbow, Noise(), **other).save(tmp_path / "model")
    with pytest.raises(ValueError, match="was trained with"):
        small(IncrementalRainbow, Noise()).set_parameters(tmp_path / "model")


@pytest.mark.parametrize(
    ("options", "message"), [({"gama": 0.5}, "Did you mean 'gamma'"), ({"exploration": {"net_arch": [7]}}, r"\[40\]")]
)
def test_load_names_an_argument_that_it_cannot_obey(options, message, tmp_path):
    small(DAEDQN, Noise()).save(tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        DAEDQN.load(tmp_path / "model", **options)


def test_a_buffer_that_is_included_in_the_zip_comes_back(tmp_path):
    model = small(DAEDQN, Noise()).learn(15)
    model.save(tmp_path / "model", include=["replay_buffer"])
    loaded = DAEDQN.load(tmp_path / "model").replay_buffer
    assert loaded.size() == 15
    np.testing.assert_array_equal(loaded.observations, model.replay_buffer.observations)


def test_a_dqn_becomes_a_rainbow_only_when_told_which_parts_it_lacks(tmp_path):
    theirs = small(DQN, Noise()).learn(20)
    theirs.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"holds a DQN.*dueling=False, noisy=False, categorical=False"):
        DAERainbow.load(tmp_path / "model")
    model = DAERainbow.load(tmp_path / "model", Noise(), dueling=False, noisy=False, categorical=False)
    np.testing.assert_array_equal(model.policy.parameters_to_vector(), theirs.policy.parameters_to_vector())
    assert model.double_q and model.replay_buffer.is_prioritized


@pytest.mark.parametrize("agent", [DAEDQN, DAERainbow, IncrementalDQN])
def test_a_zip_tells_its_class(agent, tmp_path):
    small(agent, Noise()).save(tmp_path / "model")
    assert type(load_agent(tmp_path / "model")) is agent


class Bandit(Noise):
    def __init__(self, payouts):
        super().__init__(spaces.Discrete(1), length=1)
        self.payouts = payouts

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.payouts[action], *rest


@pytest.mark.parametrize("payouts", [(200, 300, 500), (-4e-3, -1e-3, -2e-3), (-70, 20, 0)])
def test_c51s_default_range_suits_returns_of_any_size(payouts, tmp_path):
    options = dict(learning_rate=1e-2, noisy=False, exploration_final_eps=1.0, batch_size=32)
    model = small(IncrementalRainbow, Bandit(payouts), **options).learn(300)
    np.testing.assert_allclose(model.q_values(0)[0], payouts, atol=0.05 * np.abs(payouts).max())
    model.save(tmp_path / "model")
    loaded = IncrementalRainbow.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.q_values(0), model.q_values(0))
    assert loaded.expand(Noise(spaces.Discrete(1), 4)).value_range == model.value_range


def test_c51s_range_follows_returns_far_beyond_any_one_reward():
    env = Noise(spaces.Discrete(1), reward=5.0, truncates=True)
    options = dict(gamma=0.9, learning_rate=1e-2, noisy=False, target_update_interval=10, v_min=-1.0)
    model = small(IncrementalRainbow, env, **options).learn(500)
    np.testing.assert_allclose(model.q_values(0), 50, atol=3)
    assert model.value_range[0] == -1


@pytest.mark.parametrize("has_replay", [False, True])
def test_an_agent_without_its_replay_refills_it_before_it_updates(has_replay, tmp_path):
    old = small(IncrementalDQN, Noise(), learning_starts=20).learn(30)
    old.save(tmp_path / "model")
    old.save_replay_buffer(tmp_path / "replay")
    model = IncrementalDQN.load(tmp_path / "model", Noise())
    if has_replay:
        model.load_replay_buffer(tmp_path / "replay")
    model.learn(25, reset_num_timesteps=False)
    assert model._n_updates - old._n_updates == (25 if has_replay else 6)
