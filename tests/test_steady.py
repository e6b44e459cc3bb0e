import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from toys import FAMILIES, Matching, Noise, assert_same_weights, box, samples

from sb3_incremental import DAEDQN, IncrementalDQN, IncrementalQRDQN
from sb3_incremental.networks.scalers import FeatureScaler, ValueScaler


def steady(agent, env, policy="MlpPolicy", **options):
    """The preset, with a small network and a short warm-up."""
    options = {"learning_starts": 32, "buffer_size": 2000, "policy_kwargs": {"net_arch": [32, 32]}} | options
    return agent(policy, env, preset="steady", seed=0, **options)


class Threshold(gym.Env):
    """Pays for telling whether a reading is high. The other feature never changes."""

    def __init__(self, unit=1.0, offset=0.0, pay=1.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Discrete(2)
        self.unit, self.offset, self.pay = unit, offset, pay

    def shown(self, reading):
        return np.array([self.offset + self.unit * reading, 7 * self.unit], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.reading = self.np_random.choice([-1, 1]) * self.np_random.uniform(0.5, 1)
        return self.shown(self.reading), {}

    def step(self, action):
        reward = self.pay if action == (self.reading > 0) else -self.pay / 2
        return self.shown(self.reading), reward, True, False, {}


def test_feature_scaler_by_hand():
    scaler = FeatureScaler("", 3)
    flag = [0.0] * 99 + [1.0]
    for ordinary in ([1.0, 3.0], [5.0, 7.0]):
        scaler.measure(th.tensor([ordinary * 50, flag, [9.0] * 100]).T)
    # The first has a mean of 4 and a variance of 5. The flag's deviation is below a quarter of its range.
    scaled = scaler(th.tensor([[9.0, 1.0, 100.0], [1e9, 0.0, 9.0]]))
    assert scaled.tolist() == [pytest.approx([5**0.5, 0.99 * 4, 0]), pytest.approx([10, -0.04, 0])]


@pytest.mark.parametrize(
    ("rewards", "discount", "typical_return"),
    [([2.0, 2.0], 0.9, 20), ([-3.0, 3.0], 0.8, 5), ([1e25, 1e25], 0.0, 1e25), ([1.0, 1.0], 1.0, 1000)],
)
def test_value_scaler_by_hand(rewards, discount, typical_return):
    scaler = ValueScaler()
    scaler.measure(th.tensor(rewards), th.full((2,), discount))
    assert scaler(th.tensor(12.0)).item() == pytest.approx(typical_return, rel=1e-3)


@pytest.mark.parametrize("agent", FAMILIES)
def test_it_learns_true_values_in_any_units(agent):
    env = Threshold(unit=1e-3, offset=5.0, pay=2e4)
    model = steady(agent, env).learn(1000)
    values = model.q_values(np.array([env.shown(-0.75), env.shown(0.75)])) / env.pay
    assert values.ravel().tolist() == pytest.approx([1, -0.5, -0.5, 1], abs=0.15)


def test_a_change_of_units_changes_nothing_that_is_learned():
    # Powers of two, so that rounding is the same too.
    plain, scaled = (steady(DAEDQN, Threshold(unit, pay=pay)).learn(300) for unit, pay in [(1, 1), (2**20, 2**-12)])
    assert np.array_equal(plain.replay_buffer.actions[:300], scaled.replay_buffer.actions[:300])
    assert_same_weights(dict(plain.q_net.named_parameters()), dict(scaled.q_net.named_parameters()), atol=1e-6)


def test_it_learns_from_discrete_observations():
    model = steady(IncrementalDQN, Matching(4), gamma=0.5).learn(800)
    assert model.predict(np.arange(4), deterministic=True)[0].tolist() == [0, 1, 2, 3]


def test_arguments_that_are_given_win():
    model = IncrementalQRDQN(
        "MlpPolicy", Noise(), 1e-4, preset="steady", train_freq=20, layer_norm=False, policy_kwargs={"n_quantiles": 3}
    )
    assert (model.learning_rate, model.batch_size, model.gradient_steps, model.n_quantiles) == (1e-4, 64, 10, 3)
    assert [layer.out_features for layer in model.quantile_net.quantile_net[::2]] == [128, 128, 9]
    with pytest.raises(ValueError, match="steady"):
        IncrementalDQN("MlpPolicy", Noise(), preset="stedy")


class OwnExtractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(("extractor", "n_scalers"), [(FlattenExtractor, 1), (OwnExtractor, 0)])
def test_a_users_extractor_gets_raw_values(extractor, n_scalers):
    model = steady(IncrementalDQN, Noise(), policy_kwargs={"features_extractor_class": extractor})
    assert len(model.q_net.feature_scalers) == n_scalers


@pytest.mark.parametrize("n_envs", [1, 3, 16])
def test_updates_for_each_transition_do_not_depend_on_the_number_of_envs(n_envs, tmp_path):
    model = steady(IncrementalDQN, make_vec_env(Noise, n_envs), learning_starts=0).learn(144)
    assert model._n_updates == pytest.approx(72, rel=0.12)
    model.save(tmp_path / "model")
    loaded = IncrementalDQN.load(tmp_path / "model", make_vec_env(Noise, 4)).learn(144)
    assert loaded._n_updates - model._n_updates == 72


@pytest.mark.parametrize(("total", "anneal"), [(10_000, 3000), (10**8, 300_000)])
def test_epsilon_falls_over_thirty_times_the_root_of_the_run(total, anneal):
    model = steady(IncrementalDQN, Noise())
    model.learn(total, lambda *_: model.num_timesteps < 30)
    assert model.exploration_rate == pytest.approx(1 - 0.95 * 30 / anneal)


def test_predictions_come_from_an_average_of_the_weights():
    model = steady(IncrementalDQN, Noise(), weight_averaging=0.25, train_freq=1, gradient_steps=2).learn(64)
    before = model.policy.average_net.q_net[0].weight.clone()
    model.learn(1, reset_num_timesteps=False)
    expected = 0.75**2 * before + (1 - 0.75**2) * model.q_net.q_net[0].weight
    th.testing.assert_close(model.policy.average_net.q_net[0].weight, expected)

    with th.no_grad():
        model.policy.average_net.q_net[-1].bias[2] = 1e3
        model.q_net.q_net[-1].bias[1] = 1e3
    assert model.predict(np.zeros(3), deterministic=True)[0] == model.policy.predict(np.zeros(3))[0] == 2


@pytest.mark.parametrize("agent", FAMILIES)
def test_it_grows_with_its_statistics_and_then_measures_the_new_features(agent):
    far = spaces.Box(1000, 3000, (2,), np.float32)
    old_space = spaces.Dict({"b": box(3), "d": spaces.Discrete(3)})
    new_space = spaces.Dict({"a": far, "c": box(4), "d": spaces.Discrete(4)})
    model = steady(agent, Noise(old_space, reward=500.0), "MultiInputPolicy").learn(100)
    old = samples(old_space)
    before = model.q_values(old)
    model.expand(Noise(new_space, 4), renamed={"b": "c"}, observation_map={"b": [3, 0, 1]}, net_arch=[48, 40])
    new = samples(new_space) | {"d": old["d"]}
    new["c"][:, [3, 0, 1]] = old["b"]
    np.testing.assert_allclose(model.q_values(new)[:, :3], before, atol=1e-5 * np.abs(before).max())
    model.learn(64)
    assert model.learner.target.feature_scalers[0].mean.tolist() == pytest.approx([2000, 2000], abs=300)


def test_a_loaded_model_predicts_the_same_and_refuses_another_network(tmp_path):
    model = steady(DAEDQN, Threshold(unit=1e3, pay=50.0)).learn(100)
    model.save(tmp_path / "model")
    states = np.array([[500, 7000], [-900, 7000]], np.float32)
    assert np.array_equal(DAEDQN.load(tmp_path / "model", preset="steady").q_values(states), model.q_values(states))
    for change in ({"weight_averaging": 0}, {"scale_values": False}, {"preset": None}):
        with pytest.raises(ValueError, match=f"Leave {next(iter(change))} out"):
            DAEDQN.load(tmp_path / "model", **change)


def test_recordings_follow_the_scalers():
    recorded, plain = (steady(IncrementalDQN, Threshold(pay=9.0), fast=fast).learn(200) for fast in (True, False))
    assert_same_weights(recorded, plain, atol=1e-3)
