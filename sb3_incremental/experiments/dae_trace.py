"""The DAE paper's Fig. 5: what the Meta Policy and the Explorer do as Expanding World grows on a timetable."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import softmax
from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.envs.expanding_world import HISTORY
from sb3_incremental.experiments.report import Runs
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.figures import panels
from sb3_incremental.zoo.run import Run

POINTS_PER_STAGE = 20
#: Φ is read on one step in this many.
EXPLORER_EVERY = 10


class _Recorder(BaseCallback):
    """Keeps a row for each step, with its ε and now and then the Explorer's frequencies."""

    model: Any

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[dict[str, float]] = []

    def _on_step(self) -> bool:
        stage = self.model.stage
        dimensions = self.model._last_obs.reshape(-1, 2 * HISTORY)
        unlocked = dimensions[: stage + 1]
        # The state could not be reached before if it has moved along the newest dimension.
        is_new = stage > 0 and unlocked[-1, HISTORY - 1] > 0
        kind = "new states" if is_new else "old states"
        row = {kind: self.model.exploration_rate}
        if self.n_calls % EXPLORER_EVERY == 0:
            row.update(self._frequencies(unlocked))
        self.rows.append(row)
        return True

    def _frequencies(self, unlocked: np.ndarray) -> dict[str, float]:
        """Φ's mean over the two moves of each dimension."""
        logits = self.model.exploration.explorer.logits(unlocked.reshape(1, -1))
        # The first action stays in place.
        moves = softmax(logits[0])[1:]
        by_dimension = moves.reshape(-1, 2).mean(axis=1)
        return {f"A{number}": float(value) for number, value in enumerate(by_dimension, 1)}


def trace(run: Run, steps_per_stage: int) -> Job:
    """Train, and return means over stretches of the run, or None where there was nothing to average."""
    recorder = _Recorder()
    run.learn([recorder])
    stretch = max(steps_per_stage // POINTS_PER_STAGE, 1)
    steps = np.arange(len(recorder.rows))
    stretch_ends = (steps // stretch + 1) * stretch
    means = pd.DataFrame(recorder.rows).groupby(stretch_ends).mean().round(4)
    return {"at_steps": means.index.tolist(), "means": means.replace({np.nan: None}).to_dict("list")}


def figure(runs: Runs) -> Figure:
    frames = [pd.DataFrame(run["means"], index=run["at_steps"], dtype=float) for run in runs]
    means = pd.concat(frames).groupby(level=0).mean()
    picture, grid = panels(2, 1, width=8, height=2.8)
    top, bottom = grid.flat
    for name, values in means.items():
        axes = top if str(name).endswith("states") else bottom
        axes.plot(means.index / 1000, values, label=name)
    top.set(ylabel="ε", title=f"mean of {len(runs)} seeds")
    bottom.set(ylabel="Φ of an action in the group", xlabel="thousands of steps")
    for axes in (top, bottom):
        # A very short run has no frequencies to name.
        if axes.lines:
            axes.legend(fontsize="small", ncols=5)
        for step in range(0, runs[0]["at_steps"][-1], runs[0]["steps_per_stage"]):
            axes.axvline(step / 1000, color="grey", linestyle="--", linewidth=0.8)
    return picture
