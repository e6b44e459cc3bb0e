"""Files that another version of Python saved, and annotations that are evaluated only on demand."""

import inspect
import platform
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pytest
from commands import refusal, run
from stable_baselines3 import PPO
from stable_baselines3.dqn.policies import DQNPolicy
from toys import Noise, assert_same_weights, small

import sb3_incremental
from sb3_incremental import DAEDQN
from sb3_incremental.agents import load_agent
from sb3_incremental.foreign_code import ForeignCode
from sb3_incremental.signatures import parameters_of

if TYPE_CHECKING:
    from decimal import Decimal

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture
def upgrade(monkeypatch):
    """Call it to make every file so far one of an older Python."""
    return lambda: monkeypatch.setattr(platform, "python_version_tuple", lambda: ("3", "99", "0"))


def test_a_schedule_must_be_given_again(upgrade):
    model = small(DAEDQN, Noise(), learning_rate=lambda left: left / 100).learn(20)
    model.save("model")
    assert DAEDQN.load("model").lr_schedule(0.5) == 0.005
    upgrade()
    with pytest.raises(ValueError, match=r'custom_objects={"learning_rate": \.\.\.}'):
        DAEDQN.load("model")
    for options in ({"learning_rate": abs}, {"custom_objects": {"learning_rate": abs}}):
        loaded = load_agent("model", **options)
        assert loaded.lr_schedule(0.5) == 0.5
        assert_same_weights(loaded, model)
    other = small(DAEDQN, Noise(), seed=1)
    other.set_parameters("model")
    assert_same_weights(other, model)


def test_a_scripts_policy_class_must_be_given_again(upgrade):
    class Own(DQNPolicy):
        def greet(self):
            return "hello"

    model = DAEDQN(Own, Noise(), buffer_size=10)
    model.save("model")
    upgrade()
    with pytest.raises(ValueError, match="policy_class"):
        load_agent("model")
    loaded = load_agent("model", custom_objects={"policy_class": Own})
    np.testing.assert_array_equal(loaded.q_values(np.ones(3)), model.q_values(np.ones(3)))


def test_a_model_without_bytecode_needs_nothing(upgrade):
    model = small(DAEDQN, Noise(), preset="steady").learn(20)
    model.save("model")
    upgrade()
    assert ForeignCode.in_zip(Path("model.zip")).names == []
    assert_same_weights(DAEDQN.load("model"), model)


def test_the_commands_refuse_a_stock_models_bytecode_and_a_configs(upgrade):
    PPO("MlpPolicy", "CartPole-v1", clip_range=lambda left: left / 5, device="cpu").save("ppo")
    config = "hyperparams = {'CartPole-v1': dict(policy='MlpPolicy', n_timesteps=8, learning_rate=lambda left: 0.1)}"
    Path("config.py").write_text(config)
    run("train", "--env", "CartPole-v1", "-conf", "config.py", "--eval-freq", -1)
    upgrade()
    assert "clip_range" in refusal("train", "--env", "CartPole-v1", "-i", "ppo.zip", "-n", 8)
    assert "config.pkl holds" in refusal("train", "-i", "logs/dae_dqn/CartPole-v1_1")


def test_a_users_annotation_may_name_what_only_a_type_checker_imports():
    def make_env(price: Decimal = 1):
        return Noise()

    assert list(parameters_of(make_env)) == ["price"]


@pytest.mark.parametrize("name", sb3_incremental.__all__)
def test_public_signatures_can_be_inspected(name):
    public = getattr(sb3_incremental, name)
    members = vars(public).items() if inspect.isclass(public) else [(name, public)]
    for label, member in members:
        if inspect.isfunction(member) and (label == "__init__" or not label.startswith("_")):
            assert set(member.__annotations__) <= {"return", *inspect.signature(member).parameters}
