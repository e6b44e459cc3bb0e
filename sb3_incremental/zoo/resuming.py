"""Finding the run that ``--resume`` means, and holding the command's flags against that run's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_incremental.resume.checkpoints import latest_checkpoint
from sb3_incremental.zoo.folders import RunFolder, as_plain_data, file_name, numbered_folders
from sb3_incremental.zoo.keys import EXPAND_KEYS, Config, flag
from sb3_incremental.zoo.train_options import TrainOptions

#: These concern the machine or the reports, so they may change when a run resumes.
FREE_FLAGS = (
    "device",
    "num_threads",
    "vec_env",
    "gym_packages",
    "checkpoint_freq",
    "save_replay_buffer",
    "verbose",
    "progress",
    "log_interval",
    "tensorboard_log",
    "track",
    "wandb_project_name",
    "wandb_entity",
    "wandb_group",
    "wandb_tags",
)
#: With another value of one of these, it is another run.
DEFINING_FLAGS = (
    "algo",
    "env",
    "seed",
    "trained_agent",
    "expand",
    "replay_buffer",
    "vecnormalize",
    "study_name",
    "trial_id",
    "eval_freq",
    "eval_episodes",
    "n_eval_envs",
    "eval_env_kwargs",
    "save_freq",
)
#: These define a run through its config.
CONFIG_FLAGS = ("conf_file", "hyperparams", "n_timesteps", "env_kwargs", *EXPAND_KEYS)


def named_run(path: str) -> RunFolder:
    folder = RunFolder.at(Path(path))
    if folder is None:
        raise ValueError(f"{path} holds no run. Give the folder of one, such as logs/dae_dqn/CartPole-v1_1.")
    return folder


def check_same_run(folder: RunFolder, typed: dict[str, Any]) -> None:
    """Refuse a typed flag that the run would not obey."""
    saved = TrainOptions.of(folder.read_flags())
    merged = dict(typed)
    for name in ("hyperparams", "env_kwargs"):
        merged[name] = (getattr(saved, name) or {}) | typed.get(name, {})
    differences = _differences(folder, replace(saved, **merged), typed)
    if differences:
        raise ValueError(
            f"{folder.path} has {'; '.join(differences)}. A run keeps its settings when it resumes, so leave that out, "
            "or start a new run from its model with -i."
        )


def run_of_command(options: TrainOptions, typed: dict[str, Any]) -> RunFolder | None:
    """The latest run that this same command has started.

    A command that gives only the algorithm and the env also takes their latest run, if that can be resumed.
    """
    numbered = numbered_folders(Path(options.log_folder, options.algo), file_name(options.env))
    folders = [folder for _, path in reversed(numbered) if (folder := RunFolder.at(path))]
    has_settings = any(name in typed for name in (*DEFINING_FLAGS, *CONFIG_FLAGS) if name not in ("algo", "env"))
    if folders and not has_settings and latest_checkpoint(folders[0].path):
        return folders[0]
    for folder in folders:
        if not _differences(folder, options, typed):
            return folder
    if folders and latest_checkpoint(folders[0].path):
        differences = "; ".join(_differences(folders[0], options, typed))
        print(f"Starting a new run, since {folders[0].path} has {differences}.")
    return None


def resumed_options(folder: RunFolder, typed: dict[str, Any]) -> TrainOptions:
    changes = {name: typed[name] for name in FREE_FLAGS if name in typed}
    return replace(TrainOptions.of(folder.read_flags()), **changes)


def _differences(folder: RunFolder, wanted: TrainOptions, typed: dict[str, Any]) -> list[str]:
    """In words, what the run has in place of what is wanted."""
    flags = folder.read_flags()
    # Runs of the first release did not record all flags.
    own = {flag(name): flags[name] for name in DEFINING_FLAGS if name in flags}
    asked = {flag(name): getattr(wanted, name) for name in DEFINING_FLAGS if name in flags}
    if wanted.seed < 0:
        asked["--seed"] = own["--seed"]
    if wanted.trained_agent and Path(wanted.trained_agent).resolve() == Path(own["--trained-agent"]).resolve():
        asked["--trained-agent"] = own["--trained-agent"]
    differences = _in_words(own, asked)
    if differences:
        return differences
    config = flags.get("given_config") or folder.read_config()
    if "conf_file" in typed or "trained_agent" in typed:
        return _in_words(config, wanted.load_config())
    return _differences_from_shipped(TrainOptions.of(flags), config, wanted)


def _differences_from_shipped(saved: TrainOptions, config: Config, wanted: TrainOptions) -> list[str]:
    """The shipped configs change from release to release, so only what was typed on top of them counts."""
    if saved.conf_file != wanted.conf_file:
        return [f"-conf {saved.conf_file}"]
    asked = wanted.overrides()
    own = {key: config.get(key) for key in (*saved.overrides(), *asked)}
    own["env_kwargs"] = config.get("env_kwargs") or {}
    asked["env_kwargs"] = asked.get("env_kwargs", {}) | (wanted.env_kwargs or {})
    return _in_words(own, asked)


def _in_words(own: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    own = as_plain_data(own)
    asked = as_plain_data(asked)
    names = [name for name in sorted(own.keys() | asked.keys()) if own.get(name) != asked.get(name)]
    return [f"{name} {own.get(name)!r}, not {asked.get(name)!r}" for name in names]
