"""The RL Zoo's experiment manager, taught to grow and to resume."""

import argparse
import shlex
import shutil
import sys
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, ProgressBarCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.callbacks import ExpandAtSteps, ExpandOnSuccess, StageEvalCallback, evaluate
from sb3_incremental.envs.atari_vector import NativeAtariVecEnv
from sb3_incremental.overriding import overriding
from sb3_incremental.plotting.curves import draw
from sb3_incremental.plotting.run_curves import run_curves
from sb3_incremental.resume import checkpoints
from sb3_incremental.resume.checkpointing import Checkpointing
from sb3_incremental.resume.checkpoints import Checkpoint
from sb3_incremental.resume.snapshots import Snapshot
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.atari import fast_atari_env
from sb3_incremental.zoo.checks import GROWTH_KEYS
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.folders import claim_folder, lock_folder
from sb3_incremental.zoo.storage import hide_passwords, open_storage
from sb3_incremental.zoo.summary import learning_curve, write_summary

PICTURE_FILE = "learning_curve.png"


class GrowthManager(ExperimentManager):
    """Takes the zoo's arguments, and these.

    :param checkpoint: Resume the run that this belongs to.
    :param resumed_args: The flags with which that run began.
    :param checkpoint_freq: As ``every`` of :class:`Checkpointing`.
    :param expand: Grow the trained agent to the env.
    """

    def __init__(
        self,
        *args: Any,
        checkpoint: Checkpoint | None = None,
        checkpoint_freq: int | None = None,
        expand: bool = False,
        resumed_args: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self._checkpoint, self._checkpoint_freq, self._expand = checkpoint, checkpoint_freq, expand
        self._first_step = 0
        if checkpoint is not None and resumed_args is not None:
            self.continue_training = True
            self._first_step, self._eval_env_kwargs_args = resumed_args["first_step"], resumed_args["eval_env_kwargs"]
            self._use_folder(checkpoint.run)

    def _use_folder(self, folder: Path) -> None:
        self.save_path, self.params_path = str(folder), str(folder / self.env_name)
        self._lock = lock_folder(folder)

    def setup_experiment(self) -> Any:
        try:
            model, saved = super().setup_experiment()  # type: ignore[misc]
            for trigger in self._triggers():
                # Initialised early, so that a schedule that does not fit the env leaves no run behind.
                trigger.init_callback(model)
                self.callbacks.append(trigger)
            return model, saved
        except Exception:
            if hasattr(self, "_lock"):
                self._lock.release()
                if self._checkpoint is None:
                    shutil.rmtree(self.save_path)
            raise

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        if self._checkpoint is not None:
            hyperparams = yaml.unsafe_load((Path(self.params_path) / "config.yml").read_text())
        else:
            overrides = self._trial_hyperparameters() | (self.custom_hyperparams or {})
            if self.n_timesteps > 0:
                overrides["n_timesteps"] = self.n_timesteps
            hyperparams = load_hyperparameters(
                self.algo, self.env_name.gym_id, self.args.conf_file, overrides, self.env_kwargs
            )
        # The zoo gives the evaluation env none of the file's env_kwargs, and enjoy only those of the flag.
        self.args.env_kwargs = hyperparams.get("env_kwargs")
        self.eval_env_kwargs = (self.args.env_kwargs or {}) | (self._eval_env_kwargs_args or {})
        self._saved = OrderedDict(sorted(hyperparams.items()))
        return {key: value for key, value in hyperparams.items() if key not in GROWTH_KEYS}, self._saved

    def _trial_hyperparameters(self) -> dict[str, Any]:
        if self.trial_id is None:
            return {}
        if not (self.storage and self.study_name):
            raise ValueError("--trial-id needs --storage and --study-name.")
        try:
            study = optuna.load_study(study_name=self.study_name, storage=open_storage(self.storage))
            return study.trials[self.trial_id].user_attrs["hyperparams"]
        except (KeyError, IndexError):
            raise ValueError(
                f"The storage has no trial {self.trial_id} in a study named {self.study_name!r}."
            ) from None

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        if self._checkpoint is not None:
            return
        args = argparse.Namespace(**vars(self.args) | {"storage": self.storage and hide_passwords(self.storage)})
        args.checkpoint_freq, args.first_step = self._checkpoint_freq, self._first_step
        with overriding(self, args=args), overriding(sys, orig_argv=list(map(hide_passwords, sys.orig_argv))):
            super()._save_config(saved_hyperparams)

    def create_log_folder(self) -> None:
        if self._checkpoint is None:
            self._use_folder(claim_folder(Path(self.save_path)))
        else:
            self._checkpoint.rewind_episode_logs()
        super().create_log_folder()

    def create_callbacks(self) -> None:
        super().create_callbacks()
        self.callbacks = [StageEvalCallback.like(one) if type(one) is EvalCallback else one for one in self.callbacks]

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        env_kwargs = self.eval_env_kwargs if eval_env else self.env_kwargs
        env = fast_atari_env(
            self.env_name.gym_id, self._saved, env_kwargs or {}, n_envs=n_envs, seed=self.seed, evaluation=eval_env
        )
        if isinstance(env, NativeAtariVecEnv) and not (eval_env or no_log):
            env.log_games_to(str(Path(self.save_path) / "0"))
        wrap = self.env_wrapper or (lambda env: env)
        with overriding(self, env_wrapper=lambda env: Snapshot(wrap(env))):
            return env or super().create_envs(n_envs, eval_env, no_log)

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> Any:
        agent = ALGORITHMS[self.algo]
        if self._checkpoint is not None:
            return self._checkpoint.load_model(agent, env, device=self.device)
        model: Any = super()._load_pretrained_agent(hyperparams, None if self._expand else env)  # type: ignore[arg-type]
        self._first_step = model.num_timesteps
        return model.expand(env) if self._expand else model

    def _triggers(self) -> list[BaseCallback]:
        triggers: list[BaseCallback] = []
        if steps := self._saved.get("expand_at"):
            steps = [self._first_step + round(step * self.n_timesteps) if 0 < step < 1 else step for step in steps]
            triggers.append(ExpandAtSteps(steps, verbose=1))
        if (options := self._saved.get("expand_on_success")) not in (None, False):
            triggers.append(
                ExpandOnSuccess(self.create_envs(1, eval_env=True), **{} if options is True else options, verbose=1)
            )
        return triggers

    def learn(self, model: Any) -> None:
        """As the zoo's, except that the step count of a loaded agent goes on."""
        counting = [callback for callback in self.callbacks if not isinstance(callback, ProgressBarCallback)]
        self._checkpointing = Checkpointing(Path(self.save_path), counting, self._checkpoint_freq, self._checkpoint)
        self.callbacks.append(self._checkpointing)
        learn, steps_left = model.learn, self._first_step + self.n_timesteps - model.num_timesteps
        continuing = argparse.Namespace(
            env=model.env,
            learn=lambda _, **options: learn(steps_left, reset_num_timesteps=not self.continue_training, **options),
        )
        self._n_stages = model.stages_left + model.env_stage + 1
        with self._checkpointing.catching_signals():
            super().learn(continuing)  # type: ignore[arg-type]

    def save_trained_model(self, model: Any) -> None:
        super().save_trained_model(model)
        folder, stopped_by = Path(self.save_path), self._checkpointing.stopped_by
        write_summary(folder, self._summary(model, finished=not stopped_by))
        if curves := run_curves(folder):
            print(f"Plot of the run: {draw(curves, folder / PICTURE_FILE)}")
        if not stopped_by:
            shutil.rmtree(folder / checkpoints.FOLDER, ignore_errors=True)
        self._lock.release()
        if stopped_by:
            if checkpoints.latest_checkpoint(folder):
                print(f"To go on: sb3-incremental train --resume {shlex.quote(str(folder))}")
            sys.exit(128 + stopped_by)

    def _summary(self, model: Any, finished: bool) -> dict[str, Any]:
        return {
            "algo": self.algo,
            "env": self.env_name.gym_id,
            "seed": self.seed,
            "steps": model.num_timesteps,
            "finished": finished,
            "n_stages": self._n_stages,
            "grown_at": model.grown_at,
            "passed_at": [step for callback in self.callbacks for step in getattr(callback, "passed_at", ())],
            "score": self._final_score(model) if finished and self.eval_freq >= 0 else None,
            "curve": learning_curve(Path(self.save_path), self._first_step),
        }

    def _final_score(self, model: Any) -> float:
        env = self.create_envs(self.n_eval_envs, eval_env=True)
        epsilon = 0.0 if self.deterministic_eval else model.exploration_final_eps
        score = float(np.mean(evaluate(model, env, self.n_eval_episodes, epsilon, seed=self.seed + 2_000_000).returns))
        env.close()
        print(f"Final score over {self.n_eval_episodes} episodes: {score:g}")
        return score
