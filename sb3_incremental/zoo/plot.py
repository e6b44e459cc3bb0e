"""The picture of one training run."""

import json
from pathlib import Path

from matplotlib.figure import Figure
from stable_baselines3.common.monitor import get_monitor_files, load_results

from sb3_incremental.files import replacing
from sb3_incremental.zoo.manager import STAGES_FILE

PICTURE_FILE = "learning_curve.png"


def plot_run(folder: Path, title: str) -> Path | None:
    """Draw each episode's return and the growth points into the run's folder. None if no episode log is there."""
    if not get_monitor_files(str(folder)):
        return None
    episodes, stages = load_results(str(folder)), json.loads((folder / STAGES_FILE).read_text())
    steps, returns = stages["first_step"] + episodes["l"].cumsum(), episodes["r"].astype(float)
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, returns, ".", markersize=3, alpha=0.3, label="training episode")
    axes.plot(steps, returns.rolling(max(len(returns) // 40, 1), min_periods=1).mean(), label="moving mean")
    for number, step in enumerate(stages["grown_at"]):
        axes.axvline(step, color="grey", linestyle="--", linewidth=0.8, label=None if number else "growth")
    axes.set(title=title, xlabel="steps", ylabel="return")
    axes.legend()
    with replacing(folder / PICTURE_FILE) as draft:
        figure.savefig(draft, dpi=120)
    return folder / PICTURE_FILE
