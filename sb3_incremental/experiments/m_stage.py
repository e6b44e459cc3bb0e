"""The m-stage paper's Figs. 3, 4, 6 and 7, and its two propositions, with tabular Q-learning."""

from argparse import ArgumentParser, Namespace
from itertools import product
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_incremental.experiments import m_stage_report
from sb3_incremental.experiments.report import Report, run_all
from sb3_incremental.tabular import TIE_RULES, greedy_return, q_learning
from sb3_incremental.zoo.flags import count

SEEDS = range(100, 110)
#: The env, its options, the paper's m, and H, which the paper does not give.
TASKS: dict[str, tuple[str, dict[str, Any], int, int]] = {
    "asymmetric-50": ("AsymmetricChain-v0", {"n_tasks": 50}, 50, 10_000),
    "symmetric-15": ("SymmetricChain-v0", {"n_tasks": 15}, 15, 10_000),
    "symmetric-15-markov": ("SymmetricChain-v0", {"n_tasks": 15, "shows_progress": True}, 15, 10_000),
    "lava-5": ("LavaWorld-v0", {"n_rooms": 5}, 6, 1000),
    "lava-50": ("LavaWorld-v0", {"n_rooms": 50}, 60, 10_000),
    "lava-50-short": ("LavaWorld-v0", {"n_rooms": 50}, 60, 2000),
}
CURVE_POINTS = 25
TEST_EPISODES = 20
# The search for the H that learns all tasks starts here, and grows it by a factor of √2.
FEWEST_EPISODES = 8


def schedules(m: int) -> dict[str, dict[str, Any]]:
    return {
        "epsilon_greedy": {"m_stages": 1},
        "m_stage": {"m_stages": m},
        "smooth": {"m_stages": m, "smooth": True},
        "frontier": {"m_stages": None},
    }


def run(task: str, method: str, ties: str, episodes: int, seeds: list[int]) -> dict[str, Any]:
    """For each seed, the mean return of each stretch of training, and that of the greedy policy afterwards."""
    env_id, env_kwargs, m, _ = TASKS[task]
    env, curves, scores = gym.make(env_id, **env_kwargs).unwrapped, [], []
    for seed in seeds:
        q_values, returns = q_learning(env, episodes, ties=ties, seed=seed, **schedules(m)[method])
        curves.append([round(float(part.mean()), 2) for part in np.array_split(returns, min(CURVE_POINTS, episodes))])
        scores.append(greedy_return(env, q_values, TEST_EPISODES, ties=ties, seed=seed))
    return {"curves": curves, "scores": scores}


def run_scaling(n_tasks: int, method: str, ties: str, seeds: list[int]) -> dict[str, Any]:
    """For each seed, the first H at which Proposition 1's MDP is learned whole. m is the number of tasks."""
    env, needed = gym.make("TrapChain-v0", n_tasks=n_tasks).unwrapped, []
    for seed in seeds:
        for attempt in range(1000):
            episodes = round(FEWEST_EPISODES * 2 ** (attempt / 2))
            learned = q_learning(env, episodes, ties=ties, seed=1000 * seed + attempt, **schedules(n_tasks)[method])
            # Ties go to the trap here, so that luck cannot pass for learning.
            if greedy_return(env, learned.q_values, ties="first") == n_tasks:
                break
        needed.append(episodes)
    return {"needed": needed}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS), metavar="TASK", help="%(choices)s")
    add("--budget", type=count, help="H, the episodes of a run; by default each task's own")
    add("--sizes", nargs="+", type=count, default=[2, 4, 8, 16], help="numbers of tasks for the propositions")


def measure(options: Namespace) -> Report:
    jobs = [
        dict(task=task, method=method, ties=ties, episodes=options.budget or TASKS[task][-1], seeds=options.seeds)
        for task, ties, method in product(options.tasks, TIE_RULES, schedules(1))
    ]
    runs = run_all(run, jobs, options)
    jobs = [
        dict(n_tasks=size, method=method, ties=ties, seeds=options.seeds)
        for ties, method, size in product(TIE_RULES, ("epsilon_greedy", "m_stage", "frontier"), sorted(options.sizes))
    ]
    scaling = run_all(run_scaling, jobs, options, "scaling")
    return Report(
        m_stage_report.returns_table(runs) + "\n" + m_stage_report.scaling_table(scaling),
        {"returns": m_stage_report.returns_figure(runs), "scaling": m_stage_report.scaling_figure(scaling)},
    )
