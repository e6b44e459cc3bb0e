import sys
from pathlib import Path

import numpy as np
import optuna
import pytest
from commands import run, summary, write_config
from optuna.trial import TrialState, create_trial

from sb3_incremental.jobs import read_records
from sb3_incremental.plot import find_curves
from sb3_incremental.tuning.study import SameSeedsPruner
from sb3_incremental.zoo import tune
from sb3_incremental.zoo.checks import checked
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.search_spaces import find_space, with_changes
from sb3_incremental.zoo.storage import hide_passwords
from sb3_incremental.zoo.summary import steps_to_pass

pytestmark = pytest.mark.usefixtures("scratch")


def test_a_study_resumes_and_its_config_reproduces_the_best_score():
    task = "--algo", "dae_dqn", "--env", "CartPole-v1", "--eval-episodes", 3
    flags = (
        "tune",
        *task,
        "-conf",
        write_config("CartPole-v1", ["n_timesteps: 1500", "learning_rate: 0.01", "train_freq: 1"]),
        "--seeds",
        4,
        5,
        "--study-name",
        "s",
    )
    folder = Path("logs/tune/dae_dqn/s")
    run(*flags, "--n-trials", 2, "--n-jobs", 2)
    run(*flags, "--n-trials", 3, "--n-jobs", 1)

    study = optuna.load_study(study_name="s", storage=f"sqlite:///{folder}/study.db")
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE] * 3
    assert len(read_records(folder / "runs.jsonl")) == 6
    assert len({trial.value for trial in study.trials}) > 1
    assert {path.stem for path in folder.glob("*.png")} == {"history", "importances", "sensitivity"}
    assert [curve.label for curve in find_curves(folder)] == ["dae_dqn, tuned"] * 2

    for seed in (4, 5):
        run("train", *task, "-conf", folder / "best.yml", "--seed", seed, "--device", "cpu")
    assert np.mean([summary(f"logs/dae_dqn/CartPole-v1_{number}")["score"] for number in (1, 2)]) == study.best_value
    run(
        "train",
        *task,
        "--storage",
        folder / "study.db",
        "--study-name",
        "s",
        "--trial-id",
        0,
        "--seed",
        4,
        "--device",
        "cpu",
        "-conf",
        "config.yml",
    )
    assert summary("logs/dae_dqn/CartPole-v1_3")["score"] == study.trials[0].intermediate_values[1]

    with pytest.raises(SystemExit, match="other settings"):
        run(*flags, "-n", 50)


def test_a_bug_fails_its_trial_and_stops_the_search():
    with pytest.raises(ValueError, match="n_steps must be"):
        tune(
            "mstage_dqn",
            "LavaWorld-v0",
            space=lambda trial, config: {"n_steps": trial.suggest_int("n_steps", -2, 0)},
            n_jobs=1,
            study_name="s",
        )
    study = optuna.load_study(study_name="s", storage="sqlite:///logs/tune/mstage_dqn/s/study.db")
    assert [trial.state for trial in study.trials] == [TrialState.FAIL]


@pytest.mark.parametrize(
    ("algo", "tuned"),
    [("dae_dqn", "td_error_threshold"), ("mstage_qrdqn", "m_stages"), ("incremental_rainbow", "exploration_final_eps")],
)
@pytest.mark.parametrize("space", ["exploration", "full"])
def test_spaces_keep_the_rest_of_the_config(algo, tuned, space):
    config = load_hyperparameters(algo, "ExpandingWorld-v0", None, {}, {})
    changed = checked(algo, with_changes(config, find_space(space, algo)(optuna.create_study().ask(), config)))
    assert changed[tuned] != config.get(tuned)
    assert changed["expand_on_success"] == config["expand_on_success"]
    assert (changed["gamma"] == config["gamma"]) == (space == "exploration")


def test_a_users_space_from_yaml():
    Path("space.yml").write_text(
        "learning_rate: {low: 1e-4, high: 1e-4, log: true}\npolicy_kwargs.net_arch: [[8, 8]]\n"
        "n_steps: {low: 2, high: 2}"
    )
    changes = find_space("space.yml", "dae_qrdqn")(optuna.create_study().ask(), {})
    changed = with_changes({"policy_kwargs": "dict(net_arch=[4], n_quantiles=3)"}, changes)
    assert eval(changed.pop("policy_kwargs")) == {"net_arch": [8, 8], "n_quantiles": 3}
    assert changed == {"learning_rate": 1e-4, "n_steps": 2}


@pytest.mark.parametrize(
    ("direction", "value", "pruned"), [("maximize", 1.5, True), ("maximize", 2.5, False), ("minimize", 2.5, True)]
)
def test_pruning_compares_the_same_seeds(direction, value, pruned):
    study = optuna.create_study(direction=direction, pruner=SameSeedsPruner(3))
    study.add_trials([create_trial(value=100, intermediate_values={1: 50, 2: second, 3: 100}) for second in (1, 2, 9)])
    trial = study.ask()
    trial.report(50, 1)
    trial.report(value, 2)
    assert trial.should_prune() == pruned


def test_unfinished_runs_cost_more_steps_the_fewer_stages_they_pass():
    costs = [
        steps_to_pass({"passed_at": passed, "n_stages": 3, "steps": 100}) for passed in ([5, 9, 40], [5, 9], [5], [])
    ]
    assert costs == [40, 150, 300, 600]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:1/db",
        "postgresql://me:a@s3cret@127.0.0.1:1/db",
        "postgresql://127.0.0.1:1/db?password=s3cret",
    ],
)
def test_passwords_are_hidden(url, monkeypatch):
    assert "s3cret" not in hide_passwords(f"--storage={url} --seed 1")
    monkeypatch.setattr(sys, "orig_argv", ["sb3-incremental", "train", "--storage", url])
    run("train", "-n", 10, "--storage", url)
    assert not [path for path in Path("logs").rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]
    assert "127.0.0.1:1/db" in next(Path("logs").rglob("command.txt")).read_text()
