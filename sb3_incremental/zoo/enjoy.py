"""``sb3-incremental enjoy``: watching a trained agent, with the flags of the RL Zoo's command."""

import argparse
import importlib.util
import re
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, VecVideoRecorder, unwrap_vec_normalize
from tqdm import tqdm

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.callbacks.evaluation import BEST_OF_STAGE, ObeyingMasks
from sb3_incremental.signatures import takes
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS, algorithm_name
from sb3_incremental.zoo.atari import is_atari
from sb3_incremental.zoo.checks import check_env_kwargs
from sb3_incremental.zoo.envs import EnvMaker
from sb3_incremental.zoo.flags import StoreKeywords, check_task, count, count_or_default, device, task_parser, whole
from sb3_incremental.zoo.folders import file_name, numbered_folders
from sb3_incremental.zoo.keys import STARTING_KEYS
from sb3_incremental.zoo.models import TrainedStart
from sb3_incremental.zoo.registry import env_creator, is_played_with_noise
from sb3_incremental.zoo.trained import SavedAgent

#: Schedules are pickled functions, which another version of Python may not read. Playing needs none.
WITHOUT_SCHEDULES = {"learning_rate": 0.0, "lr_schedule": None, "clip_range": 0.0}


def enjoy_parser() -> argparse.ArgumentParser:
    parser = task_parser("enjoy")
    parser.description = "Watch a trained agent, or record a video. The flags are the RL Zoo's, with two more."
    add = parser.add_argument
    add("-f", "--folder", type=Path, default=Path("logs"), help="the --log-folder of training")
    add("--exp-id", type=whole, default=0, help="the number of the run; 0 for the latest, -1 for FOLDER/ALGO itself")
    add("-n", "--n-timesteps", type=count, default=1000, metavar="STEPS", help="1000 by default")
    add("--n-envs", type=count, default=1, metavar="N", help="envs to play side by side")
    add("--env-kwargs", nargs="+", action=StoreKeywords, metavar="NAME:VALUE", help="changes to those of training")
    add("--seed", type=whole, default=0)
    add("--no-render", action="store_true", help="open no window")
    add("--video-folder", type=Path, metavar="FOLDER", help="record a video here, instead of opening a window")
    add("--reward-log", type=Path, metavar="FOLDER", help="log the episodes here")
    add("--norm-reward", action="store_true", help="report rewards as VecNormalize scales them")
    add("--custom-objects", action="store_true", help="skip the saved schedules, as from another Python version")
    add("--verbose", type=whole, default=1, metavar="LEVEL", help="0 for no report")
    add("-P", "--progress", action="store_true", help="show a progress bar")
    add("--device", type=device, default="auto")
    add("--num-threads", type=count_or_default, default=-1, metavar="N", help="of PyTorch")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--load-best", action="store_true", help="play the best model, instead of the last")
    add("--stage", type=whole, metavar="K", help="play the best model of this stage")
    add("--load-checkpoint", type=whole, metavar="STEP", help="play the copy that --save-freq kept at this step")
    add("--load-last-checkpoint", action="store_true", help="play the last such copy")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--deterministic", action="store_true", help="never explore; the default, except on Atari and MiniGrid")
    add("--stochastic", action="store_true", help="explore a little")
    return parser


def main(arguments: list[str]) -> None:
    options = enjoy_parser().parse_args(arguments)
    options.algo = algorithm_name(options.algo)
    saved = SavedAgent(_model_file(options, _run_folder(options)))
    options.gym_packages = options.gym_packages or saved.flags.get("gym_packages", [])
    check_task(options)
    if options.num_threads > 0:
        th.set_num_threads(options.num_threads)
    print(f"Loading {saved.path}")
    start = _loaded(options, saved)
    with closing(start.envs.evaluation(options.n_envs, options.reward_log)) as env:
        model = start.model_in(env)
        if isinstance(model, IncrementalAgent):
            print(f"Playing at stage {model.stage}")
        _freeze_statistics(env, options.norm_reward)
        if options.video_folder is None:
            _play(model, env, options)
            return
        name = file_name(options.env)
        recorder = VecVideoRecorder(env, str(options.video_folder), lambda step: step == 0, options.n_timesteps, name)
        with closing(recorder):
            _play(model, recorder, options)


def _run_folder(options: argparse.Namespace) -> Path:
    parent = options.folder / options.algo
    if options.exp_id < 0:
        return parent
    runs = numbered_folders(parent, file_name(options.env))
    wanted = [path for number, path in runs if options.exp_id in (0, number)]
    if not wanted:
        which = f"run {options.exp_id}" if options.exp_id else "run"
        raise ValueError(f"{parent} has no {which} of {options.env}. Give the --algo, --env and -f of training.")
    return wanted[-1]


