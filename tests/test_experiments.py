"""The benchmarks of both papers, apart from Atari."""

from pathlib import Path

import numpy as np
import pytest
from commands import run
from toys import Noise

from sb3_incremental import ExpandingActions
from sb3_incremental.experiments import (
    ablation,
    first_visit,
    first_visit_report,
    m_stage_report,
    stage_report,
    transfer,
)
from sb3_incremental.experiments.expanding_world import AUTHORS_LEARNER, NeverTerminal
from sb3_incremental.experiments.staged_run import pass_stages
from sb3_incremental.experiments.statistics import ratio_of_means
from sb3_incremental.jobs import read_records
from sb3_incremental.jobs.local import LocalWorkers
from sb3_incremental.plot import find_curves


@pytest.fixture
def benchmark_here(scratch, monkeypatch):
    """Runs the command with its jobs in this process, and returns its table and the results in each file."""
    monkeypatch.setattr(LocalWorkers, "run", lambda workers, job: workers._function(**job))

    def benchmark(name, *flags, figures):
        run("benchmark", name, *flags, "--n-jobs", 1)
        folder = Path("logs/benchmark") / name
        assert sorted(path.stem for path in folder.glob("*.png")) == figures
        results = {
            path.stem: [one["job"] | one["result"] for one in read_records(path)] for path in folder.glob("*.jsonl")
        }
        assert {curve.label for curve in find_curves(folder)} == {one["method"] for one in results["runs"]}
        return (folder / "table.md").read_text(encoding="utf-8"), results

    return benchmark


def test_intervals_by_hand():
    assert ratio_of_means([2, 6], [1, 1]) == "4.00× [2.00, 6.00]"
    assert [ratio_of_means([3], [2]), ratio_of_means([1, 1], [0, 0])] == ["1.50×", "none"]


@pytest.mark.parametrize(("retrain", "updates"), [(False, 45), (True, 25)])
def test_retraining_starts_each_stage_anew(retrain, updates):
    test = {"eval_freq": 20, "reward_threshold": [-9, -9, 0]}
    options = {
        "policy": "MlpPolicy",
        "n_timesteps": 55,
        "learning_starts": 10,
        "train_freq": 1,
        "expand_on_success": test,
    }
    result = pass_stages(lambda: ExpandingActions(Noise(), [[0], [1], [2]]), "incremental_dqn", options, 0, retrain)
    # Each new model warms up again, and a run makes no update on the step that ends it early.
    assert (result["passed_at"], result["steps"], result["updates"]) == ([20, 40], 55, updates - 2 * retrain)


def test_the_authors_episodes_never_terminate():
    env = NeverTerminal(Noise(length=1))
    env.reset()
    assert env.step(0)[2:4] == (False, True)


def test_unfinished_runs_are_shown_as_such():
    def runs(method, *passed):
        shared = dict(method=method, n_stages=2, updates=3000, seconds=7)
        return [shared | {"passed_at": at, "steps": at[-1] if len(at) == 2 else 9000} for at in passed]

    both = runs("quick", [1000, 3000], [2000, 3000]) + runs("slow", [1000, 3000], [4000])
    assert stage_report.table(both).splitlines()[2:] == [
        "| quick | 2 of 2 | 2.0 | 3.0 [3.0, 3.0] |  | 1.00 | 7 |",
        "| slow | 1 of 2 | 1.5 | ≥ 6.0 [3.0, 9.0] | 2.00× [1.00, 3.00] | 0.50 | 7 |",
    ]
    *_, slow, lower_bounds, _ = stage_report.figure(both).axes[0].lines
    assert [slow.get_xydata().tolist(), lower_bounds.get_xydata().tolist()] == [[[1, 2.5], [2, 6]], [[2, 6]]]


def test_expanding_world_end_to_end(benchmark_here):
    table, results = benchmark_here("expanding-world", "--budget", 300, "--seeds", 0, figures=["stages", "trace"])
    assert [one["updates"] for one in results["runs"]] == [300 - AUTHORS_LEARNER["learning_starts"]] * 8
    assert table.count("| 0 of 1 | 0.0 | ≥ 0.3 |") == 8
    means = results["traces"][0]["means"]
    assert all(0.1 <= value <= 0.2 for value in means["old states"] if value is not None)
    assert [value for value in means["A10"] if value is not None] == [0, 0, 0]


