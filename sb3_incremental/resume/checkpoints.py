"""A run's checkpoint: a folder that appears whole or not at all, and holds all that training depends on."""

import json
import os
import pickle
import random
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.foreign_code import ForeignCode
from sb3_incremental.resume.snapshots import restore_snapshots, take_snapshots

FORMAT_VERSION = 1
FOLDER = "checkpoints"
#: What SB3's callbacks and ours have counted so far.
CALLBACK_STATE = (
    "n_calls",
    "passed_at",
    "best_stage",
    "best_mean_reward",
    "last_mean_reward",
    "evaluations_results",
    "evaluations_timesteps",
    "evaluations_length",
    "evaluations_successes",
)


def latest_checkpoint(run: Path) -> Path | None:
    complete = [path for path in (run / FOLDER).glob("*") if path.name.isdigit()]
    return max(complete, key=lambda path: int(path.name), default=None)


def remove_checkpoints(run: Path) -> None:
    shutil.rmtree(run / FOLDER, ignore_errors=True)


def write_checkpoint(run: Path, model: BaseAlgorithm, callbacks: list[BaseCallback]) -> None:
    """Add a checkpoint, and only then remove the one before it."""
    assert model.env is not None
    target = run / FOLDER / str(model.num_timesteps)
    if target.exists():
        return
    draft = run / FOLDER / "draft"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    try:
        model.save(draft / "model.zip")
        if isinstance(model, OffPolicyAlgorithm):
            model.save_replay_buffer(draft / "replay_buffer.pkl")
        state = json.dumps(_state(run, model, callbacks), default=lambda value: value.tolist())
        (draft / "state.json").write_text(state)
        (draft / "envs.pkl").write_bytes(pickle.dumps(take_snapshots(model.env)))
        for path in draft.iterdir():
            _flush(path)
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if os.name == "posix":
        # The new name must be on the disk before the old checkpoint leaves it.
        _flush(target.parent)
    for older in set(target.parent.iterdir()) - {target}:
        shutil.rmtree(older)


def _state(run: Path, model: BaseAlgorithm, callbacks: list[BaseCallback]) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "python_rng": random.getstate(),
        "numpy_rng": np.random.get_state(legacy=False),
        "torch_rng": th.get_rng_state(),
        "cuda_rng": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
        "predict_rng": _own_generator(model).bit_generator.state,
        "callbacks": [_counters(callback) for callback in callbacks],
        "episode_logs": {path.name: path.stat().st_size for path in run.glob("*.monitor.csv")},
    }


def _own_generator(model: BaseAlgorithm) -> np.random.Generator:
    """The one that loading a model would seed anew. A stock model draws its warm-up actions from it."""
    if isinstance(model, IncrementalAgent):
        return model._predict_rng
    return model.action_space.np_random


def _counters(callback: BaseCallback) -> dict[str, Any]:
    return {name: value for name, value in vars(callback).items() if name in CALLBACK_STATE}


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Checkpoint:
    """The latest complete checkpoint of a run, to resume from."""

    def __init__(self, run: Path) -> None:
        path = latest_checkpoint(run)
        if path is None:
            raise ValueError(f"{run} has no checkpoint. Start a new run, from its model with -i if it has one.")
        self.run = run
        self.path = path
        self.step = int(path.name)
        self._state = json.loads((path / "state.json").read_bytes())
        if self._state["format"] > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format {self._state['format']}, newer than {FORMAT_VERSION}. Upgrade sb3_incremental."
            )

    def rewind_episode_logs(self) -> None:
        """Drop the episodes logged after the checkpoint, and move the rest out of the way of the new logs."""
        for name, size in self._state["episode_logs"].items():
            log = self.run / name
            kept = log.with_name(name.replace(".monitor", f".until_{self.step}.monitor"))
            if ".until_" not in name and log.exists() and not kept.exists():
                os.truncate(log, size)
                log.rename(kept)

    def load_model(self, agent: type[BaseAlgorithm], env: VecEnv, device: str, verbose: int) -> BaseAlgorithm:
        foreign_code = ForeignCode.in_zip(self.path / "model.zip")
        custom_objects = foreign_code.completed(custom_objects={}, options={})
        model = agent.load(self.path / "model.zip", env, device, custom_objects, force_reset=False, verbose=verbose)
        if isinstance(model, OffPolicyAlgorithm):
            model.load_replay_buffer(self.path / "replay_buffer.pkl", truncate_last_traj=False)
        assert model.env is not None
        snapshots = pickle.loads((self.path / "envs.pkl").read_bytes())
        if foreign_code.is_in(self.path / "envs.pkl"):
            # Each env is a pickle within this one, and is left unopened.
            snapshots["envs"] = [None]
        if not restore_snapshots(model.env, snapshots):
            print("This env's state cannot be saved, so the episodes that were under way start again.")
            model.env.seed((model.seed or 0) + model.num_timesteps)
            model.set_env(model.env)
        return model

    def restore_counters(self, model: BaseAlgorithm, callbacks: list[BaseCallback]) -> None:
        """Call this last, because setting a run up draws random numbers."""
        state = self._state
        for callback, counters in zip(callbacks, state["callbacks"], strict=True):
            vars(callback).update(counters)
        version, words, gaussian = state["python_rng"]
        random.setstate((version, tuple(words), gaussian))
        np.random.set_state(state["numpy_rng"])
        th.set_rng_state(th.tensor(state["torch_rng"], dtype=th.uint8))
        if state["cuda_rng"] is not None and model.device.type == "cuda":
            th.cuda.set_rng_state(th.tensor(state["cuda_rng"], dtype=th.uint8), model.device)
        _own_generator(model).bit_generator.state = state["predict_rng"]