def _model_file(options: argparse.Namespace, run: Path) -> Path:
    if options.load_last_checkpoint:
        matches = [re.fullmatch(r"rl_model_(\d+)_steps\.zip", path.name) for path in run.glob("*.zip")]
        options.load_checkpoint = max((int(match[1]) for match in matches if match), default="N")
    if options.stage is not None:
        name = BEST_OF_STAGE.format(options.stage)
        remedy = "Train with an --eval-freq shorter than a stage."
    elif options.load_best:
        name = "best_model.zip"
        remedy = "Train with an --eval-freq shorter than the run."
    elif options.load_checkpoint is not None:
        name = f"rl_model_{options.load_checkpoint}_steps.zip"
        remedy = "Such copies are kept by train --save-freq."
    else:
        name = f"{file_name(options.env)}.zip"
        remedy = "If it is still training, try --load-best, or choose another run with --exp-id."
    if not (run / name).is_file():
        raise ValueError(f"{run} has no {name}. {remedy}")
    return run / name


def _loaded(options: argparse.Namespace, saved: SavedAgent) -> TrainedStart:
    agent = ALL_ALGORITHMS[options.algo]
    arguments: dict[str, Any] = {"seed": options.seed, "device": options.device, "verbose": 0}
    if options.custom_objects:
        arguments["custom_objects"] = WITHOUT_SCHEDULES
    config = {key: value for key, value in saved.config.items() if key not in STARTING_KEYS}
    if issubclass(agent, OffPolicyAlgorithm):
        config["buffer_size"] = 1
    saved.replay_file = None
    vec_env = "subproc" if options.n_envs > 1 else "dummy"
    envs = EnvMaker(agent, options.env, config, options.seed, vec_env, _env_kwargs(options, saved))
    return TrainedStart(envs, saved, "continue", arguments)


def _env_kwargs(options: argparse.Namespace, saved: SavedAgent) -> dict[str, Any]:
    typed = options.env_kwargs or {}
    check_env_kwargs(options.env, typed)
    env_kwargs = dict(saved.flags.get("env_kwargs") or {})
    can_draw = takes(env_creator(options.env), "render_mode")
    if options.video_folder is not None:
        if not can_draw:
            raise ValueError(f"{options.env} takes no render_mode, so it has no pictures for --video-folder.")
        if importlib.util.find_spec("moviepy") is None:
            raise ValueError("--video-folder needs the video extra: pip install 'sb3_incremental[video]'")
        env_kwargs["render_mode"] = "rgb_array"
    elif can_draw and not options.no_render:
        env_kwargs["render_mode"] = "human"
    return env_kwargs | typed


def _freeze_statistics(env: VecEnv, norm_reward: bool) -> None:
    normalizer = unwrap_vec_normalize(env)
    if normalizer is not None:
        normalizer.training = False
        normalizer.norm_reward = norm_reward


def _play(model: BaseAlgorithm, env: VecEnv, options: argparse.Namespace) -> None:
    explores = options.stochastic or (is_played_with_noise(options.env) and not options.deterministic)
    player = ObeyingMasks(model, env)
    scores = _Scores(env.num_envs, options)
    observations = env.reset()
    state = None
    dones = np.ones(env.num_envs, bool)
    with suppress(KeyboardInterrupt):
        for _ in tqdm(range(options.n_timesteps), disable=not options.progress):
            actions, state = player.predict(observations, state, dones, deterministic=not explores)
            observations, rewards, dones, infos = env.step(actions)
            if env.render_mode == "human":
                env.render()
            scores.add(rewards, infos)
    scores.report()


class _Scores:
    """Prints each episode and their means, in the zoo's words, which scripts may be reading."""

    def __init__(self, n_envs: int, options: argparse.Namespace) -> None:
        self._options = options
        self._scaled_returns = np.zeros(n_envs)
        self._returns: list[float] = []
        self._lengths: list[int] = []
        self._successes: list[bool] = []
        self._labels = ("Episode Reward:", "Episode Length")
        if is_atari(options.env):
            self._labels = ("Atari Episode Score:", "Atari Episode Length")

    def add(self, rewards: np.ndarray, infos: list[dict[str, Any]]) -> None:
        self._scaled_returns += rewards
        for index, info in enumerate(infos):
            if "episode" not in info:
                continue
            self._returns.append(self._scaled_returns[index] if self._options.norm_reward else info["episode"]["r"])
            self._lengths.append(info["episode"]["l"])
            self._scaled_returns[index] = 0
            if "is_success" in info:
                self._successes.append(info["is_success"])
            if self._options.verbose > 0:
                print(f"{self._labels[0]} {self._returns[-1]:.2f}")
                print(f"{self._labels[1]} {self._lengths[-1]}")

    def report(self) -> None:
        if self._options.verbose <= 0:
            return
        if not self._returns:
            print("No episode has ended. Play more steps with -n.")
            return
        if self._successes:
            print(f"Success rate: {100 * np.mean(self._successes):.2f}%")
        print(f"{len(self._returns)} Episodes")
        print(f"Mean reward: {np.mean(self._returns):.2f} +/- {np.std(self._returns):.2f}")
        print(f"Mean episode length: {np.mean(self._lengths):.2f} +/- {np.std(self._lengths):.2f}")
