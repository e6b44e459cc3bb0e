"""Benchmarks whose rows are each one agent, on one env, with one config."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import NamedTuple

from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.report import Report, Runs, column, first_seeds, run_all
from sb3_incremental.experiments.staged_run import pass_stages
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.tables import markdown_table, mean_with_interval, with_interval
from sb3_incremental.zoo.algorithms import algorithm_name
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.run import build_run

CLASSIC_CONTROL = ("CartPole-v1", "Acrobot-v1", "MountainCar-v0")
TEST_EPISODES = 50
# Keeps the episodes of the test apart from those of training.
TEST_SEED_SHIFT = 10_000


class Row(NamedTuple):
    env: str
    agent: str
    hyperparams: Config
    n_seeds: int = 10


def run(env: str, agent: str, hyperparams: Config, seed: int) -> Job:
    """The steps to pass each stage if the config tests for that, and otherwise the final model's mean return."""
    algo = algorithm_name(agent)
    if "expand_on_success" in hyperparams:
        return pass_stages(algo, env, hyperparams, seed)
    with build_run(algo, env, hyperparams, seed) as training:
        training.learn()
        episodes = training.evaluate(TEST_EPISODES, seed=seed + TEST_SEED_SHIFT, epsilon=0.0)
    return {"score": sum(episodes.returns) / len(episodes.returns)}


def add_row_arguments(parser: ArgumentParser, envs: Sequence[str], agents: Sequence[str]) -> None:
    add_selection(parser, "--envs", envs)
    add_selection(parser, "--agents", agents)
    add_budget(parser, "steps of a run; by default those of each config")


def measure_rows(rows: list[Row], options: Namespace) -> Report:
    rows = [row for row in rows if row.env in options.envs and row.agent in options.agents]
    if not rows:
        raise ValueError("This benchmark has none of these --agents on any of these --envs. Leave out one of the two.")
    jobs = []
    for row in rows:
        hyperparams = row.hyperparams
        if options.budget:
            hyperparams = hyperparams | {"n_timesteps": options.budget}
        for seed in first_seeds(options, row.n_seeds):
            jobs.append(dict(env=row.env, agent=row.agent, hyperparams=hyperparams, seed=seed))
    runs = run_all(run, jobs, options)
    lines = []
    for row in rows:
        n_seeds = len(first_seeds(options, row.n_seeds))
        lines.append([row.env, row.agent, *_figures(runs[:n_seeds])])
        runs = runs[n_seeds:]
    return Report(markdown_table(["Env", "Agent", "Unit", "Mean", "IQM", "Each seed"], lines), {})


def _figures(runs: Runs) -> list[str]:
    if "score" in runs[0]:
        unit = "return"
        values = column(runs, "score")
    else:
        unit = "K steps"
        values = column(runs, "steps") / 1000
        if n_unfinished := sum(len(run["passed_at"]) < run["n_stages"] for run in runs):
            unit += f", {n_unfinished} unfinished"
    digits = 2 if abs(values).max() <= 1 else 1
    each_seed = " ".join(f"{value:.{digits}f}" for value in values)
    return [unit, mean_with_interval(values, digits), with_interval([values], digits=digits), each_seed]
