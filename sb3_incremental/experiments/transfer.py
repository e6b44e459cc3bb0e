"""Growing against retraining, on tasks that neither growth nor DAE was tuned on."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3.common.env_util import make_vec_env

from sb3_incremental import ExpandingActions, ExpandingObservations, ExpandOnSuccess, IncrementalDQN
from sb3_incremental.experiments.ablation import shipped_config
from sb3_incremental.experiments.report import Report, Runs, column, distinct, panels, require, run_all, where
from sb3_incremental.experiments.staged_run import RUN_KEYS
from sb3_incremental.experiments.statistics import markdown_table, ratio_of_means, with_interval
from sb3_incremental.zoo.config import as_arguments, load_hyperparameters
from sb3_incremental.zoo.flags import count

SEEDS = range(100, 105)
METHODS = ("grow_dae", "grow_epsilon_greedy", "retrain")
TEST_EPISODES = 10


class Task(NamedTuple):
    """After ``first_steps`` on the first env, an agent has ``budget`` more to reach ``score`` on the final one.

    All methods get the shipped settings of the env ``learner_of``.
    """

    make_first: Callable[[], gym.Env]
    make_final: Callable[[], gym.Env]
    learner_of: str
    first_steps: int
    budget: int
    score: float
    test_every: int = 1000
    needs: str = "gymnasium"


def _minigrid(name: str) -> gym.Env:
    env = gym.make(f"minigrid:MiniGrid-{name}-v0")
    return gym.wrappers.FlattenObservation(gym.wrappers.FilterObservation(env, ["image"]))


TASKS = {
    # Gains a torque in the other direction.
    "Acrobot": Task(
        lambda: ExpandingActions(gym.make("Acrobot-v1"), [[1, 2], [0]]),
        partial(gym.make, "Acrobot-v1"),
        "Acrobot-v1",
        first_steps=20_000,
        budget=60_000,
        score=-100,
    ),
    # Gains sensors for the cart's position and speed.
    "CartPole": Task(
        lambda: ExpandingObservations(gym.make("CartPole-v1"), [[2, 3], [0, 1]]),
        partial(gym.make, "CartPole-v1"),
        "CartPole-v1",
        first_steps=30_000,
        budget=50_000,
        score=475,
    ),
    # An empty room gains a key, a locked door, and actions to handle things.
    "DoorKey": Task(
        lambda: ExpandingActions(_minigrid("Empty-Random-5x5"), [[0, 1, 2], [3, 4, 5, 6]]),
        partial(_minigrid, "DoorKey-5x5"),
        "ExpandingWorld-v0",
        first_steps=10_000,
        budget=40_000,
        score=0.9,
        needs="minigrid",
    ),
    # Gains sensors for its spin and for the contact of its legs.
    "LunarLander": Task(
        lambda: ExpandingObservations(gym.make("LunarLander-v3"), [[0, 1, 2, 3, 4], [5, 6, 7]]),
        partial(gym.make, "LunarLander-v3"),
        "LunarLander-v3",
        first_steps=50_000,
        budget=100_000,
        score=200,
        test_every=5000,
        needs="Box2D",
    ),
}


def hyperparameters(task: str, method: str) -> dict[str, Any]:
    """A new model anneals ε from 1, as in the RL Zoo, so that retraining is not held back by a low one."""
    config = load_hyperparameters("incremental_dqn", TASKS[task].learner_of, None, {}, {})
    learner = {key: value for key, value in config.items() if key not in (*RUN_KEYS, "exploration")}
    if "exploration_initial_eps" in learner:
        learner |= {"exploration_initial_eps": 1.0, "exploration_fraction": 0.12}
    return learner | ({"exploration": shipped_config()["exploration"]} if method == "grow_dae" else {})


def run(
    task: str, method: str, hyperparams: dict[str, Any], first_steps: int, budget: int, seed: int
) -> dict[str, Any]:
    """The steps on the final env until a test reaches its score."""
    make_first, make_final, *_, score, test_every, _ = TASKS[task]
    grows = method != "retrain"
    model = IncrementalDQN(
        env=(make_first if grows else make_final)(), seed=seed, device="cpu", **as_arguments(hyperparams)
    )
    if grows:
        model.learn(first_steps).expand(make_final())
    before, test = model.num_timesteps, ExpandOnSuccess(make_vec_env(make_final), test_every, score, TEST_EPISODES)
    model.learn(budget, test, reset_num_timesteps=False)
    return {"steps": model.num_timesteps - before, "reached": bool(test.passed_at)}


def table(runs: Runs) -> str:
    rows = []
    for task, method in product(distinct(runs, "task"), METHODS):
        own, retrained = (
            where(runs, task=task, method=method),
            column(where(runs, task=task, method="retrain"), "steps"),
        )
        steps, reached = column(own, "steps"), len(where(own, reached=True))
        shares = [
            ratio_of_means(steps + spent, retrained) * (method != "retrain") for spent in (0, own[0]["first_steps"])
        ]
        mean = "≥ " * (reached < len(own)) + with_interval([steps / 1000], np.mean)
        rows.append([task, method, f"{reached} of {len(own)}", mean, *shares])
    return markdown_table(
        ["Task", "Method", "Reached the score", "Mean steps, K", "Against retraining", "Counting the first env too"],
        rows,
    )


def figure(runs: Runs) -> Figure:
    tasks = distinct(runs, "task")
    picture, (row,) = panels(1, len(tasks))
    for task, axes in zip(tasks, row, strict=True):
        for method in METHODS:
            own = where(runs, task=task, method=method)
            steps = np.sort(column(where(own, reached=True), "steps"))
            shares = np.arange(len(steps) + 1) / len(own)
            axes.step(np.r_[0, steps, own[0]["budget"]] / 1000, np.r_[shares, shares[-1]], where="post", label=method)
        axes.set(title=task, xlabel="thousands of steps on the final env", ylabel="seeds that reached the score")
    row[0].legend(fontsize="small")
    return picture


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--tasks", nargs="+", choices=TASKS, default=list(TASKS)[:3], metavar="TASK", help="%(choices)s")
    add("--budget", type=count, help="the most steps on either env; by default each task's own")


def measure(options: Namespace) -> Report:
    for name in options.tasks:
        require(TASKS[name].needs, name)
    jobs = [
        dict(
            task=name,
            method=method,
            hyperparams=hyperparameters(name, method),
            first_steps=min(TASKS[name].first_steps, options.budget or np.inf),
            budget=options.budget or TASKS[name].budget,
            seed=seed,
        )
        for seed, name, method in product(options.seeds, options.tasks, METHODS)
    ]
    runs = run_all(run, jobs, options)
    return Report(table(runs), {"reached": figure(runs)})
