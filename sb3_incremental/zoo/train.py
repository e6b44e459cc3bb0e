"""``sb3-incremental train``: the RL Zoo's own command, run with our experiment manager."""

import argparse
import glob
import sys
from functools import partial
from pathlib import Path
from typing import Any

import rl_zoo3.train
import yaml
from huggingface_sb3 import EnvironmentName
from rl_zoo3.utils import ALGOS, get_latest_run_id

from sb3_incremental.overriding import overriding
from sb3_incremental.resume.checkpoints import Checkpoint, latest_checkpoint
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.flags import check_task, task_parser
from sb3_incremental.zoo.manager import GrowthManager
from sb3_incremental.zoo.summary import read_summary

# The flags that a resumed run takes from its args.yml. Its hyperparameters are in its config.yml.
RESUMED_FLAGS = (
    *("algo", "env", "seed", "eval_freq", "eval_episodes", "n_eval_envs", "save_freq", "checkpoint_freq"),
    *("tensorboard_log", "log_interval", "num_threads", "vec_env", "device"),
)


def _parser() -> argparse.ArgumentParser:
    parser = task_parser("train", "The RL Zoo's flags follow.")
    add = parser.add_argument
    add(
        "--resume",
        nargs="?",
        const="",
        metavar="RUN",
        help="go on from the last checkpoint of RUN; by default, of this command's latest run",
    )
    add("--checkpoint-freq", type=int, metavar="STEPS", help="by default about every minute; 0 for none")
    add("--expand", action="store_true", help="grow the --trained-agent to this env")
    add("-f", "--log-folder", default="logs")
    return parser


def main(arguments: list[str]) -> None:
    if {"-optimize", "--optimize-hyperparameters"} & set(arguments):
        raise ValueError("Tuning has its own command, with the same flags: sb3-incremental tune")
    parser = _parser()
    if {"-h", "--help"} & set(arguments):
        parser.print_help()
    own, rest = parser.parse_known_args(arguments)
    checkpoint, saved = None, {}
    if own.resume is not None:
        run = Path(own.resume) if own.resume else _latest_run(check_task(own))
        if (read_summary(run) or {}).get("finished"):
            print(f"{run} has finished, so there is nothing to resume.")
            return
        if path := latest_checkpoint(run):
            checkpoint, saved = Checkpoint(path), yaml.unsafe_load(next(run.glob("*/args.yml")).read_text())
            own, rest = parser.parse_known_args([*_as_flags(saved), *_overridable(rest)])
            print(f"Resuming {run} from step {int(path.name):,}")
        elif own.resume:
            raise ValueError(f"{run} has no checkpoint. Give the folder of a run, such as logs/dae_dqn/CartPole-v1_1.")
    check_task(own)
    if own.expand and not {"-i", "--trained-agent"} & {flag.partition("=")[0] for flag in rest}:
        raise ValueError("--expand needs an agent to grow. Name one with --trained-agent.")
    # A bar is for a terminal. In a log file the zoo's tables show the progress.
    bar = ["--progress", "--verbose", "0"] if sys.stdout.isatty() else []
    manager = partial(
        GrowthManager, checkpoint=checkpoint, checkpoint_freq=own.checkpoint_freq, expand=own.expand, resumed_args=saved
    )
    ALGOS.update(ALGORITHMS)
    packages = ["--gym-packages", *own.gym_packages] if own.gym_packages else []
    argv = [
        "sb3-incremental train",
        *bar,
        *rest,
        *packages,
        "--algo",
        own.algo,
        "--env",
        own.env,
        f"--log-folder={own.log_folder}",
    ]
    with overriding(sys, argv=argv), overriding(rl_zoo3.train, ExperimentManager=manager, ALGOS=ALGORITHMS):
        rl_zoo3.train.train()


def _latest_run(task: argparse.Namespace) -> Path:
    folder, name = Path(task.log_folder) / task.algo, EnvironmentName(task.env)
    return folder / f"{name}_{get_latest_run_id(glob.escape(str(folder)), name)}"


def _as_flags(saved: dict[str, Any]) -> list[str]:
    flags = [f"--{name.replace('_', '-')}={saved[name]}" for name in RESUMED_FLAGS if saved[name] is not None]
    packages = ["--gym-packages", *saved["gym_packages"]] if saved["gym_packages"] else []
    return flags + packages + ["--save-replay-buffer"] * saved["save_replay_buffer"]


def _overridable(flags: list[str]) -> list[str]:
    """The flags that may differ when a run resumes, since they concern the machine."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("--device", "--num-threads", "--verbose"):
        parser.add_argument(name)
    given = vars(parser.parse_known_args(flags)[0])
    return [f"--{name.replace('_', '-')}={value}" for name, value in given.items() if value is not None]
