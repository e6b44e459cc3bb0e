"""What tune varies."""

from pathlib import Path

import optuna
import pytest

from sb3_incremental.zoo.checks import checked
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.search_spaces import find_space, with_changes

pytestmark = pytest.mark.usefixtures("scratch")


def draw(space, config):
    trial = optuna.create_study(sampler=optuna.samplers.RandomSampler(0)).ask()
    return space(trial, config), trial


def file_space(text, algo="dae_qrdqn"):
    Path("space.yml").write_text(text)
    return find_space("space.yml", algo, "LavaWorld-v0")


@pytest.mark.parametrize(
    ("algo", "tuned"),
    [("dae_dqn", "td_error_threshold"), ("mstage_qrdqn", "m_stages"), ("incremental_rainbow", "exploration_final_eps")],
)
@pytest.mark.parametrize("space", ["exploration", "full"])
def test_spaces_keep_the_rest_of_the_config(algo, tuned, space):
    config = load_hyperparameters(algo, "ExpandingWorld-v0", None, {}, {})
    changes, _ = draw(find_space(space, algo), config)
    changed = checked(algo, with_changes(config, changes))
    assert changed[tuned] != config.get(tuned)
    assert changed["expand_on_success"] == config["expand_on_success"]
    assert (changed["gamma"] == config["gamma"]) == (space == "exploration")


@pytest.mark.parametrize(
    ("strategy", "wanted"),
    [
        ("softmax", {"exploration.temperature"}),
        ({"name": "m_stage", "anneal_episodes": 50}, {"exploration.m_stages", "exploration.anneal_episodes"}),
        (
            "dae",
            {f"exploration.{name}" for name in ("td_error_threshold", "min_epsilon", "max_epsilon", "learning_rate")},
        ),
    ],
)
def test_the_exploration_space_follows_the_configs_strategy(strategy, wanted):
    changes, _ = draw(find_space("exploration", "incremental_dqn"), {"exploration": strategy})
    assert set(changes) == wanted


@pytest.mark.parametrize(("old_replay", "settles"), [("keep", False), ("drop", True)])
def test_the_growth_space_varies_settling_only_where_the_agent_settles(old_replay, settles):
    changes, _ = draw(find_space("growth", "mstage_dqn", fixed=["old_replay"]), {"old_replay": old_replay})
    assert "m_stages" in changes
    assert ("settling_steps" in changes) == ("settling_updates" in changes) == settles


def test_a_built_in_space_draws_nothing_for_fixed_values():
    config = {"gamma": 0.5, "train_freq": 1, "max_epsilon": 0.02, "td_error_threshold": 0.1}
    changes, trial = draw(find_space("full", "dae_dqn", fixed=config), config)
    assert changes.keys().isdisjoint(config)
    assert trial.params.keys().isdisjoint([*config, "one_minus_gamma", "epsilon_range"])
    assert changes["gradient_steps"] == 1
    assert trial.distributions["min_epsilon"].high == 0.02


def test_a_users_space_from_yaml():
    space = file_space("learning_rate: {low: 1e-4, high: 1e-4, log: true}\npolicy_kwargs.net_arch: [[8, 8]]")
    changed = with_changes({"policy_kwargs": "dict(net_arch=[4], n_quantiles=3)"}, draw(space, {})[0])
    assert eval(changed.pop("policy_kwargs")) == {"net_arch": [8, 8], "n_quantiles": 3}
    assert changed == {"learning_rate": 1e-4}


def test_a_dotted_name_reaches_into_python_text_and_into_true():
    config = {"policy_kwargs": "dict(optimizer_kwargs=dict(eps=1))", "normalize": True}
    changed = with_changes(config, {"policy_kwargs.optimizer_kwargs.weight_decay": 2, "normalize.clip_obs": 5})
    assert eval(changed["policy_kwargs"]) == {"optimizer_kwargs": {"eps": 1, "weight_decay": 2}}
    assert changed["normalize"] == {"clip_obs": 5}


@pytest.mark.parametrize("bounds", ["{low: 1, high: 10}", "{low: 1.0, high: 1e1}"])
@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("exploration_final_eps", float),
        ("learning_rate", float),
        ("max_grad_norm", float),
        ("min_epsilon", float),
        ("exploration.learning_rate", float),
        ("expand_on_success.reward_threshold", float),
        ("normalize.clip_obs", float),
        ("buffer_size", int),
        ("train_freq", int),
        ("n_timesteps", int),
        ("exploration.max_repeat", int),
        ("policy_kwargs.n_quantiles", int),
        ("env_kwargs.n_rooms", int),
    ],
)
def test_the_hyperparameter_decides_whether_a_range_is_whole(name, kind, bounds):
    changes, _ = draw(file_space(f"{name}: {bounds}"), {})
    assert type(changes[name]) is kind


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gamma: 0.9", "list of choices"),
        ("gamma: []", "list of choices"),
        ("gamma: {low: 0.9}", "both low and high"),
        ("gamma: {low: 0, hihg: 1}", "Did you mean 'high'"),
        ("gamma: {low: 1, high: 0}", "above its high"),
        ("gamma: {low: '0', high: 1}", "without quotes"),
        ("gamma: {low: 0, high: 1, log: true}", "low above 0"),
        ("batch_size: {low: 0.5, high: 8}", "must be whole"),
    ],
)
def test_a_bad_range_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        draw(file_space(text), {})
