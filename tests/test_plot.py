"""The plot command, on the folders of train and benchmark."""

import json
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import yaml
from commands import STAGED_ACROBOT, run, write_config

from sb3_incremental.plot import find_curves
from sb3_incremental.plotting.curves import Curve, Panel, figure_of

pytestmark = pytest.mark.usefixtures("scratch")


def legend(curves):
    return [text.get_text() for axes in figure_of(curves).axes for text in axes.get_legend().texts]


def benchmark_folder(*records):
    Path("runs.jsonl").write_text("".join(json.dumps({"job": job, "result": result}) + "\n" for job, result in records))
    return Path()


def test_finished_and_unfinished_runs_are_found(capsys):
    config = write_config("Acrobot-v1", STAGED_ACROBOT)
    for seed in range(3):
        run("train", "--env", "Acrobot-v1", "-conf", config, "--seed", seed, "--eval-freq", -1, "--uuid")
    max(Path("logs").rglob("summary.json")).unlink()
    curves = find_curves(Path("logs"))
    assert [(curve.panel.title, curve.grown_at) for curve in curves] == [
        ("Acrobot-v1", grown) for grown in ([600], [600], [])
    ]
    assert legend(curves) == ["dae_dqn, 3 runs"]
    run("plot", "logs", "logs/dae_dqn", "./logs", "-o", "curves.svg")
    assert "Plotted 3 runs" in capsys.readouterr().out
    assert "<svg" in Path("curves.svg").read_text()


def test_runs_with_other_settings_are_not_taken_for_seeds():
    config = write_config("AsymmetricChain-v0", ["n_timesteps: 50"])
    for seed, n_tasks in enumerate([1, 1, 2]):
        flags = "--seed", seed, "--env-kwargs", f"n_tasks:{n_tasks}", "--eval-freq", -1
        run("train", "--env", "AsymmetricChain-v0", "-conf", config, *flags)
    assert legend(find_curves(Path("logs"))) == [
        "dae_dqn (env_kwargs={'n_tasks': '1'}), 2 runs",
        "dae_dqn (env_kwargs={'n_tasks': '2'})",
    ]


def test_grown_runs_are_kept_apart_from_retrained_ones_and_by_what_they_grew_from():
    config = write_config("CartPole-v1", ["n_timesteps: 100"])
    flags = "train", "--env", "CartPole-v1", "-conf", config, "--eval-freq", -1, "--verbose", 0
    for seed, gamma in enumerate([0.9, 0.9, 0.5]):
        run(*flags, "--seed", seed, "-f", "old [1]", "-params", f"gamma:{gamma}")
        run(*flags, "-f", "new", "-i", f"old [1]/dae_dqn/CartPole-v1_{seed + 1}/CartPole-v1.zip", "--expand")
    run(*flags, "-f", "new")
    assert legend(find_curves(Path("new"))) == [
        "dae_dqn, grown (from.gamma=0.9), 2 runs",
        "dae_dqn, grown (from.gamma=0.5)",
        "dae_dqn",
    ]


@pytest.mark.parametrize(("grown_at", "label"), [([50], "dae_dqn, grown"), ([], "dae_dqn, continued")])
def test_a_run_whose_summary_does_not_say_what_it_grew_from(grown_at, label):
    Path("run/E").mkdir(parents=True)
    Path("run/E/args.yml").write_text(yaml.dump(OrderedDict(trained_agent="v1.zip", first_step=50)))
    curve = {"steps": [60], "returns": [1]}
    Path("run/summary.json").write_text(json.dumps(dict(algo="dae_dqn", env="E", grown_at=grown_at, curve=curve)))
    (found,) = find_curves(Path())
    assert (found.label, found.settings) == (label, {"from": "v1.zip"})


def test_names_are_shown_as_they_are_written():
    curves = [Curve(Panel("t"), label, {}, [0, 1], [0, 1]) for label in ("_hidden", r"$\nothing$")]
    figure_of(curves).draw_without_rendering()
    assert legend(curves) == ["_hidden", r"$\nothing$"]


def test_seeds_are_averaged_with_an_interval_and_their_median_growth():
    runs = [Curve(Panel("$^$"), "a", {}, [0, 10], [0, 10], [2, 9]), Curve(Panel("$^$"), "a", {}, [0, 5], [2, 4], [4])]
    figure = figure_of(runs)
    figure.draw_without_rendering()
    (mean, growth), band = figure.axes[0].lines, figure.axes[0].collections[0].get_paths()[0].vertices
    assert mean.get_xydata()[[0, -1]].tolist() == [[0, 1], [10, 7]]
    assert [sorted(set(band[band[:, 0] == step, 1])) for step in (0, 10)] == [[0, 2], [4, 10]]
    assert list(growth.get_xdata()) == [3, 3]


@pytest.mark.parametrize(
    ("job", "result", "at", "wanted", "grown_at"),
    [
        ({"game": "G"}, {"at_steps": [1, 2], "scores": [[0, 2], [4, 6]], "grown_at": [1]}, [1, 2], [1, 5], [1]),
        ({"game": "G"}, {"at_steps": [1], "scores": [[3]]}, [1], [3], []),
        ({"bootstraps_ends": False}, {"passed_at": [2, 6], "n_stages": 2, "steps": 6}, [1, 5, 6], [0, 1, 2], [2]),
        ({"bootstraps_ends": True}, {"passed_at": [], "n_stages": 2, "steps": 6}, [0, 6], [0, 0], []),
        ({"world": "W", "steps": 10}, {"first_visits": [[[0, 5], [11, 11]]]}, [1, 10], [25, 50], ()),
        ({"task": "T", "ties": "first", "episodes": 8}, {"curves": [[1, 3]]}, [4, 8], [1, 3], ()),
        ({"env": "E", "hyperparams": {"n_timesteps": 8}}, {"curve": [0, 1, 5]}, [4, 8], [1, 5], ()),
    ],
)
def test_each_benchmarks_runs_by_hand(job, result, at, wanted, grown_at):
    (curve,) = find_curves(benchmark_folder((job | {"method": "m", "seed": 0}, result)))
    assert (np.interp(at, curve.x, curve.y).tolist(), curve.grown_at) == (wanted, grown_at)


def test_a_benchmarks_trial_run_stays_apart_and_no_seed_counts_twice():
    def record(episodes, seeds):
        return dict(task="T", method="m", ties="first", episodes=episodes, seeds=seeds), {"curves": [[1]] * len(seeds)}

    folder = benchmark_folder(record(5, [0]), record(500, [0, 1]), record(500, [0, 1, 2]))
    assert legend(find_curves(folder)) == ["m (episodes=5)", "m (episodes=500), 3 runs"]
