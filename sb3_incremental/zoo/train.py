"""``sb3-incremental train``."""

import secrets
import sys
from dataclasses import replace
from pprint import pformat
from typing import Any

import torch as th
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_incremental.resume.checkpoints import Checkpoint, latest_checkpoint
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS, algorithm_name
from sb3_incremental.zoo.checks import check_env_kwargs
from sb3_incremental.zoo.folders import RunFolder, lock_folder
from sb3_incremental.zoo.job import Job, run_of
from sb3_incremental.zoo.keys import flag
from sb3_incremental.zoo.registry import find_env, import_packages
from sb3_incremental.zoo.resuming import check_same_run, named_run, resumed_options, run_of_command, typed_settings
from sb3_incremental.zoo.run import Run
from sb3_incremental.zoo.summary import read_summary
from sb3_incremental.zoo.train_options import TrainOptions, check_combination, train_parser


def main(arguments: list[str]) -> None:
    typed = vars(train_parser().parse_args(arguments))
    resume = typed.pop("resume", None)
    dry_run = typed.pop("dry_run", False)
    if "algo" in typed:
        typed["algo"] = algorithm_name(typed["algo"])
    if resume:
        folder = named_run(resume)
        _prepare(resumed_options(folder, typed))
        check_same_run(folder, typed)
        _resume(folder, typed, dry_run)
        return
    check_combination(typed)
    options = TrainOptions.as_typed(typed)
    _prepare(options)
    earlier = None if resume is None else run_of_command(options, typed)
    if earlier is not None and _has_begun(earlier):
        _resume(earlier, typed, dry_run)
    else:
        _start(_for_console(options, typed), ["sb3-incremental", "train", *arguments], dry_run)


def _prepare(options: TrainOptions) -> None:
    import_packages(options.gym_packages)
    find_env(options.env)
    check_env_kwargs(options.env, options.eval_env_kwargs or {})
    if not issubclass(ALL_ALGORITHMS[options.algo], OffPolicyAlgorithm):
        for name in ("save_replay_buffer", "replay_buffer", "old_replay"):
            if getattr(options, name):
                raise ValueError(f"{options.algo} has no replay. Leave out {flag(name)}.")
    if options.num_threads > 0:
        th.set_num_threads(options.num_threads)


def _for_console(options: TrainOptions, typed: dict[str, Any]) -> TrainOptions:
    """A bar is for a terminal. In a log file, SB3's tables show the progress."""
    in_terminal = sys.stdout.isatty()
    verbose = typed.get("verbose", 0 if in_terminal else 1)
    return replace(options, verbose=verbose, progress=typed.get("progress", in_terminal))


def _has_finished(folder: RunFolder) -> bool:
    summary = read_summary(folder.path)
    return summary is not None and summary["finished"]


def _has_begun(folder: RunFolder) -> bool:
    """A run that was killed before its first checkpoint has nothing to go on from."""
    lock_folder(folder.path).release()
    return _has_finished(folder) or latest_checkpoint(folder.path) is not None


def _start(options: TrainOptions, command: list[str], dry_run: bool) -> None:
    if options.seed < 0:
        options = replace(options, seed=secrets.randbelow(2**32))
    config = options.load_config()
    if dry_run:
        with run_of(options, config) as run:
            _describe(options, run)
        print("This was a dry run, so nothing was trained or saved.")
        return
    job = Job.start(options, config, command)
    _describe(options, job.run)
    print(f"Log path: {job.folder.path}")
    job.train()


def _describe(options: TrainOptions, run: Run) -> None:
    print(f"{options.algo} on {options.env}, with seed {options.seed}")
    print(pformat(run.config, width=120, compact=True))
    if options.expand:
        print(run.growth_report())


def _resume(folder: RunFolder, typed: dict[str, Any], dry_run: bool) -> None:
    if _has_finished(folder):
        print(f"{folder.path} has finished, so there is nothing to resume.")
        return
    if dry_run:
        print(f"This is a dry run. {folder.path} would resume from step {Checkpoint(folder.path).step:,}.")
        return
    options = _for_console(resumed_options(folder, typed), typed)
    _prepare(options)
    job = Job.resume(options, folder, typed_settings(typed))
    print(f"Resuming {folder.path} from step {job.run.model.num_timesteps:,}")
    _describe(replace(options, expand=False), job.run)
    job.train()
