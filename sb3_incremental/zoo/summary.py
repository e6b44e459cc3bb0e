"""A run's ``summary.json``: its stages, its final score and its learning curve."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.files import replacing

FORMAT_VERSION = 1
SUMMARY_FILE = "summary.json"
CURVE_POINTS = 100


def read_summary(run: Path) -> dict[str, Any] | None:
    path = run / SUMMARY_FILE
    return json.loads(path.read_bytes()) if path.exists() else None


def write_summary(run: Path, summary: dict[str, Any]) -> None:
    with replacing(run / SUMMARY_FILE) as draft:
        draft.write_text(json.dumps({"format": FORMAT_VERSION} | summary))


class EpisodeLog(BaseCallback):
    """Keeps the return and the length of each training episode, for a run that has no folder."""

    def __init__(self) -> None:
        super().__init__()
        self.returns: list[float] = []
        self.lengths: list[int] = []

    def _on_step(self) -> bool:
        for info in self.locals.get("infos", ()):
            if "episode" in info:
                self.returns.append(info["episode"]["r"])
                self.lengths.append(info["episode"]["l"])
        return True


def curve_of(returns: Sequence[float], lengths: Sequence[int], first_step: int = 0) -> dict[str, list[float]]:
    """The mean return of the episodes in each of up to a hundred equal stretches of a run, and where each ends."""
    curve: dict[str, list[float]] = {"steps": [], "returns": []}
    if len(returns) == 0:
        return curve
    ends = np.cumsum(lengths)
    all_returns = np.asarray(returns, float)
    stretches = np.ceil(ends / ends[-1] * CURVE_POINTS)
    for stretch in np.unique(stretches):
        is_inside = stretches == stretch
        curve["steps"].append(first_step + int(ends[is_inside][-1]))
        curve["returns"].append(round(float(all_returns[is_inside].mean()), 4))
    return curve


def learning_curve(run: Path, first_step: int = 0) -> dict[str, list[float]]:
    """The curve of the episodes that the envs have logged in a run's folder."""
    episodes = [episode for log in run.glob("*monitor.csv") for episode in _logged_episodes(log)]
    episodes.sort(key=lambda episode: episode[0])
    returns = [episode[1] for episode in episodes]
    lengths = [episode[2] for episode in episodes]
    return curve_of(returns, lengths, first_step)


def _logged_episodes(log: Path) -> list[tuple[float, float, int]]:
    """The time, return and length of each. SB3's own reader takes the brackets in a folder's name for a pattern."""
    # A run that is under way, or was killed, may have written only part of its last line.
    lines = log.read_text(errors="replace").split("\n")[:-1]
    if not lines:
        return []
    start = json.loads(lines[0].removeprefix("#"))["t_start"]
    return [(start + float(row["t"]), float(row["r"]), int(row["l"])) for row in csv.DictReader(lines[1:])]


def steps_to_pass(summary: dict[str, Any]) -> float:
    """The step at which the last stage was passed.

    For a run that did not get there, its steps per passed stage times all stages.
    """
    passed = summary["passed_at"]
    if len(passed) == summary["n_stages"]:
        return passed[-1]
    return summary["steps"] * summary["n_stages"] / max(len(passed), 0.5)
