"""The DAE paper's Fig. 5: what the Meta Policy and the Explorer do as Expanding World grows on a timetable."""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.special import softmax
from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental import ExpandAtSteps, IncrementalDQN
from sb3_incremental.envs.expanding_world import HISTORY
from sb3_incremental.experiments.report import Runs, panels

POINTS_PER_STAGE = 20
#: Φ is read on one step in this many.
EXPLORER_EVERY = 10


class _Recorder(BaseCallback):
    model: Any

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[dict[str, float]] = []

    def _on_step(self) -> bool:
        model = self.model
        dimensions = model._last_obs.reshape(-1, 2 * HISTORY)[: model.stage + 1]
        # The state could not be reached before if it has moved along the newest dimension.
        is_new = model.stage > 0 and dimensions[-1, HISTORY - 1] > 0
        self.rows.append({"new states" if is_new else "old states": model.exploration_rate})
        if self.n_calls % EXPLORER_EVERY == 0:
            frequencies = softmax(model.exploration.explorer.logits(dimensions.reshape(1, -1))[0])
            by_dimension = frequencies[1:].reshape(-1, 2).mean(axis=1).tolist()
            self.rows[-1].update({f"A{number}": value for number, value in enumerate(by_dimension, 1)})
        return True


def trace(env: gym.Env, hyperparams: dict[str, Any], steps_per_stage: int, seed: int) -> dict[str, Any]:
    """Means over stretches of training, or None where there was nothing to average."""
    model, recorder = IncrementalDQN(env=env, seed=seed, device="cpu", **hyperparams), _Recorder()
    *grow_at, steps = [steps_per_stage * stage for stage in range(1, model.stages_left + 2)]
    model.learn(steps, callback=[recorder, ExpandAtSteps(grow_at)])
    stretch = max(steps_per_stage // POINTS_PER_STAGE, 1)
    means = pd.DataFrame(recorder.rows).groupby(lambda step: (step // stretch + 1) * stretch).mean().round(4)
    return {"at_steps": means.index.tolist(), "means": means.replace({np.nan: None}).to_dict("list")}


def figure(runs: Runs) -> Figure:
    frames = [pd.DataFrame(run["means"], np.array(run["at_steps"]) / 1000, dtype=float) for run in runs]
    means = pd.concat(frames).groupby(level=0).mean()
    picture, ((top,), (bottom,)) = panels(2, 1, 8, 2.8)
    for name, values in means.items():
        (top if "states" in str(name) else bottom).plot(values, label=name)
    top.set(ylabel="ε", title=f"mean of {len(runs)} seeds")
    bottom.set(ylabel="Φ of an action in the group", xlabel="thousands of steps")
    for axes in (top, bottom):
        for step in range(0, runs[0]["at_steps"][-1], runs[0]["steps_per_stage"]):
            axes.axvline(step / 1000, color="grey", linestyle="--", linewidth=0.8)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize="small", ncols=5)
    return picture
