"""The flags of ``train``: the RL Zoo's, under the same names, and ours."""

import argparse
from dataclasses import dataclass, field, fields, replace
from typing import Any

from sb3_incremental.zoo.algorithms import algorithm_name
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.flags import (
    DEFAULT_ALGO,
    DEFAULT_ENV,
    Parser,
    StoreKeywords,
    add_growth_flags,
    add_task_flags,
    count,
    count_or_default,
    device,
    growth_overrides,
    whole,
)
from sb3_incremental.zoo.keys import Config, flag
from sb3_incremental.zoo.storage import trial_config
from sb3_incremental.zoo.trained import SavedAgent

#: The zoo's flags for its search, which has a command of its own here.
TUNING_FLAGS = (
    "-optimize",
    "--optimize-hyperparameters",
    "--optimization-log-path",
    "--n-trials",
    "--max-total-trials",
    "--no-optim-plots",
    "--n-jobs",
    "--sampler",
    "--pruner",
    "--n-startup-trials",
    "--n-evaluations",
)
#: A flag that would do nothing without one of some others.
NEEDS = {
    "expand": ["trained_agent"],
    "replay_buffer": ["trained_agent"],
    "vecnormalize": ["trained_agent"],
    "renamed": ["expand"],
    "retired": ["expand"],
    "action_map": ["expand"],
    "observation_map": ["expand"],
    "copy_actions": ["expand"],
    "trial_id": ["storage", "study_name"],
    "storage": ["trial_id"],
    "study_name": ["trial_id"],
    "wandb_project_name": ["track"],
    "wandb_entity": ["track"],
    "wandb_group": ["track"],
    "wandb_tags": ["track"],
}


@dataclass(frozen=True)
class TrainOptions:
    """One field for each flag, as a run's ``args.yml`` keeps them."""

    algo: str = DEFAULT_ALGO
    env: str = DEFAULT_ENV
    gym_packages: list[str] = field(default_factory=list)
    conf_file: str | None = None
    hyperparams: Config | None = None
    n_timesteps: int = -1
    env_kwargs: dict[str, Any] | None = None
    seed: int = -1
    storage: str | None = None
    study_name: str | None = None
    trial_id: int | None = None

    trained_agent: str = ""
    expand: bool = False
    replay_buffer: str | None = None
    vecnormalize: str | None = None
    truncate_last_trajectory: bool = True
    renamed: dict[str, str] | None = None
    retired: list[str] | None = None
    action_map: Any = None
    observation_map: Any = None
    copy_actions: dict[Any, Any] | None = None
    net_arch: Any = None
    old_replay: str | None = None

    eval_freq: int = 25_000
    eval_episodes: int = 5
    n_eval_envs: int = 1
    eval_env_kwargs: dict[str, Any] | None = None

    log_folder: str = "logs"
    uuid: bool = False
    save_freq: int = -1
    save_replay_buffer: bool = False
    checkpoint_freq: int | None = None
    tensorboard_log: str = ""
    log_interval: int = -1
    verbose: int = 1
    progress: bool = False
    track: bool = False
    wandb_project_name: str = "sb3"
    wandb_entity: str | None = None
    wandb_group: str | None = None
    wandb_tags: list[str] = field(default_factory=list)

    device: str = "auto"
    num_threads: int = -1
    vec_env: str = "dummy"

    @classmethod
    def of(cls, flags: dict[str, Any]) -> TrainOptions:
        """From a dict that may hold other things too."""
        return cls(**{one.name: flags[one.name] for one in fields(cls) if one.name in flags})

    @classmethod
    def as_typed(cls, typed: dict[str, Any]) -> TrainOptions:
        """From the flags that were typed. A trained agent keeps its algorithm and its env, unless they name others."""
        options = cls.of(typed)
        saved = options.saved_agent()
        if saved is not None:
            if "algo" not in typed:
                options = replace(options, algo=saved.algo)
            if "env" not in typed and "env" in saved.flags:
                options = replace(options, env=saved.flags["env"])
            if "gym_packages" not in typed and "gym_packages" in saved.flags:
                options = replace(options, gym_packages=saved.flags["gym_packages"])
        return replace(options, algo=algorithm_name(options.algo))

    def saved_agent(self) -> SavedAgent | None:
        if not self.trained_agent:
            return None
        saved = SavedAgent(self.trained_agent, self.replay_buffer, self.vecnormalize, self.truncate_last_trajectory)
        if self.vecnormalize and saved.is_ours:
            raise ValueError(f"{saved.path} holds its own statistics. Leave out --vecnormalize.")
        return saved

    def overrides(self) -> Config:
        """The keys of the config that flags have set."""
        own_flags = growth_overrides(self)
        if self.n_timesteps > 0:
            own_flags["n_timesteps"] = self.n_timesteps
        overrides = dict(self.hyperparams or {})
        for key, value in own_flags.items():
            if overrides.setdefault(key, value) != value:
                raise ValueError(f"{key} is {overrides[key]} in -params, but {value} by {flag(key)}. Give only one.")
        return overrides

    def load_config(self) -> Config:
        overrides = self.overrides()
        if self.trial_id is not None:
            overrides = trial_config(str(self.storage), str(self.study_name), self.trial_id) | overrides
        env_kwargs = self.env_kwargs or {}
        return load_hyperparameters(self.algo, self.env, self.conf_file, overrides, env_kwargs, self.saved_agent())


