"""The function that turns a config into a run."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from commands import TINY, Gauges, run, summary, write_config
from gymnasium import spaces
from toys import Noise, assert_same_weights, box, image

from sb3_incremental import DAEDQN
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS, STOCK_ALGORITHMS
from sb3_incremental.zoo.checks import known_keys
from sb3_incremental.zoo.config import load_hyperparameters, read_yaml, shipped_files
from sb3_incremental.zoo.run import build_run
from sb3_incremental.zoo.summary import curve_of
from sb3_incremental.zoo.trained import SavedAgent

pytestmark = pytest.mark.usefixtures("scratch")
CONFIG = yaml.safe_load(TINY) | {"n_timesteps": 60}


def test_a_run_in_memory_is_the_commands_run():
    extra = ["n_timesteps: 60", "n_envs: 2", "normalize: true", "frame_stack: 2"]
    config = load_hyperparameters("dae_dqn", "Gauges-v0", write_config("Gauges-v0", extra), {}, {})
    with build_run("dae_dqn", Gauges, config, seed=4) as own:
        score = np.mean(own.learn().evaluate(5).returns)
    assert [path.name for path in Path().iterdir()] == ["config.yml"]

    run("train", "--env", "Gauges-v0", "-conf", "config.yml", "--seed", 4, "--device", "cpu")
    assert_same_weights(own.model, DAEDQN.load("logs/dae_dqn/Gauges-v0_1/Gauges-v0.zip", device="cpu"))
    assert summary("logs/dae_dqn/Gauges-v0_1") == own.summary(score) | {"format": 1, "env": "Gauges-v0"}


def test_learning_in_parts_goes_on_counting():
    with build_run("dae_dqn", Gauges, CONFIG, seed=0) as own:
        own.learn(steps=24)
        assert own.steps_left == 36
        assert own.learn().summary()["curve"]["steps"] == [10, 20, 30, 40, 50, 60]


def test_a_curve_has_the_mean_return_of_each_hundredth_of_the_steps():
    assert curve_of([1, 2, 9], [1, 1, 198], first_step=50) == {"steps": [52, 250], "returns": [1.5, 9]}


@pytest.mark.parametrize(
    ("space", "extractor"),
    [
        (spaces.Discrete(4), "FlattenExtractor"),
        (image(3, channels_last=True), "NatureCNN"),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), "FlattenExtractor"),
        (spaces.Dict(position=box(2)), "CombinedExtractor"),
    ],
)
@pytest.mark.parametrize("algo", ["incremental_dqn", "ppo_lstm"])
def test_the_policy_suits_the_observations(algo, space, extractor):
    config = {"buffer_size": 10} if algo == "incremental_dqn" else {"n_steps": 128}
    with build_run(algo, lambda: Noise(space), config, seed=0) as own:
        assert extractor in [kind.__name__ for kind in own.model.policy.features_extractor_class.__mro__]


def test_an_env_without_an_entry_gets_the_default_one_without_its_policy():
    assert load_hyperparameters("ppo", "Gauges-v0", None, {}, {}) == {"n_timesteps": 1_000_000}


@pytest.mark.parametrize("algo", STOCK_ALGORITHMS)
def test_the_zoos_own_entries_pass_the_checks(algo):
    entries = read_yaml(shipped_files(algo)[0])
    envs = {"CartPole-v1", "CartPoleNoVel-v1"}
    if algo != "maskable_ppo":
        envs |= {"Pendulum-v1", "MountainCarContinuous-v0"}
    assert envs & entries.keys()
    for env in envs & entries.keys():
        assert load_hyperparameters(algo, env, None, {}, {}) == entries[env]


@pytest.mark.parametrize("algo", sorted(ALL_ALGORITHMS.keys() - {"ddpg"}))
def test_a_zip_tells_its_algorithm(algo):
    levers = algo in ("sac", "td3", "tqc", "crossq")
    config = {"net_arch": [4]} | dict.fromkeys({"buffer_size"} & known_keys(algo), 10)
    with build_run(algo, lambda: Gauges(levers=levers), config, seed=0) as own:
        own.model.save("model.zip")
    assert SavedAgent("model.zip").algo == (f"incremental_{algo}" if algo in ("dqn", "qrdqn") else algo)


def test_a_stock_model_gets_the_zoos_schedules_and_noise():
    config = {"learning_rate": "lin_0.01", "noise_type": "normal", "noise_std": 0.3, "buffer_size": 10}
    with build_run("td3", lambda: gym.make("Pendulum-v1"), config, seed=0) as own:
        assert own.model.lr_schedule(0.25) == 0.0025
        assert own.model.action_noise._sigma.tolist() == [0.3]
