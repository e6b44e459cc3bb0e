"""m-stage, its smooth form and the frontier against ε-greedy, with DQN on the m-stage paper's envs."""

from argparse import ArgumentParser, Namespace
from itertools import product
from typing import NamedTuple

import numpy as np

from sb3_incremental.experiments.benchmark_curves import deep_m_stage_curves
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.report import Report, Runs, column, distinct, first_seeds, run_all, where
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.curves import figure_of
from sb3_incremental.plotting.tables import markdown_table, mean_with_interval, ratio_of_means
from sb3_incremental.tuning.trial_run import train_once
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.keys import Config


class Method(NamedTuple):
    """An agent, and the changes to its shipped config."""

    algo: str
    changes: Config


SEEDS = range(100, 110)
#: The options of each env.
TASKS = {"AsymmetricChain-v0": {"n_tasks": 50}, "LavaWorld-v0": {"n_rooms": 50}}
#: Every method earns all that the chain offers, so it needs few seeds.
N_SEEDS = {"AsymmetricChain-v0": 3, "LavaWorld-v0": 10}
#: The schedule from which the studies of ε-greedy and of m-stage began.
UNTUNED = {"exploration_fraction": 0.8, "exploration_final_eps": 0.01}
FRONTIER = {"exploration": "frontier", "exploration_initial_eps": 0.2, "exploration_final_eps": 0.0}
BASELINE = "epsilon_greedy"
METHODS = {
    BASELINE: Method("incremental_dqn", {}),
    "m_stage": Method("mstage_dqn", {}),
    "smooth": Method("mstage_dqn", {"exploration": {"smooth": True}}),
    "frontier": Method("incremental_dqn", UNTUNED | FRONTIER),
    "m_stage_untuned": Method("incremental_dqn", UNTUNED | {"exploration": "m_stage"}),
    "epsilon_greedy_untuned": Method("incremental_dqn", UNTUNED),
}
TEST_EPISODES = 50
CURVE_POINTS = 30


def run(env: str, method: str, hyperparams: Config, seed: int) -> Job:
    summary = train_once(METHODS[method].algo, env, hyperparams, seed, TEST_EPISODES)
    curve = summary["curve"]
    steps = np.linspace(0, summary["steps"], CURVE_POINTS)
    returns = np.interp(steps, [0, *curve["steps"]], [0, *curve["returns"]])
    return {"score": summary["score"], "curve": returns.round(1).tolist()}


def table(runs: Runs) -> str:
    rows = []
    for env, method in product(distinct(runs, "env"), METHODS):
        scores = column(where(runs, env=env, method=method), "score")
        baseline = column(where(runs, env=env, method=BASELINE), "score")
        ratio = "" if method == BASELINE else ratio_of_means(scores, baseline)
        rows.append([env, method, mean_with_interval(scores), ratio])
    return markdown_table(["Env", "Method", "Mean greedy return", f"Against {BASELINE}"], rows)


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--tasks", TASKS)
    add_budget(parser, "steps of a run; by default those of the shipped configs")


def measure(options: Namespace) -> Report:
    jobs = []
    for env, (name, method) in product(options.tasks, METHODS.items()):
        config = load_hyperparameters(method.algo, env, None, method.changes, TASKS[env])
        if options.budget:
            config["n_timesteps"] = options.budget
        seeds = first_seeds(options, N_SEEDS[env])
        jobs += [dict(env=env, method=name, hyperparams=config, seed=seed) for seed in seeds]
    runs = run_all(run, jobs, options)
    curves = [curve for one in runs for curve in deep_m_stage_curves(one)]
    return Report(table(runs), {"returns": figure_of(curves)})
