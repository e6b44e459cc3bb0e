"""``sb3-incremental tune``."""

import argparse
from typing import Any

from sb3_incremental.signatures import parameters_of
from sb3_incremental.tuning.question import DIRECTIONS
from sb3_incremental.tuning.sampling import PRUNERS, SAMPLERS
from sb3_incremental.tuning.study import tune
from sb3_incremental.zoo.flags import Parser, StoreKeywords, add_task_flags, count, whole
from sb3_incremental.zoo.keys import flag
from sb3_incremental.zoo.train_options import TrainOptions, add_trained_agent_flags

#: These say something about a trained agent, and nothing without one.
NEED_AN_AGENT = ("expand", "replay_buffer", "vecnormalize", "truncate_last_trajectory")


def make_parser() -> argparse.ArgumentParser:
    """It has no defaults, so flags that are left out get those of :func:`tune`."""
    parser = Parser(
        "sb3-incremental tune",
        description="Search for hyperparameters with Optuna.",
        argument_default=argparse.SUPPRESS,
    )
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

    parser.add_argument("--expand", action="store_true", help="as in train; tune always grows the trained agent")
    add_trained_agent_flags(parser)
    return parser


def main(arguments: list[str]) -> None:
    typed = vars(make_parser().parse_args(arguments))
    for name in NEED_AN_AGENT:
        if name in typed and "trained_agent" not in typed:
            raise ValueError(f"{flag(name)} needs --trained-agent.")
    as_in_train = TrainOptions.as_typed(typed)
    options: dict[str, Any] = {name: value for name, value in typed.items() if name in parameters_of(tune)}
    options.update(
        algo=as_in_train.algo,
        env=as_in_train.env,
        gym_packages=as_in_train.gym_packages,
        hyperparams=as_in_train.overrides(),
        trained_agent=as_in_train.saved_agent(),
    )
    tune(**options)
