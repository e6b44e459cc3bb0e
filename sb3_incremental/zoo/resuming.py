"""Finding the run that ``--resume`` means, and holding the command's flags against that run's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sb3_incremental.resume.checkpoints import latest_checkpoint
from sb3_incremental.zoo.folders import RunFolder, as_plain_data, file_name, is_locked, numbered_folders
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
    contradictions = _contradictions(folder, typed)
    if contradictions:
        raise ValueError(
            f"{folder.path} has {'; '.join(contradictions)}. A run keeps its settings when it resumes, "
            "so leave that out, or start a new run from its model with -i."
        )


def run_of_command(options: TrainOptions, typed: dict[str, Any]) -> RunFolder | None:
    """The latest run that this same command has started or resumed.

    Failing that, it is the latest stopped run that the command does not contradict.
    """
    numbered = numbered_folders(Path(options.log_folder, options.algo), file_name(options.env))
    folders = [folder for _, path in reversed(numbered) if (folder := RunFolder.at(path))]
    for folder in folders:
        if not _differences(folder, options, typed):
            return folder
        if folder.read_flags().get("resumed_with") == typed_settings(typed) and not _contradictions(folder, typed):
            return folder
    stopped = [folder for folder in folders if latest_checkpoint(folder.path) and not is_locked(folder.path)]
    for folder in stopped:
        if not _contradictions(folder, typed):
            return folder
    if stopped:
        print(f"Starting a new run, since {stopped[0].path} has {'; '.join(_contradictions(stopped[0], typed))}.")
    return None


def typed_settings(typed: dict[str, Any]) -> dict[str, Any]:
    """The typed flags that say which run is meant, as a run's ``args.yml`` can keep them."""
    return as_plain_data({name: typed[name] for name in (*DEFINING_FLAGS, *CONFIG_FLAGS) if name in typed})


def resumed_options(folder: RunFolder, typed: dict[str, Any]) -> TrainOptions:
    changes = {name: typed[name] for name in FREE_FLAGS if name in typed}
    return replace(TrainOptions.of(folder.read_flags()), **changes)


def _contradictions(folder: RunFolder, typed: dict[str, Any]) -> list[str]:
    """The differences that remain if all that was not typed is as in the run."""
    saved = TrainOptions.of(folder.read_flags())
    flags = vars(saved) | typed
    flags["env_kwargs"] = (saved.env_kwargs or {}) | typed.get("env_kwargs", {})
    flags["hyperparams"] = saved.overrides() | TrainOptions(**typed).overrides()
    # These flags set keys of the config, and are among the hyperparams now.
    for name in ("n_timesteps", *EXPAND_KEYS):
        del flags[name]
    return _differences(folder, TrainOptions(**flags), typed)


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