def test_the_ablation_changes_one_thing_at_a_time(benchmark_here):
    _, results = benchmark_here("expanding-world-ablation", "--budget", 260, "--seeds", 0, figures=["stages"])
    shipped, *others = (one["hyperparams"] for one in results["runs"])
    assert len(others) == len(ablation.VARIANTS) - 1
    assert all(sum(shipped.get(key) != value for key, value in other.items()) == 1 for other in others)


def test_first_visits_follow_the_walk():
    rng, cell, wanted = np.random.default_rng(3), np.array([0, 11]), np.full((23, 23), 41)
    wanted[0, 11] = 0
    for step in range(1, 41):
        rng.random(1)
        cell = (cell + [(-1, 0), (1, 0), (0, -1), (0, 1)][rng.random(4).argmax()]).clip(0, 22)
        wanted[tuple(cell)] = min(wanted[tuple(cell)], step)
    assert first_visit.first_visits("GridWorld", "epsilon_greedy", 40, 3).tolist() == wanted.tolist()


def test_coverage_leaves_out_walls():
    visits = {"first_visits": [[[0, 5, -1], [11, 2, -1]], [[0, 11, -1], [11, 11, -1]]]}
    assert first_visit_report.coverage(visits, [2, 10]).tolist() == [[50, 75], [25, 25]]


def test_first_visit_end_to_end(benchmark_here):
    table, results = benchmark_here("first-visit", "--budget", 30, "--seeds", 0, 1, figures=["first-visits"])
    assert len(results["runs"]) == 16 and "| MultiRoom | 30 | 2 |" in table
    for one in results["runs"]:
        visits = np.array(one["first_visits"])
        assert (visits == 0).sum(axis=(1, 2)).tolist() == [1, 1]
        assert (visits < 0).any() == (one["world"] == "MultiRoom")


def test_the_exponent_of_a_power_law():
    runs = [dict(n_tasks=m, method="a", ties="first", needed=[m**3, 4 * m**3]) for m in (2, 4)]
    assert m_stage_report.scaling_table(runs).splitlines()[2] == "| a | first | 16 | 128 | 3.00 [3.00, 3.00] |"


def test_m_stage_end_to_end(benchmark_here):
    flags = "--tasks", "lava-5", "--budget", 1000, "--sizes", 1, 4, "--seeds", 0, 1
    table, results = benchmark_here("m-stage", *flags, figures=["returns", "scaling"])
    assert [min(one["scores"]) > 20 for one in results["runs"] if one["ties"] == "first"][::3] == [False, True]
    assert all(min(many["needed"]) >= min(few["needed"]) for few, many in np.reshape(results["scaling"], (-1, 2)))
    assert "| lava-5 | 1,000 | first |" in table


def test_deep_m_stage_end_to_end(benchmark_here):
    table, results = benchmark_here(
        "m-stage-deep", "--tasks", "LavaWorld-v0", "--budget", 150, "--seeds", 0, figures=["returns"]
    )
    assert [one["hyperparams"]["env_kwargs"] for one in results["runs"]] == [{"n_rooms": 50}] * 6
    assert f"| LavaWorld-v0 | frontier | {results['runs'][3]['score']:.1f} |" in table


def test_transfer_table_by_hand():
    steps = dict(zip(transfer.METHODS, (1000, 8000, 4000), strict=True))
    runs = [dict(task="T", method=name, steps=n, reached=n < 8000, first_steps=2000) for name, n in steps.items()]
    assert transfer.table(runs).splitlines()[2:] == [
        "| T | grow_dae | 1 of 1 | 1.0 | 0.25× | 0.75× |",
        "| T | grow_epsilon_greedy | 0 of 1 | ≥ 8.0 | 2.00× | 2.50× |",
        "| T | retrain | 1 of 1 | 4.0 |  |  |",
    ]


def test_transfer_counts_only_the_final_envs_steps(benchmark_here):
    _, results = benchmark_here(
        "transfer", "--tasks", *transfer.TASKS, "--budget", 40, "--seeds", 0, figures=["reached"]
    )
    # CartPole's settings collect 256 steps at a time.
    wanted = [(256 if task == "CartPole" else 40, False) for task in transfer.TASKS for _ in transfer.METHODS]
    assert [(one["steps"], one["reached"]) for one in results["runs"]] == wanted


def test_a_misspelt_benchmark_gets_a_suggestion():
    with pytest.raises(SystemExit, match="first-visit"):
        run("benchmark", "first_visit")
