"""The DAE paper's Incremental Atari: its Table 1 and Fig. 6."""

from argparse import ArgumentParser, Namespace
from itertools import product

from sb3_incremental import make_incremental_atari_env
from sb3_incremental.envs.atari_vector import FRAME_STACK
from sb3_incremental.experiments import atari, atari_report
from sb3_incremental.experiments.report import Report, run_all
from sb3_incremental.jobs import usable_cores
from sb3_incremental.replay.buffer import check_memory
from sb3_incremental.zoo.flags import count

SEEDS = range(3)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--games", nargs="+", default=atari.GAMES, metavar="GAME", help="any with all 18 actions")
    add(
        "--methods",
        nargs="+",
        default=atari.METHODS,
        metavar="ALGO",
        help=f"ALGO{atari.ALL_ACTIONS} has all actions from the start",
    )
    add("--budget", type=count, default=atari.PAPER_STEPS, help="agent steps of a run; the schedule scales with it")
    add("--settings", choices=atari.SETTINGS, default="standard", help="data-efficient is for Rainbow")
    add("--evaluations", type=count, default=50, help="evenly spread over a run")
    add("--eval-episodes", type=count, default=10, help="whole games in an evaluation")
    add("--device", default="auto", help="as in SB3")


def measure(options: Namespace) -> Report:
    if options.budget < max(options.evaluations, 100):
        raise ValueError(f"--budget must be at least 100, and no less than --evaluations; got {options.budget}.")
    games, methods, seeds = options.games, options.methods, options.seeds
    envs = [make_incremental_atari_env(game) for game in games]
    buffer_size = max(
        atari.hyperparameters(method, options.settings, options.budget)["buffer_size"] for method in methods
    )
    shared = dict(
        steps=options.budget,
        settings=options.settings,
        evaluations=options.evaluations,
        eval_games=options.eval_episodes,
        device=options.device,
    )
    jobs = [
        dict(game=game, method=method, seed=seed, **shared) for seed, game, method in product(seeds, games, methods)
    ]
    if options.ray_address is None:
        fitting = check_memory(buffer_size, envs[0].observation_space, FRAME_STACK)
        if options.n_jobs and min(options.n_jobs, len(jobs)) > fitting:
            raise MemoryError(f"Memory holds the replay buffers of {fitting} runs. Use --n-jobs {fitting} or less.")
        options.n_jobs = options.n_jobs or min(usable_cores(), fitting)
    runs = run_all(atari.run, jobs, options, device=options.device)
    return Report(atari_report.tables(runs), {"curves": atari_report.figure(runs)})
