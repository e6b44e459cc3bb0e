"""The steady preset against SB3's DQN with the RL Zoo's tuned settings for each task."""

import time
from argparse import ArgumentParser, Namespace

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import gmean

from sb3_incremental.experiments.agent_rows import CLASSIC_CONTROL, TEST_EPISODES, TEST_SEED_SHIFT
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.report import Report, Runs, column, distinct, first_seeds, require, run_all, where
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.figures import panels
from sb3_incremental.plotting.intervals import interquartile_mean
from sb3_incremental.plotting.tables import markdown_table, with_interval
from sb3_incremental.zoo.algorithms import algorithm_name
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.run import build_run

SEEDS = range(100, 110)
LUNAR_LANDER = "LunarLander-v3"
ENVS = (*CLASSIC_CONTROL, LUNAR_LANDER)
TUNED = "DQN"
STEADY = "incremental_dqn"
#: The preset gets these, and so does the tuned DQN on LunarLander, where a run takes minutes.
FEW_SEEDS = 5
N_TESTS = 20
#: A model has collapsed if it has less than this share of what its run had gained at best.
KEPT_GAIN = 0.8


def run(env: str, agent: str, hyperparams: Config, seed: int) -> Job:
    """The final score and the CPU time of training. The preset is also tested on the way, at equal gaps."""
    n_tests = N_TESTS if agent == STEADY else 1
    gap = hyperparams["n_timesteps"] / n_tests
    scores: list[float] = []
    seconds: list[float] = []
    with build_run(algorithm_name(agent), env, hyperparams, seed) as training:
        started = time.process_time()

        def test() -> None:
            nonlocal started
            paused = time.process_time()
            seconds.append(round(paused - started, 2))
            episodes = training.evaluate(TEST_EPISODES, seed + TEST_SEED_SHIFT, epsilon=0.0, n_envs=TEST_EPISODES)
            scores.append(round(float(np.mean(episodes.returns)), 2))
            started += time.process_time() - paused

        def test_if_due(*_: object) -> bool:
            if len(scores) < n_tests and training.model.num_timesteps > gap * len(scores):
                test()
            return True

        training.model.learn(hyperparams["n_timesteps"], test_if_due if agent == STEADY else None)
        test()
    return {"score": scores[-1], "scores": scores, "cpu_seconds": seconds}


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--envs", ENVS)
    add_budget(parser, "steps of a run; by default those of the zoo's config")


def measure(options: Namespace) -> Report:
    if LUNAR_LANDER in options.envs and not options.redraw:
        require("Box2D", LUNAR_LANDER)
    jobs = []
    for env in options.envs:
        tuned = load_hyperparameters("dqn", env, None, {}, {})
        tuned["n_timesteps"] = options.budget or tuned["n_timesteps"]
        steady = {"n_timesteps": tuned["n_timesteps"], "preset": "steady"}
        few_seeds = first_seeds(options, FEW_SEEDS)
        tuned_seeds = few_seeds if env == LUNAR_LANDER else options.seeds
        jobs += [dict(env=env, agent=TUNED, hyperparams=tuned, seed=seed) for seed in tuned_seeds]
        jobs += [dict(env=env, agent=STEADY, hyperparams=steady, seed=seed) for seed in few_seeds]
    runs = run_all(run, jobs, options)
    return Report(f"{score_table(runs)}\n{cost_table(runs)}", {"curves": figure(runs)})


def has_collapsed(scores: np.ndarray) -> bool:
    """For the tests of one run, from the untrained model's on."""
    return bool(scores[-1] - scores[0] < KEPT_GAIN * (scores.max() - scores[0]))


def score_table(runs: Runs) -> str:
    rows = []
    for env in distinct(runs, "env"):
        curves = _curves(runs, env)
        first_halves = curves[:, : N_TESTS // 2 + 1]
        row = [env, with_interval([_tuned_scores(runs, env)])]
        for part in (first_halves, curves):
            n_collapsed = sum(map(has_collapsed, part))
            row += [with_interval([part[:, -1]]), f"{n_collapsed} of {len(part)}"]
        rows.append(row)
    header = ["Env", "Tuned DQN, at its end", "Preset, halfway", "Collapsed", "Preset, at the end", "Collapsed"]
    return markdown_table(header, rows)


def cost_table(runs: Runs) -> str:
    """The first test at which the preset's IQM over seeds is at the tuned DQN's final one. Never counts as the end."""
    rows = []
    shares = []
    prefix_of_means = ""
    for env in distinct(runs, "env"):
        is_there = interquartile_mean(_curves(runs, env), axis=0) >= interquartile_mean(_tuned_scores(runs, env))
        test = max(int(is_there.argmax()), 1) if is_there.any() else N_TESTS
        prefix = "" if is_there.any() else "> "
        prefix_of_means = prefix_of_means or prefix
        seconds = column(where(runs, env=env, agent=STEADY), "cpu_seconds")[:, test].mean()
        timed = [run for run in where(runs, env=env, agent=TUNED) if "cpu_seconds" in run]
        tuned_seconds = column(timed, "cpu_seconds").mean()
        shares.append((test / N_TESTS, seconds / tuned_seconds))
        rows.append([env, f"{tuned_seconds:.0f}", f"{prefix}{seconds:.1f}", *_as_shares(shares[-1], prefix)])
    rows.append(["Geometric mean", "", "", *_as_shares(gmean(shares), prefix_of_means)])
    header = ["Env", "Tuned DQN, CPU seconds", "Preset, CPU seconds to that score", "Share of steps", "Share of time"]
    return markdown_table(header, rows)


def figure(runs: Runs) -> Figure:
    envs = distinct(runs, "env")
    picture, (row,) = panels(1, len(envs))
    for env, axes in zip(envs, row, strict=True):
        curves = _curves(runs, env)
        total = where(runs, env=env)[0]["hyperparams"]["n_timesteps"]
        steps = np.linspace(0, total / 1000, N_TESTS + 1)
        axes.plot(steps, curves.T, color="C0", alpha=0.25, linewidth=0.8)
        axes.plot(steps, interquartile_mean(curves, axis=0), color="C0", label="the preset")
        axes.axhline(interquartile_mean(_tuned_scores(runs, env)), color="C1", label="the tuned DQN at its end")
        axes.set(title=env, xlabel="thousands of steps", ylabel="greedy return")
    row[0].legend(fontsize="small")
    return picture


def _curves(runs: Runs, env: str) -> np.ndarray:
    return column(where(runs, env=env, agent=STEADY), "scores")


def _tuned_scores(runs: Runs, env: str) -> np.ndarray:
    return column(where(runs, env=env, agent=TUNED), "score")


def _as_shares(shares: tuple[float, float], prefix: str) -> list[str]:
    return [f"{prefix}{share:.2f}×" for share in shares]
