"""The m-stage paper's Figs. 3, 4, 6 and 7, and its two propositions, with tabular Q-learning."""

import itertools
from argparse import ArgumentParser, Namespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_incremental.experiments import m_stage_report
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.report import Report, run_all
from sb3_incremental.jobs import Job
from sb3_incremental.tabular import TIE_RULES, Learned, greedy_return, q_learning
from sb3_incremental.zoo.flags import count


class Task(NamedTuple):
    """m is the paper's. The paper does not give H, the number of episodes."""

    env_id: str
    env_kwargs: dict[str, Any]
    m: int
    episodes: int


SEEDS = range(100, 110)
TASKS = {
    "asymmetric-50": Task("AsymmetricChain-v0", {"n_tasks": 50}, m=50, episodes=10_000),
    "symmetric-15": Task("SymmetricChain-v0", {"n_tasks": 15}, m=15, episodes=10_000),
    "symmetric-15-markov": Task("SymmetricChain-v0", {"n_tasks": 15, "shows_progress": True}, m=15, episodes=10_000),
    "lava-5": Task("LavaWorld-v0", {"n_rooms": 5}, m=6, episodes=1000),
    "lava-50": Task("LavaWorld-v0", {"n_rooms": 50}, m=60, episodes=10_000),
    "lava-50-short": Task("LavaWorld-v0", {"n_rooms": 50}, m=60, episodes=2000),
}
METHODS = ("epsilon_greedy", "m_stage", "smooth", "frontier")
SCALING_METHODS = ("epsilon_greedy", "m_stage", "frontier")
CURVE_POINTS = 25
TEST_EPISODES = 20
# The search for the H that learns all tasks starts here, and grows it by a factor of √2.
FEWEST_EPISODES = 8


def learn(env: gym.Env, method: str, m: int, episodes: int, ties: str, seed: int) -> Learned:
    m_stages = {"epsilon_greedy": 1, "m_stage": m, "smooth": m, "frontier": None}[method]
    return q_learning(env, episodes, m_stages=m_stages, smooth=method == "smooth", ties=ties, seed=seed)


def run(task: str, method: str, ties: str, episodes: int, seeds: list[int]) -> Job:
    """For each seed, the mean return of each stretch of training, and that of the greedy policy afterwards."""
    setting = TASKS[task]
    env = gym.make(setting.env_id, **setting.env_kwargs).unwrapped
    curves = []
    scores = []
    for seed in seeds:
        learned = learn(env, method, setting.m, episodes, ties, seed)
        stretches = np.array_split(learned.returns, min(CURVE_POINTS, episodes))
        curves.append([round(float(stretch.mean()), 2) for stretch in stretches])
        scores.append(greedy_return(env, learned.q_values, TEST_EPISODES, ties=ties, seed=seed))
    return {"curves": curves, "scores": scores}


def run_scaling(n_tasks: int, method: str, ties: str, seeds: list[int]) -> Job:
    """For each seed, the first H at which Proposition 1's MDP is learned whole. m is the number of tasks."""
    env = gym.make("TrapChain-v0", n_tasks=n_tasks).unwrapped
    needed = []
    for seed in seeds:
        for attempt in itertools.count():
            episodes = round(FEWEST_EPISODES * 2 ** (attempt / 2))
            learned = learn(env, method, n_tasks, episodes, ties, seed=1000 * seed + attempt)
            # Ties go to the trap here, so that luck cannot pass for learning.
            if greedy_return(env, learned.q_values, ties="first") == n_tasks:
                break
        needed.append(episodes)
    return {"needed": needed}


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--tasks", TASKS)
    add_budget(parser, "H, the episodes of a run; by default each task's own")
    parser.add_argument(
        "--sizes", nargs="+", type=count, default=[2, 4, 8, 16], help="numbers of tasks for the propositions"
    )


def measure(options: Namespace) -> Report:
    jobs = []
    for task, ties, method in itertools.product(options.tasks, TIE_RULES, METHODS):
        episodes = options.budget or TASKS[task].episodes
        jobs.append(dict(task=task, method=method, ties=ties, episodes=episodes, seeds=options.seeds))
    runs = run_all(run, jobs, options)

    scaling_jobs = []
    for ties, method, size in itertools.product(TIE_RULES, SCALING_METHODS, sorted(options.sizes)):
        scaling_jobs.append(dict(n_tasks=size, method=method, ties=ties, seeds=options.seeds))
    scaling = run_all(run_scaling, scaling_jobs, options, "scaling")

    tables = m_stage_report.returns_table(runs) + "\n" + m_stage_report.scaling_table(scaling)
    figures = {"returns": m_stage_report.returns_figure(runs), "scaling": m_stage_report.scaling_figure(scaling)}
    return Report(tables, figures)
