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
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.resume.snapshots import restore_snapshots, take_snapshots

FORMAT_VERSION = 1
FOLDER = "checkpoints"
#: What SB3's callbacks and ours have counted so far.
CALLBACK_STATE = (
    *("n_calls", "passed_at", "best_stage", "best_mean_reward", "last_mean_reward"),
    *("evaluations_results", "evaluations_timesteps", "evaluations_length", "evaluations_successes"),
)


def latest_checkpoint(run: Path) -> Path | None:
    complete = [path for path in (run / FOLDER).glob("*") if path.name.isdigit()]
    return max(complete, key=lambda path: int(path.name), default=None)


def write_checkpoint(run: Path, model: IncrementalAgent, callbacks: list[BaseCallback]) -> None:
    """Add a checkpoint, and only then remove the one before it."""
    assert model.env is not None
    target, draft = run / FOLDER / str(model.num_timesteps), run / FOLDER / "draft"
    if target.exists():
        return
    shutil.rmtree(draft, ignore_errors=True)
    state = {
        "format": FORMAT_VERSION,
        "python_rng": random.getstate(),
        "numpy_rng": np.random.get_state(legacy=False),
        "torch_rng": th.get_rng_state(),
        "cuda_rng": th.cuda.get_rng_state(model.device) if model.device.type == "cuda" else None,
        "predict_rng": model._predict_rng.bit_generator.state,
        "callbacks": [
            {name: value for name, value in vars(callback).items() if name in CALLBACK_STATE} for callback in callbacks
        ],
        "episode_logs": {path.name: path.stat().st_size for path in run.glob("*.monitor.csv")},
    }
    try:
        model.save(draft / "model.zip")
        model.save_replay_buffer(draft / "replay_buffer.pkl")
        _write(draft / "state.json", json.dumps(state, default=lambda value: value.tolist()).encode())
        _write(draft / "envs.pkl", pickle.dumps(take_snapshots(model.env)))
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    if os.name == "posix":
        # The new name must be on the disk before the old checkpoint leaves it.
        folder = os.open(target.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    for older in set(target.parent.iterdir()) - {target}:
        shutil.rmtree(older)


def _write(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


class Checkpoint:
    """A complete checkpoint, to resume from."""

    def __init__(self, path: Path) -> None:
        self.path, self.run = path, path.parents[1]
        self._state = json.loads((path / "state.json").read_text())
        if self._state["format"] > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format {self._state['format']}, newer than {FORMAT_VERSION}. Upgrade sb3_incremental."
            )

    def rewind_episode_logs(self) -> None:
        """Drop the episodes logged after the checkpoint, and move the rest out of the way of the new logs."""
        for name, size in self._state["episode_logs"].items():
            log = self.run / name
            kept = log.with_name(name.replace(".monitor", f".until_{self.path.name}.monitor"))
            if ".until_" not in name and log.exists() and not kept.exists():
                os.truncate(log, size)
                log.rename(kept)

    def load_model(self, agent: type[IncrementalAgent], env: VecEnv, **options: Any) -> IncrementalAgent:
        model = agent.load(self.path / "model.zip", env, force_reset=False, **options)
        model.load_replay_buffer(self.path / "replay_buffer.pkl", truncate_last_traj=False)
        assert model.env is not None
        if not restore_snapshots(model.env, pickle.loads((self.path / "envs.pkl").read_bytes())):
            print("This env's state cannot be saved, so the episodes that were under way start again.")
            model.env.seed((model.seed or 0) + model.num_timesteps)
            model.set_env(model.env)
        return model

    def restore_counters(self, model: IncrementalAgent, callbacks: list[BaseCallback]) -> None:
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
        model._predict_rng.bit_generator.state = state["predict_rng"]
