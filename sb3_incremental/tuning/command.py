"""``sb3-incremental tune``."""

import argparse

from sb3_incremental.tuning.question import DIRECTIONS
from sb3_incremental.tuning.sampling import PRUNERS, SAMPLERS
from sb3_incremental.tuning.study import tune
from sb3_incremental.zoo.flags import (
    DEFAULT_ENV,
    Parser,
    StoreKeywords,
    add_growth_flags,
    add_task_flags,
    count,
    whole,
)
from sb3_incremental.zoo.keys import EXPAND_KEYS
from sb3_incremental.zoo.train_options import TrainOptions


def make_parser() -> argparse.ArgumentParser:
    """Flags that are left out are None, and then get the defaults of :func:`tune`."""
    parser = Parser("sb3-incremental tune", description="Search for hyperparameters with Optuna.")
    add_task_flags(parser)

    add = parser.add_argument_group("each run").add_argument
    add("-n", "--n-timesteps", type=count, help="steps of each run, instead of the config's")
    add("-conf", "--conf-file", help="hyperparameters in the zoo's format")
    add("-params", "--hyperparams", nargs="+", action=StoreKeywords, help="values for all trials, such as gamma:0.9")
    add("--env-kwargs", nargs="+", action=StoreKeywords, help="options of the env, such as n_rooms:50")
    add("--eval-episodes", type=count, help="episodes in a run's final score; 10 by default")
    add("--device", type=str.lower, help="cpu (the default), cuda or auto")

    add = parser.add_argument_group("the search").add_argument
    add("--n-trials", "--max-total-trials", type=count, help="finished trials over all workers; 30 by default")
    add("--seeds", nargs="+", type=whole, help="each trial trains with each; 0 1 2 by default")
    add("--space", help="exploration (the default), growth (the default with -i), full, or a YAML file of ranges")
    add("--objective", type=str.lower, help=f"{' or '.join(DIRECTIONS)}; steps if the config has expand_on_success")
    add("--sampler", type=str.lower, help=" or ".join(SAMPLERS))
    add("--seed", type=whole, dest="sampler_seed", help="of the sampler")
    add("--pruner", type=str.lower, help=" or ".join(PRUNERS))
    add("--n-startup-trials", type=whole, help="trials before sampling is guided and pruning begins; 8 by default")

    add = parser.add_argument_group("where it runs and is kept").add_argument
    add("-f", "--log-folder", help="logs by default")
    add("--study-name", help="by default made from the settings")
    add("--storage", help="a database URL or an SQLite file; by default study.db in the study's folder")
    add("--n-jobs", type=count, help="trials at a time; by default as many as the machine allows")
    add("--ray-address", help="train on this Ray cluster")

    add = parser.add_argument_group("starting from a trained agent").add_argument
    add("-i", "--trained-agent", help="a saved model, or the folder of a run, which each trial grows to the env")
    add("--expand", action="store_true", help="as in train; tune always grows the trained agent")
    add("--replay-buffer", help="its replay file; by default the replay_buffer.pkl beside it")
    add("--vecnormalize", help="the statistics of a stock model; by default those of its run")
    add_growth_flags(parser)
    return parser


def main(arguments: list[str]) -> None:
    flags = make_parser().parse_args(arguments)
    as_in_train = TrainOptions.of({name: value for name, value in vars(flags).items() if value is not None})
    flags.hyperparams = as_in_train.overrides()
    if flags.trained_agent is not None:
        flags.trained_agent = as_in_train.saved_agent()
    elif flags.expand or flags.replay_buffer or flags.vecnormalize:
        raise ValueError(
            "--expand, --replay-buffer and --vecnormalize need a trained agent. Name one with -i."
        )
    if flags.env is None and flags.trained_agent is not None:
        raise ValueError("Name the env to which the trained agent grows with --env.")
    used_up = ("algo", "env", "n_timesteps", "expand", "replay_buffer", "vecnormalize", *EXPAND_KEYS)
    options = {name: value for name, value in vars(flags).items() if value is not None and name not in used_up}
    tune(flags.algo, flags.env or DEFAULT_ENV, **options)
