"""The DAE paper's Incremental Atari: its Table 1 and Fig. 6."""

from argparse import ArgumentParser, Namespace
from contextlib import closing
from itertools import product

from gymnasium import spaces

from sb3_incremental import make_incremental_atari_env
from sb3_incremental.envs.atari_vector import FRAME_STACK
from sb3_incremental.experiments import atari, atari_report
from sb3_incremental.experiments.flags import add_budget
from sb3_incremental.experiments.report import Report, run_all
from sb3_incremental.jobs import default_workers
from sb3_incremental.replay.memory import check_memory
from sb3_incremental.zoo.flags import count

SEEDS = range(3)
SMALLEST_BUDGET = 100


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--games", nargs="+", default=atari.GAMES, metavar="GAME", help="any with all 18 actions; 14 by default")
    add(
        "--methods",
        nargs="+",
        metavar="ALGO",
        help=f"ALGO{atari.ALL_ACTIONS} has all actions from the start; by default the paper's three",
    )
    add_budget(parser, "agent steps of a run, with which the schedule scales", default=atari.PAPER_STEPS)
    add("--settings", choices=atari.SETTINGS, default="standard", help="data-efficient is for Rainbow")
    add("--evaluations", type=count, default=50, help="evenly spread over a run; 50 by default")
    add("--eval-episodes", type=count, default=10, help="whole games in an evaluation; 10 by default")
    add("--device", type=str.lower, default="auto", help="cpu, cuda or auto (the default)")


def measure(options: Namespace) -> Report:
    if options.budget < max(options.evaluations, SMALLEST_BUDGET):
        raise ValueError(
            f"--budget must be at least {SMALLEST_BUDGET}, and no less than --evaluations; got {options.budget}."
        )
    methods = options.methods or atari.default_methods(options.settings)
    # These refuse a misspelt game or method before any run begins.
    observation_spaces = [_observation_space(game) for game in options.games]
    configs = [atari.hyperparameters(method, options.settings, options.budget) for method in methods]
    shared = dict(
        steps=options.budget,
        settings=options.settings,
        evaluations=options.evaluations,
        eval_games=options.eval_episodes,
        device=options.device,
    )
    jobs = []
    for seed, game, method in product(options.seeds, options.games, methods):
        jobs.append(dict(game=game, method=method, seed=seed, **shared))
    if options.ray_address is None and not options.redraw:
        buffer_size = max(config["buffer_size"] for config in configs)
        n_fitting = check_memory(buffer_size, observation_spaces[0], FRAME_STACK)
        options.n_jobs = _workers_within_memory(options.n_jobs, len(jobs), n_fitting)
    runs = run_all(atari.run, jobs, options, device=options.device)
    return Report(atari_report.tables(runs), {"curves": atari_report.figure(runs)})


def _observation_space(game: str) -> spaces.Space:
    with closing(make_incremental_atari_env(game)) as env:
        return env.observation_space


def _workers_within_memory(wanted: int | None, n_jobs: int, n_fitting: int) -> int:
    if wanted is None:
        return min(default_workers(), n_fitting)
    if min(wanted, n_jobs) > n_fitting:
        raise MemoryError(f"Memory holds the replay buffers of {n_fitting} runs. Use --n-jobs {n_fitting} or less.")
    return wanted
