"""The DAE paper's Table 1 and Fig. 6, from the runs of the Atari protocol."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from sb3_incremental.envs.atari import find_game
from sb3_incremental.experiments.atari import growth_steps
from sb3_incremental.experiments.report import Runs, distinct, where
from sb3_incremental.plotting.figures import flowing_panels
from sb3_incremental.plotting.intervals import Statistic
from sb3_incremental.plotting.tables import markdown_table, mean_with_interval, with_interval

REFERENCE = pd.read_csv(Path(__file__).with_name("atari_reference_scores.csv"), comment="#", index_col="game")
PANELS_PER_ROW = 4
OVER_GAMES: dict[str, Statistic] = {"mean": np.mean, "median": np.median}


def reference_scores(game: str) -> tuple[float, float]:
    """The scores of random play and of a human."""
    scores = REFERENCE.loc[find_game(game)[0]]
    return scores["random"], scores["human"]


def human_normalised(game: str, scores: ArrayLike) -> np.ndarray:
    """0 is random play and 1 is human."""
    random, human = reference_scores(game)
    return (np.asarray(scores) - random) / (human - random)


def tables(runs: Runs) -> str:
    return _normalised_table(runs) + "\n" + _raw_table(runs)


def _normalised_table(runs: Runs) -> str:
    """Aggregates over the games of each run's best and final evaluation."""
    rows = []
    for method in distinct(runs, "method"):
        curves = _normalised_curves(runs, method)
        best_and_final = [curves.max(axis=2), curves[:, :, -1]]
        row = [method]
        for aggregate in OVER_GAMES.values():
            row += [f"{aggregate(scores.mean(axis=1)):.2f}" for scores in best_and_final]
        row += [with_interval(list(scores), digits=2) for scores in best_and_final]
        rows.append(row)
    header = ["Method", "Mean, best", "Mean, final", "Median, best", "Median, final", "IQM, best", "IQM, final"]
    return markdown_table(header, rows)


def _raw_table(runs: Runs) -> str:
    methods = distinct(runs, "method")
    rows = []
    for game in distinct(runs, "game"):
        finals = [mean_with_interval(_raw_curves(runs, method, game)[:, -1]) for method in methods]
        rows.append([game, *reference_scores(game), *finals])
    return markdown_table(["Final raw score", "Random", "Human", *methods], rows)


def figure(runs: Runs) -> Figure:
    """The mean and the median over games if there are several, and then each game."""
    games = distinct(runs, "game")
    methods = distinct(runs, "method")
    aggregates = OVER_GAMES if len(games) > 1 else {}
    picture, all_axes = flowing_panels(len(aggregates) + len(games), PANELS_PER_ROW, width=5, height=3.2)
    unused_axes = iter(all_axes)
    for title, aggregate in aggregates.items():
        axes = next(unused_axes)
        curves = {method: aggregate(_normalised_curves(runs, method), axis=0) for method in methods}
        _draw_panel(axes, runs, curves, random_score=0)
        axes.set(title=title, ylabel="human-normalised score")
    for game in games:
        axes = next(unused_axes)
        curves = {method: _raw_curves(runs, method, game) for method in methods}
        random_score, _ = reference_scores(game)
        _draw_panel(axes, runs, curves, random_score)
        axes.set(title=game, ylabel="score")
    all_axes[0].legend(fontsize="small")
    return picture


def _draw_panel(axes: Axes, runs: Runs, curves: dict[str, np.ndarray], random_score: float) -> None:
    """Bands span the seeds, which are too few for an interval."""
    steps = runs[0]["at_steps"]
    for method, seeds in curves.items():
        axes.plot(steps, seeds.mean(axis=0), label=method)
        axes.fill_between(steps, seeds.min(axis=0), seeds.max(axis=0), alpha=0.2)
    axes.axhline(random_score, color="black", linestyle=":", label="random play")
    for step in growth_steps(runs[0]["steps"]):
        axes.axvline(step, color="grey", linestyle="--", linewidth=0.8)
    axes.set(xlabel="steps", xlim=(0, None))


def _raw_curves(runs: Runs, method: str, game: str) -> np.ndarray:
    """Shape (seeds, evaluations)."""
    return np.array([np.mean(run["scores"], axis=1) for run in where(runs, method=method, game=game)])


def _normalised_curves(runs: Runs, method: str) -> np.ndarray:
    """Shape (games, seeds, evaluations)."""
    return np.array([human_normalised(game, _raw_curves(runs, method, game)) for game in distinct(runs, "game")])
