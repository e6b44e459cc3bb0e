"""The benchmarks of both papers, apart from Atari."""

from pathlib import Path

import numpy as np
import pytest
from commands import run
from toys import Noise

from sb3_incremental import ExpandingActions
from sb3_incremental.experiments import (
    ablation,
    drop_in,
    first_visit,
    first_visit_report,
    m_stage_report,
    stage_report,
)
from sb3_incremental.experiments.command import BENCHMARKS, parse_options
from sb3_incremental.experiments.expanding_world import AUTHORS_LEARNER, NeverTerminal
from sb3_incremental.experiments.kept_runs import kept_runs
from sb3_incremental.experiments.report import first_seeds
from sb3_incremental.experiments.staged_run import pass_stages
from sb3_incremental.jobs import read_records
from sb3_incremental.jobs.local import LocalWorkers
from sb3_incremental.jobs.results import ResultsFile
from sb3_incremental.plot import find_curves
from sb3_incremental.plotting import figures
from sb3_incremental.plotting.tables import ratio_of_means

ROOT = Path(__file__).parents[1]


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
        methods = {one["method"] for one in results["runs"] if "method" in one}
        assert {curve.label for curve in find_curves(folder)} == methods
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
        "old_replay": "keep",
        "expand_on_success": test,
    }
    result = pass_stages("incremental_dqn", lambda: ExpandingActions(Noise(), [[0], [1], [2]]), options, 0, retrain)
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
    assert max(value or 0 for value in means["old states"] + means.get("new states", [])) == 0.2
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
        cell = (cell + [(-1, 0), (1, 0), (0, -1), (0, 1)][rng.integers(4)]).clip(0, 22)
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


def test_a_benchmark_trains_unless_it_is_told_to_redraw(benchmark_here, monkeypatch, capsys):
    flags = "--envs", "CartPole-v1", "--budget", 20, "--seeds", 0
    with pytest.raises(SystemExit, match="lacks runs for env=CartPole-v1, agent=DQN"):
        run("benchmark", "drop-in", *flags, "--redraw")
    table, results = benchmark_here("drop-in", *flags, figures=[])
    assert [one["agent"] for one in results["runs"]] == ["DQN", "dae_dqn"]
    assert f"| CartPole-v1 | DQN | return | {results['runs'][0]['score']:.1f} |" in table

    monkeypatch.setattr(drop_in, "load_hyperparameters", lambda *_: {"gamma": 0.5})
    assert benchmark_here("drop-in", *flags, "--redraw", figures=[]) == (table, results)
    assert "2 of the runs" in capsys.readouterr().out


def test_redrawing_never_mixes_two_configs(tmp_path):
    def jobs(gamma, seeds):
        return [{"method": "m", "hyperparams": {"gamma": gamma}, "seed": seed} for seed in seeds]

    file = ResultsFile(tmp_path / "runs.jsonl")
    for job in jobs(0.5, [0, 1]) + jobs(0.9, [1, 2]):
        file.add(job, {"score": job["hyperparams"]["gamma"] + job["seed"]})
    assert [one["score"] for one in kept_runs(jobs(0.9, [0, 1]), tmp_path / "runs.jsonl")] == [0.5, 1.5]
    assert [one["score"] for one in kept_runs(jobs(0.5, [1]), tmp_path / "runs.jsonl")] == [1.5]
    two_rows = jobs(0.5, [1]) + jobs(0.9, [1])
    assert [one["score"] for one in kept_runs(two_rows, tmp_path / "runs.jsonl")] == [1.5, 1.9]
    for missing in (jobs(0.9, [0, 2]), jobs(0.5, [1]) + jobs(0.7, [1])):
        with pytest.raises(ValueError, match="lacks runs"):
            kept_runs(missing, tmp_path / "runs.jsonl")


def test_seeds_that_are_named_hold_for_every_row():
    named = parse_options(["first-visit", "--seeds", *map(str, range(12))])
    assert first_seeds(named, 10) == list(range(12))
    assert first_seeds(parse_options(["first-visit"]), 10) == list(range(100, 110))


@pytest.mark.parametrize(
    "name",
    ["expanding-world", "expanding-world-ablation", "first-visit", "m-stage", "m-stage-deep", "steady-images"],
)
def test_the_docs_show_the_tables_of_the_committed_runs(name, monkeypatch):
    monkeypatch.setattr(figures, "bootstrap", lambda samples, statistic: (0, 0))
    options = parse_options([name, "--redraw", "-f", str(ROOT / "benchmarks/results" / name)])
    rows = BENCHMARKS[name].measure(options).tables.splitlines()
    page_name = "pixels.md" if name == "steady-images" else "results.md"
    page = (ROOT / "docs" / page_name).read_text(encoding="utf-8").splitlines()
    assert [row for row in rows if row not in page and "AsymmetricChain-v0" not in row] == []


def test_the_docs_show_the_scores_of_the_committed_atari_runs():
    flags = "--settings steady --games Boxing --seeds 100 101 --budget 5e5 --evaluations 4"
    options = parse_options(["atari", *flags.split(), "--redraw", "-f", str(ROOT / "benchmarks/results/atari-steady")])
    normalised, raw = BENCHMARKS["atari"].measure(options).tables.split("\n\n")
    best_means = [row.split(" | ")[1] for row in normalised.splitlines()[2:]]
    page = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    assert flags in page
    assert raw in page
    assert " | ".join(best_means) in page


@pytest.mark.parametrize("name", ["expanding-world", "tau"])
def test_the_committed_runs_of_the_papers_protocols_have_todays_configs(name, monkeypatch, capsys):
    monkeypatch.setattr(figures, "bootstrap", lambda samples, statistic: (0, 0))
    BENCHMARKS[name].measure(parse_options([name, "--redraw", "-f", str(ROOT / "benchmarks/results" / name)]))
    assert "another config" not in capsys.readouterr().out


def test_a_misspelt_benchmark_gets_a_suggestion():
    with pytest.raises(SystemExit, match="first-visit"):
        run("benchmark", "first_visit")
