"""A run's ``summary.json``: its stages, its final score and its learning curve."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.monitor import get_monitor_files, load_results

from sb3_incremental.files import replacing

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.json"
CURVE_POINTS = 100


def read_summary(run: Path) -> dict[str, Any] | None:
    return json.loads((run / SUMMARY_FILE).read_text()) if (run / SUMMARY_FILE).exists() else None


def write_summary(run: Path, summary: dict[str, Any]) -> None:
    with replacing(run / SUMMARY_FILE) as draft:
        draft.write_text(json.dumps({"format": FORMAT_VERSION} | summary))


def learning_curve(run: Path, first_step: int = 0) -> dict[str, list[float]]:
    """The mean return of the training episodes in each of up to a hundred equal stretches of the run."""
    episodes = load_results(str(run)) if get_monitor_files(str(run)) else []
    if len(episodes) == 0:
        return {"steps": [], "returns": []}
    steps = episodes["l"].cumsum()  # type: ignore[call-overload]
    stretches = episodes.assign(steps=first_step + steps).groupby(np.ceil(steps / steps.max() * CURVE_POINTS))  # type: ignore[union-attr]
    return {"steps": stretches["steps"].max().tolist(), "returns": stretches["r"].mean().round(4).tolist()}


def steps_to_pass(summary: dict[str, Any]) -> float:
    """The step at which the last stage was passed.

    For a run that did not get there, its steps per passed stage times all stages.
    """
    passed, n_stages = summary["passed_at"], summary["n_stages"]
    return passed[-1] if len(passed) == n_stages else summary["steps"] * n_stages / max(len(passed), 0.5)
