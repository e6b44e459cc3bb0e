"""A run that is kept in a folder: its evaluations, checkpoints and final files."""

import shutil
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, ProgressBarCallback

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.callbacks import StageEvalCallback
from sb3_incremental.files import replacing
from sb3_incremental.plotting.curves import draw
from sb3_incremental.resume.checkpointing import Checkpointing, Stopped
from sb3_incremental.resume.checkpoints import Checkpoint, latest_checkpoint, remove_checkpoints
from sb3_incremental.resume.snapshots import Snapshot
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS
from sb3_incremental.zoo.envs import EnvMaker
from sb3_incremental.zoo.folders import (
    BEST_STATISTICS_FILE,
    REPLAY_FILE,
    STATISTICS_FILE,
    RunFolder,
    claim_folder,
    file_name,
    lock_folder,
)
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.models import note_env
from sb3_incremental.zoo.reports import claim_tensorboard_folder, make_logger, start_tracking
from sb3_incremental.zoo.run import Run, build_run
from sb3_incremental.zoo.run_curves import run_curves
from sb3_incremental.zoo.shell import quoted
from sb3_incremental.zoo.storage import hide_passwords
from sb3_incremental.zoo.summary import learning_curve, write_summary
from sb3_incremental.zoo.train_options import TrainOptions

PICTURE_FILE = "learning_curve.png"
GROWTH_FILE = "growth.txt"
COMMAND_FILE = "command.txt"


def run_of(options: TrainOptions, config: Config, folder: Path | None = None) -> Run:
    """The run that these flags ask for. Without a folder it writes nothing."""
    return build_run(
        options.algo,
        options.env,
        config,
        options.seed,
        trained=options.saved_agent(),
        mode="grow" if options.expand else "continue",
        device=options.device,
        verbose=options.verbose,
        vec_env=options.vec_env,
        eval_env_kwargs=options.eval_env_kwargs,
        training_wrapper=Snapshot,
        monitor_dir=folder,
        reports_stages=True,
    )


