"""``sb3-incremental enjoy``: the RL Zoo's own command, with the env at the model's stage."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import rl_zoo3.enjoy
from rl_zoo3.enjoy import enjoy as zoo_enjoy
from rl_zoo3.utils import ALGOS, create_test_env, get_model_path
from stable_baselines3.common.vec_env import VecEnv, VecVideoRecorder

from sb3_incremental.callbacks.evaluation import BEST_OF_STAGE, ObeyingMasks
from sb3_incremental.overriding import overriding
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.atari import fast_atari_env
from sb3_incremental.zoo.flags import check_task, count, task_parser


def enjoy(stage: int | None = None, video_folder: Path | None = None, video_steps: int = 0) -> None:
    """Run the zoo's ``enjoy`` on ``sys.argv``. It loads a model without its env, so this brings the two together."""
    envs: list[VecEnv] = []

    def find_model(*args: Any) -> tuple[str, str, str]:
        try:
            name, path, run = get_model_path(*args)
        except AssertionError as error:
            raise ValueError(f"{error}. Give -f the --log-folder of training.") from error
        if stage is not None and not Path(path := f"{run}/{BEST_OF_STAGE.format(stage)}").exists():
            raise ValueError(
                f"{run} has no best model for stage {stage}. Train with an --eval-freq shorter than a stage."
            )
        return name, path, run

    def make_env(env_id: str, **options: Any) -> VecEnv:
        render_mode = "rgb_array" if video_folder else "human" if options["should_render"] else None
        options["env_kwargs"] = ({"render_mode": render_mode} if render_mode else {}) | options["env_kwargs"]
        env = fast_atari_env(
            env_id,
            options["hyperparams"],
            options["env_kwargs"],
            n_envs=options["n_envs"],
            seed=options["seed"],
            evaluation=True,
        )
        env = env or create_test_env(env_id, **options)
        if video_folder:
            env = VecVideoRecorder(
                env, str(video_folder), lambda step: step == 0, video_steps, env_id.replace("/", "-")
            )
        envs.append(env)
        return env

    def player(algo: str) -> SimpleNamespace:
        def load(path: str, **options: Any) -> ObeyingMasks:
            model, (env,) = ALGORITHMS[algo].load(path, buffer_size=1, **options), envs
            model.sync_stage(env)
            print(f"Playing at stage {model.stage}")
            return ObeyingMasks(model, env)

        return SimpleNamespace(load=load)

    players = ALGOS | {algo: player(algo) for algo in ALGORITHMS}
    with overriding(rl_zoo3.enjoy, ALGOS=players, create_test_env=make_env, get_model_path=find_model):
        zoo_enjoy()


def main(arguments: list[str]) -> None:
    parser = task_parser("enjoy", "The RL Zoo's flags follow.")
    parser.add_argument("--stage", type=int, help="play the best model of this stage")
    parser.add_argument("--video-folder", type=Path, help="record a video here, instead of opening a window")
    parser.add_argument("-n", "--n-timesteps", type=count, default=1000)
    if {"-h", "--help"} & set(arguments):
        parser.print_help()
    own, rest = parser.parse_known_args(arguments)
    check_task(own)
    argv = [
        "sb3-incremental enjoy",
        "--folder",
        "logs",
        "-n",
        str(own.n_timesteps),
        *rest,
        *["--no-render"] * bool(own.video_folder),
        "--algo",
        own.algo,
        "--env",
        own.env,
    ]
    with overriding(sys, argv=argv):
        enjoy(own.stage, own.video_folder, own.n_timesteps)
