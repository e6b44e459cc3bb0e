"""Where a run's numbers go: the console, TensorBoard, and Weights & Biases."""

import time
from dataclasses import replace
from pathlib import Path

import stable_baselines3
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger, make_output_format

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.zoo.folders import as_plain_data, claim_folder, file_name
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.train_options import TrainOptions


def claim_tensorboard_folder(options: TrainOptions, model: BaseAlgorithm) -> str | None:
    """Named as SB3 would, such as ``FOLDER/ENV/DQN_1``. SB3 itself resumes into the latest, whoever's that is."""
    if not options.tensorboard_log:
        return None
    name = type(model).__name__
    if isinstance(model, IncrementalAgent):
        name = "QRDQN" if model.family == "qrdqn" else "DQN"
    parent = Path(options.tensorboard_log, file_name(options.env))
    return str(claim_folder(parent, name).resolve())


def make_logger(verbose: int, tensorboard_folder: str | None) -> Logger:
    outputs = []
    if verbose:
        outputs.append(make_output_format("stdout", "."))
    if tensorboard_folder is not None:
        outputs.append(make_output_format("tensorboard", tensorboard_folder))
    return Logger(tensorboard_folder, outputs)


def start_tracking(options: TrainOptions, flags: dict[str, object], config: Config) -> TrainOptions:
    """Weights & Biases reads TensorBoard's files, so the options that this returns ask for those."""
    try:
        import wandb
    except ImportError:
        raise ValueError("--track needs Weights & Biases: pip install wandb") from None
    name = f"{options.env}__{options.algo}__{options.seed}__{int(time.time())}"
    wandb.init(
        name=name,
        project=options.wandb_project_name,
        entity=options.wandb_entity,
        group=options.wandb_group,
        tags=[*options.wandb_tags, f"v{stable_baselines3.__version__}"],
        config=as_plain_data(flags | {"saved_hyperparams": config}),
        sync_tensorboard=True,
        monitor_gym=True,
        save_code=True,
    )
    return replace(options, tensorboard_log=options.tensorboard_log or f"runs/{file_name(name)}")
