from pathlib import Path

import numpy as np
import pytest
from commands import run

from sb3_incremental.experiments.atari import hyperparameters
from sb3_incremental.experiments.atari_report import human_normalised, tables
from sb3_incremental.jobs import read_records
from sb3_incremental.plot import find_curves
from sb3_incremental.plotting.intervals import bootstrap_interval, interquartile_mean


def test_statistics_by_hand():
    assert interquartile_mean([100, 1, 2, 3, 4, 5, 6, -100]) == 3.5
    # Resampling within games cannot mix them, and one seed has no spread to show.
    assert bootstrap_interval([[0, 0, 0], [2, 2, 2]], np.mean) == (1, 1)
    assert bootstrap_interval([[0, 2]], np.mean) == (0, 2)
    assert bootstrap_interval([[1]]) is None


def test_table_by_hand():
    assert human_normalised("Boxing", [0.1, 12.1, 6.1]) == pytest.approx([0, 1, 0.5])
    curves = {"Boxing": [24.1, 12.1], "Alien": [227.8, 227.8], "Tennis": [-23.8, 38.2]}
    runs = [{"game": game, "method": "m", "scores": [[score] for score in curve]} for game, curve in curves.items()]
    # Best: 2, 0 and 4. Final: 1, 0 and 4.
    assert tables(runs).splitlines()[2] == "| m | 2.00 | 1.67 | 2.00 | 1.00 | 2.00 | 1.67 |"


def test_a_budget_scales_the_schedule_and_the_papers_budget_changes_nothing():
    names = "buffer_size", "learning_starts", "target_update_interval"
    assert [hyperparameters("dae_rainbow", "standard", 50_000_000)[name] for name in names] == [1_000_000, 20_000, 8000]
    assert [hyperparameters("dae_rainbow", "standard", 100_000)[name] for name in names] == [100_000, 5000, 2000]


def test_the_protocol_keeps_the_papers_rules():
    config = hyperparameters("dae_rainbow", "standard", 1000)
    assert (config["v_min"], config["v_max"], config["old_replay"]) == (-10, 10, "keep")
    assert config["exploration"] == {"paper_rule": True, "learning_rate": 1e-3}


def test_the_steady_settings_keep_the_presets_values_where_they_fit():
    names = "buffer_size", "learning_starts", "target_update_interval"
    assert [hyperparameters("dae_dqn", "steady", 500_000)[name] for name in names] == [100_000, 2000, 512]
    assert [hyperparameters("dae_dqn", "steady", 1000)[name] for name in names] == [1000, 50, 20]


def test_the_preset_on_images_end_to_end(scratch):
    flags = "--envs", "PongNoFrameskip-v4", "--seeds", 0, "--budget", 32, "--eval-episodes", 1, "--n-jobs", 1
    run("benchmark", "steady-images", *flags)
    (record,) = read_records(Path("logs/benchmark/steady-images/runs.jsonl"))
    assert record["result"]["at_steps"] == [16, 32]
    assert np.max(record["result"]["scores"]) <= -18


def test_the_atari_protocol_end_to_end(scratch):
    flags = (
        "--games",
        "Boxing",
        "--seeds",
        0,
        "--budget",
        "1e2",
        "--evaluations",
        2,
        "--eval-episodes",
        1,
        "--settings",
        "data-efficient",
    )
    run("benchmark", "atari", *flags, "--n-jobs", 1)
    folder = Path("logs/benchmark/atari")
    results = {record["job"]["method"]: record["result"] for record in read_records(folder / "runs.jsonl")}
    assert {method: result["grown_at"] for method, result in results.items()} == {
        "incremental_rainbow:all": [],
        "incremental_rainbow": [25, 50, 75],
        "dae_rainbow": [25, 50, 75],
    }
    assert all(result["at_steps"] == [50, 100] and np.shape(result["scores"]) == (2, 1) for result in results.values())
    assert "| dae_rainbow |" in (folder / "table.md").read_text()
    assert (folder / "curves.png").exists()
    assert len(find_curves(folder)) == 3
