"""``sb3-incremental benchmark NAME``."""

import argparse
from itertools import product
from pathlib import Path

import psutil

from sb3_incremental import make_incremental_atari_env
from sb3_incremental.envs.atari_vector import FRAME_STACK
from sb3_incremental.experiments import atari
from sb3_incremental.experiments.atari_report import write_report
from sb3_incremental.replay.buffer import check_memory
from sb3_incremental.zoo.flags import count
from sb3_incremental.zoo.runs import run_jobs


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "sb3-incremental benchmark", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("name", choices=["atari"], help="the DAE paper's Incremental Atari: its Table 1 and Fig. 6")
    add("--games", nargs="+", default=atari.GAMES, metavar="GAME", help="any with all 18 actions")
    add(
        "--methods",
        nargs="+",
        default=atari.METHODS,
        metavar="ALGO",
        help=f"ALGO{atari.ALL_ACTIONS} has all actions from the start",
    )
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="SEED", help="one run for each")
    add("--budget", type=count, default=atari.PAPER_STEPS, help="agent steps of a run; the schedule scales with it")
    add("--settings", choices=atari.SETTINGS, default="standard", help="data-efficient is for Rainbow")
    add("--evaluations", type=count, default=50, help="evenly spread over a run")
    add("--eval-episodes", type=count, default=10, help="whole games in an evaluation")
    add("--device", default="auto", help="as in SB3")
    add("--n-jobs", type=count, help="runs at a time; by default as many as cores and memory allow")
    add(
        "-f",
        "--log-folder",
        type=Path,
        default=Path("logs/benchmark/atari"),
        help="finished runs found here are not repeated",
    )
    add("--ray-address", help="run on this Ray cluster instead of this machine")
    _run_atari(parser.parse_args(arguments))


def _run_atari(options: argparse.Namespace) -> None:
    if options.budget < max(options.evaluations, 100):
        raise ValueError(f"--budget must be at least 100, and no less than --evaluations; got {options.budget}.")
    games, methods, seeds = (list(dict.fromkeys(values)) for values in (options.games, options.methods, options.seeds))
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
    workers = options.n_jobs
    if options.ray_address is None:
        fitting = check_memory(buffer_size, envs[0].observation_space, FRAME_STACK)
        if workers and min(workers, len(jobs)) > fitting:
            raise MemoryError(f"Memory holds the replay buffers of {fitting} runs. Use --n-jobs {fitting} or less.")
        workers = workers or min(psutil.cpu_count(logical=False) or 1, fitting)
    engine = dict(ray_address=options.ray_address, gpus_per_job=float(options.device.startswith("cuda")))
    write_report(run_jobs(atari.run, jobs, options.log_folder / "runs.jsonl", workers, **engine), options.log_folder)
    print((options.log_folder / "table.md").read_text())
    print(f"Results, table and curves: {options.log_folder}")
