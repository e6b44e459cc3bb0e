"""The DAE paper's Table 1 and Fig. 6, from the runs of the Atari protocol."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sb3_incremental.envs.atari import find_game
from sb3_incremental.experiments.atari import growth_steps
from sb3_incremental.experiments.report import Runs, distinct
from sb3_incremental.experiments.statistics import markdown_table, with_interval

REFERENCE = pd.read_csv(Path(__file__).with_name("atari_reference_scores.csv"), comment="#", index_col="game")
PANELS_PER_ROW = 4


def human_normalised(game: str, scores: Any) -> Any:
    """0 is random play and 1 is human."""
    random, human = REFERENCE.loc[find_game(game)[0]]
    return (np.asarray(scores) - random) / (human - random)


def _raw_curves(runs: Runs, method: str, game: str) -> np.ndarray:
    """Shape (seeds, evaluations)."""
    return np.array([np.mean(run["scores"], axis=1) for run in runs if (run["method"], run["game"]) == (method, game)])


def _normalised_curves(runs: Runs, method: str) -> np.ndarray:
    """Shape (games, seeds, evaluations)."""
    return np.array([human_normalised(game, _raw_curves(runs, method, game)) for game in distinct(runs, "game")])


def tables(runs: Runs) -> str:
    """Human-normalised aggregates over games, and then the raw final score in each game."""
    methods, games, rows = distinct(runs, "method"), distinct(runs, "game"), []
    for method in methods:
        curves = _normalised_curves(runs, method)
        best, final = curves.max(axis=2), curves[:, :, -1]
        over_games = [f"{over(scores.mean(axis=1)):.2f}" for over in (np.mean, np.median) for scores in (best, final)]
        rows.append([method, *over_games, *(with_interval(list(scores), digits=2) for scores in (best, final))])
    header = ["Method", *(f"{over}, {which}" for over in ("Mean", "Median", "IQM") for which in ("best", "final"))]
    raw = [
        [
            game,
            *REFERENCE.loc[find_game(game)[0]],
            *(with_interval([_raw_curves(runs, method, game)[:, -1]], np.mean) for method in methods),
        ]
        for game in games
    ]
    return markdown_table(header, rows) + "\n" + markdown_table(["Final raw score", "Random", "Human", *methods], raw)


def figure(runs: Runs) -> Figure:
    """The mean and median over games if there are several, then each game. Bands span the seeds."""
    games, steps = distinct(runs, "game"), runs[0]["at_steps"]
    titles = ["mean", "median"] * (len(games) > 1) + games
    columns = min(len(titles), PANELS_PER_ROW if len(titles) > PANELS_PER_ROW else 2)
    n_rows = -(-len(titles) // columns)
    picture = Figure(figsize=(max(4 * columns, 6), 3.2 * n_rows), layout="constrained")
    for number, title in enumerate(titles):
        axes = picture.add_subplot(n_rows, columns, number + 1)
        for method in distinct(runs, "method"):
            if title in games:
                curves = _raw_curves(runs, method, title)
            else:
                curves = getattr(np, title)(_normalised_curves(runs, method), axis=0)
            axes.plot(steps, curves.mean(axis=0), label=method)
            axes.fill_between(steps, curves.min(axis=0), curves.max(axis=0), alpha=0.2)
        axes.axhline(
            REFERENCE.loc[find_game(title)[0], "random"] if title in games else 0,
            color="black",
            linestyle=":",
            label="random play",
        )
        for step in growth_steps(runs[0]["steps"]):
            axes.axvline(step, color="grey", linestyle="--", linewidth=0.8)
        axes.set(
            title=title, xlabel="steps", ylabel="score" if title in games else "human-normalised score", xlim=(0, None)
        )
    picture.axes[0].legend(fontsize="small")
    return picture