def check_combination(typed: dict[str, Any]) -> None:
    """Refuse a flag that would be ignored. A key of ``-params`` counts as its flag."""
    given = {*typed, *typed.get("hyperparams", ())}
    for name in sorted(given & NEEDS.keys()):
        missing = [flag(other) for other in NEEDS[name] if other not in given]
        if missing:
            raise ValueError(f"{flag(name)} needs {' and '.join(missing)}.")


def add_config_flags(parser: argparse.ArgumentParser) -> None:
    """The algorithm, the env, and those that :meth:`TrainOptions.load_config` reads."""
    add_task_flags(parser)
    add = parser.add_argument
    add("-conf", "--conf-file", metavar="FILE", help="hyperparameters: YAML, a Python file or a module")
    add("-params", "--hyperparams", nargs="+", action=StoreKeywords, metavar="NAME:VALUE", help="such as gamma:0.9")
    add("-n", "--n-timesteps", type=count_or_default, metavar="STEPS", help="instead of the config's")
    add("--env-kwargs", nargs="+", action=StoreKeywords, metavar="NAME:VALUE", help="for the env's constructor")
    add("--trial-id", type=whole, help="take the config from this trial of a study")
    add("--storage", help="the database of that study")
    add("--study-name", help="its name")


def add_trained_agent_flags(parser: argparse.ArgumentParser) -> None:
    """Those that :meth:`TrainOptions.saved_agent` reads, and the arguments of ``expand``."""
    add = parser.add_argument_group("starting from a trained agent").add_argument
    add("-i", "--trained-agent", metavar="ZIP", help="without -conf it keeps its own settings")
    add("--replay-buffer", metavar="FILE", help="its replay; by default the replay_buffer.pkl beside it")
    add("--vecnormalize", metavar="FILE", help="the statistics of a stock model; by default those of its run")
    add("--truncate-last-trajectory", type=_switch, metavar="BOOL", help="end the replay's last episode (true)")
    add_growth_flags(parser)


def train_parser() -> argparse.ArgumentParser:
    """It has no defaults, so its result shows what was typed."""
    parser = Parser(
        "sb3-incremental train",
        usage="%(prog)s --algo ALGO --env ENV [flags]",
        description="Train an agent. The flags are the RL Zoo's, with more for growing and resuming.",
        argument_default=argparse.SUPPRESS,
    )
    add_config_flags(parser)
    add = parser.add_argument
    add("--seed", type=_seed, help="random by default")
    add("--expand", action="store_true", help="grow the --trained-agent to this env")
    add("--dry-run", action="store_true", help="check all, show what would grow, and neither train nor save")
    add(*TUNING_FLAGS, nargs="?", action=_RefuseTuning, help=argparse.SUPPRESS)
    add_trained_agent_flags(parser)

    add = parser.add_argument_group("evaluation").add_argument
    add("--eval-freq", type=whole, metavar="STEPS", help="25000 by default; 0 for only the final score, -1 for none")
    add("--eval-episodes", type=count, metavar="N", help="5 by default")
    add("--n-eval-envs", type=count, metavar="N", help="1 by default")
    add("--eval-env-kwargs", nargs="+", action=StoreKeywords, metavar="NAME:VALUE", help="changes for evaluation")

    add = parser.add_argument_group("saving and resuming").add_argument
    add("-f", "--log-folder", metavar="FOLDER", help="logs by default")
    add("-uuid", "--uuid", action="store_true", help="end the name of the run's folder with a unique id")
    add("--save-freq", type=whole, metavar="STEPS", help="keep a copy of the model this often")
    add("--save-replay-buffer", action="store_true", help="save the replay with the final model")
    add("--checkpoint-freq", type=_not_negative, metavar="STEPS", help="by default about every minute; 0 for none")
    add("--resume", nargs="?", const="", metavar="RUN", help="go on with RUN, or with the run of this same command")

    add = parser.add_argument_group("reports").add_argument
    add("--verbose", type=_not_negative, metavar="LEVEL", help="0 for no tables; 1 by default, unless a bar is shown")
    add("-P", "--progress", action="store_true", help="show a progress bar, as is the default in a terminal")
    add("--log-interval", type=_log_interval, metavar="N", help="episodes or updates between tables; -2 for none")
    add("-tb", "--tensorboard-log", metavar="FOLDER", help="log for TensorBoard")
    add("--track", action="store_true", help="log to Weights & Biases")
    add("--wandb-project-name", metavar="NAME", help="sb3 by default")
    add("--wandb-entity", metavar="NAME")
    add("--wandb-group", metavar="NAME")
    add("-tags", "--wandb-tags", nargs="+", metavar="TAG")

    add = parser.add_argument_group("the machine").add_argument
    add("--device", type=device, help="auto by default")
    add("--num-threads", type=count_or_default, metavar="N", help="of PyTorch")
    add("--vec-env", choices=["dummy", "subproc"], help="subproc gives each env a process")
    return parser


class _RefuseTuning(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        raise ValueError(f"{option_string} is for tuning, which has its own command: sb3-incremental tune")


def _seed(text: str) -> int:
    if not -1 <= whole(text) < 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to {2**32 - 1}, or -1 for a random one")
    return whole(text)


def _not_negative(text: str) -> int:
    if whole(text) < 0:
        raise argparse.ArgumentTypeError(f"must not be negative, but is {text}")
    return whole(text)


def _log_interval(text: str) -> int:
    return whole(text) if whole(text) < 0 else count(text)


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0", ""):
        raise argparse.ArgumentTypeError(f"must be true or false, not {text!r}")
    return text.lower() in ("true", "1")