class Job:
    """Make one with :meth:`start` or :meth:`resume`. Only one process at a time can have a folder."""

    def __init__(
        self, options: TrainOptions, run: Run, folder: RunFolder, flags: dict[str, Any], resumed: Checkpoint | None
    ) -> None:
        if options.track:
            options = start_tracking(options, flags, run.config)
        self.options = options
        self.run = run
        self.folder = folder
        self._to_close = ExitStack()
        self._callbacks = self._make_callbacks()
        counting = [*run.own_callbacks, *self._callbacks, *run.triggers]
        self._checkpointing = Checkpointing(folder.path, counting, options.checkpoint_freq, resumed)
        if not flags.get("tensorboard_folder") or flags["tensorboard_log"] != options.tensorboard_log:
            flags["tensorboard_folder"] = claim_tensorboard_folder(options, run.model)
            flags["tensorboard_log"] = options.tensorboard_log
        run.model.set_logger(make_logger(options.verbose, flags["tensorboard_folder"]))
        folder.write_flags(flags)

    @classmethod
    def start(cls, options: TrainOptions, config: Config, command: list[str]) -> Job:
        """Set a new run up. If that fails, nothing is left behind."""
        parent = Path(options.log_folder, options.algo)
        name = file_name(options.env)
        with ExitStack() as on_failure:
            for missing in reversed([path for path in (parent, *parent.parents) if not path.exists()]):
                on_failure.callback(_remove_if_empty, missing)
            folder = RunFolder(claim_folder(parent, name, options.uuid), name)
            on_failure.callback(shutil.rmtree, folder.path)
            held = on_failure.enter_context(ExitStack())
            held.callback(lock_folder(folder.path).release)
            run = held.enter_context(run_of(options, config, folder.path))
            folder.write_config(run.config)
            _write_text(folder.settings / COMMAND_FILE, " ".join(quoted(hide_passwords(word)) for word in command))
            if options.expand:
                _write_text(folder.path / GROWTH_FILE, f"{run.growth_report()}\n")
            job = cls(options, run, folder, _flags_to_save(options, run, config), None)
            job._to_close.enter_context(held.pop_all())
            on_failure.pop_all()
        return job

    @classmethod
    def resume(cls, options: TrainOptions, folder: RunFolder, resumed_with: dict[str, Any]) -> Job:
        """:param resumed_with: The settings of the command that resumes, so that it can find the run again."""
        with ExitStack() as held:
            held.callback(lock_folder(folder.path).release)
            checkpoint = Checkpoint(folder.path)
            flags = folder.read_flags()
            agent = ALL_ALGORITHMS[options.algo]
            eval_env_kwargs = options.eval_env_kwargs or {}
            envs = EnvMaker(agent, options.env, folder.read_config(), options.seed, options.vec_env, eval_env_kwargs)
            checkpoint.rewind_episode_logs()
            env = envs.training(folder.path, Snapshot)
            held.callback(env.close)
            model = checkpoint.load_model(agent, env, options.device, options.verbose)
            run = Run(options.algo, envs, model, flags["first_step"], flags.get("grew_from"), reports_stages=True)
            held.enter_context(run)
            flags["resumed_with"] = resumed_with
            flags["save_replay_buffer"] = options.save_replay_buffer
            job = cls(options, run, folder, flags, checkpoint)
            job._to_close.enter_context(held.pop_all())
        return job

    def _make_callbacks(self) -> list[BaseCallback]:
        """Those of the flags. SB3's callbacks count the steps of one env, and the flags those of all."""
        options = self.options
        model = self.run.model
        callbacks: list[BaseCallback] = []
        if options.save_freq > 0:
            every = max(options.save_freq // model.n_envs, 1)
            keeps_statistics = not isinstance(model, IncrementalAgent)
            callbacks.append(CheckpointCallback(every, str(self.folder.path), save_vecnormalize=keeps_statistics))
        if options.eval_freq > 0:
            callbacks.append(self._make_evaluation(max(options.eval_freq // model.n_envs, 1)))
        return callbacks

    def _make_evaluation(self, every: int) -> StageEvalCallback:
        statistics_files = [self.folder.settings / name for name in (STATISTICS_FILE, BEST_STATISTICS_FILE)]
        return StageEvalCallback(
            self.run.evaluation_env(self.options.n_eval_envs),
            callback_on_new_best=_SaveStatistics(statistics_files),
            n_eval_episodes=self.options.eval_episodes,
            eval_freq=every,
            log_path=str(self.folder.path),
            best_model_save_path=str(self.folder.path),
            deterministic=not self.run.is_tested_with_noise,
        )

    def train(self) -> None:
        """Train, save and close. After Ctrl-C or SIGTERM it exits, as a shell expects of that signal."""
        with self._to_close, self._checkpointing.catching_signals():
            try:
                self._learn()
            except Stopped as stop:
                self._save(finished=False)
                if latest_checkpoint(self.folder.path):
                    print(f"To go on: sb3-incremental train --resume {quoted(str(self.folder.path))}")
                sys.exit(128 + stop.signal)
            self._save(finished=True)
            remove_checkpoints(self.folder.path)

    def _learn(self) -> None:
        callbacks = [*self._callbacks, self._checkpointing]
        with ExitStack() as stack:
            stack.callback(self.run.model.logger.close)
            if self.options.progress:
                bar = ProgressBarCallback()
                callbacks.insert(0, bar)
                stack.callback(_close_bar, bar)
            self.run.learn(callbacks, log_interval=self.options.log_interval)

    def _save(self, finished: bool) -> None:
        model: Any = self.run.model
        print(f"Saving to {self.folder.path}")
        note_env(model)
        with replacing(self.folder.model_file) as draft:
            model.save(draft)
        if self.options.save_replay_buffer:
            with replacing(self.folder.path / REPLAY_FILE) as draft:
                model.save_replay_buffer(draft)
        _save_statistics(model, self.folder.settings / STATISTICS_FILE)
        score = self._final_score() if finished and self.options.eval_freq >= 0 else None
        curve = learning_curve(self.folder.path, self.run.first_step)
        write_summary(self.folder.path, self.run.summary(score, finished) | {"curve": curve})
        self._draw()

    def _final_score(self) -> float:
        episodes = self.run.evaluate(self.options.eval_episodes, n_envs=self.options.n_eval_envs)
        score = float(np.mean(episodes.returns))
        print(f"Final score over {self.options.eval_episodes} episodes: {score:g}")
        return score

    def _draw(self) -> None:
        curves = run_curves(self.folder.path)
        if curves:
            print(f"Plot of the run: {draw(curves, self.folder.path / PICTURE_FILE)}")


class _SaveStatistics(BaseCallback):
    def __init__(self, paths: list[Path]) -> None:
        super().__init__()
        self._paths = paths

    def _on_step(self) -> bool:
        for path in self._paths:
            _save_statistics(self.model, path)
        return True


def _close_bar(bar: ProgressBarCallback) -> None:
    """SB3 closes it only if training reaches its end, and an open one keeps the terminal's cursor hidden."""
    if hasattr(bar, "pbar"):
        bar.on_training_end()


def _save_statistics(model: Any, path: Path) -> None:
    """Our models hold their own. This file is for stock models, and for the zoo's tools."""
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None:
        with replacing(path) as draft:
            normalizer.save(str(draft))


def _flags_to_save(options: TrainOptions, run: Run, given_config: Config) -> dict[str, Any]:
    flags = dict(vars(options))
    flags["storage"] = options.storage and hide_passwords(options.storage)
    # The zoo's enjoy looks for them only here.
    flags["env_kwargs"] = run.config.get("env_kwargs")
    flags["first_step"] = run.first_step
    flags["grew_from"] = run.grew_from
    if run.config != given_config:
        # The trained agent has added to it. A command that resumes is compared with this one.
        flags["given_config"] = given_config
    return flags


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="surrogateescape")


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
