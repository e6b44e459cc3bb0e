"""m-stage, its smooth form and the frontier against ε-greedy, with DQN on the m-stage paper's envs."""

from argparse import ArgumentParser, Namespace
from itertools import product
from typing import Any

import numpy as np

from sb3_incremental.experiments.benchmark_curves import deep_m_stage_lines
from sb3_incremental.experiments.report import Report, Runs, column, distinct, run_all, where
from sb3_incremental.experiments.statistics import markdown_table, ratio_of_means, with_interval
from sb3_incremental.plotting.curves import Curve, figure_of
from sb3_incremental.tuning.study import train_once
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.flags import count

SEEDS = range(100, 110)
TASKS = {"AsymmetricChain-v0": {"n_tasks": 50}, "LavaWorld-v0": {"n_rooms": 50}}
#: The schedule from which the studies of ε-greedy and of m-stage began.
UNTUNED = {"exploration_fraction": 0.8, "exploration_final_eps": 0.01}
#: Each method's shipped config, and the changes to it.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "epsilon_greedy": ("incremental_dqn", {}),
    "m_stage": ("mstage_dqn", {}),
    "smooth": ("mstage_dqn", {"exploration": {"smooth": True}}),
    "frontier": (
        "incremental_dqn",
        UNTUNED | {"exploration": "frontier", "exploration_initial_eps": 0.2, "exploration_final_eps": 0.0},
    ),
    "m_stage_untuned": ("incremental_dqn", UNTUNED | {"exploration": "m_stage"}),
    "epsilon_greedy_untuned": ("incremental_dqn", UNTUNED),
}
TEST_EPISODES = 50
CURVE_POINTS = 30


def run(env: str, method: str, hyperparams: dict[str, Any], seed: int) -> dict[str, Any]:
    summary = train_once(METHODS[method][0], env, hyperparams, seed, TEST_EPISODES, [], "cpu")
    curve = summary["curve"]
    steps = np.linspace(0, summary["steps"], CURVE_POINTS)
    return {
        "score": summary["score"],
        "curve": np.interp(steps, [0, *curve["steps"]], [0, *curve["returns"]]).round(1).tolist(),
    }


def table(runs: Runs) -> str:
    rows = []
    for env, method in product(distinct(runs, "env"), METHODS):
        scores, baseline = (column(where(runs, env=env, method=name), "score") for name in (method, "epsilon_greedy"))
        rows.append(
            [
                env,
                method,
                with_interval([scores], np.mean),
                ratio_of_means(scores, baseline) * (method != "epsilon_greedy"),
            ]
        )
    return markdown_table(["Env", "Method", "Mean greedy return", "Against epsilon_greedy"], rows)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="ENV", help="%(choices)s")
    add("--budget", type=count, help="steps of a run; by default those of the shipped configs")


def measure(options: Namespace) -> Report:
    budget = {"n_timesteps": options.budget} if options.budget else {}
    jobs = [
        dict(
            env=env,
            method=method,
            hyperparams=load_hyperparameters(algo, env, None, changes | budget, TASKS[env]),
            seed=seed,
        )
        for seed, env, (method, (algo, changes)) in product(options.seeds, options.tasks, METHODS.items())
    ]
    runs = run_all(run, jobs, options)
    curves = [Curve(panel, run["method"], {}, x, y) for run in runs for panel, x, y in deep_m_stage_lines(run)]
    return Report(table(runs), {"returns": figure_of(curves)})
