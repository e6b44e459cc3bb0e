"""Saving and restoring the state of envs, in this process or in a SubprocVecEnv's."""

import multiprocessing
import pickle
import signal
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import cloudpickle
import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_incremental.envs.stages import envs_have, vec_layers
from sb3_incremental.overriding import overriding

#: The attributes in which SB3's vector wrappers keep their state.
WRAPPER_STATE = {
    VecNormalize: ("obs_rms", "ret_rms", "returns", "old_obs", "old_reward"),
    VecFrameStack: ("stacked_obs",),
}


class Snapshot(gym.Wrapper):
    """The outermost wrapper of a training env. It pickles all that is inside it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        if multiprocessing.current_process().daemon:
            # Ctrl-C reaches a SubprocVecEnv's workers too. They must outlive it for the last checkpoint.
            signal.signal(signal.SIGINT, signal.SIG_IGN)

    def take_snapshot(self) -> bytes | None:
        """None if the env's state cannot be saved."""
        # EzPickle, which Atari, Box2D and MuJoCo use, keeps only the constructor's arguments.
        if isinstance(self.unwrapped, gym.utils.EzPickle):
            return None
        with ExitStack() as stack:
            for monitor in _monitors(self.env):
                stack.enter_context(overriding(monitor, results_writer=None))
            try:
                return cloudpickle.dumps(self.env)
            except (TypeError, ValueError, pickle.PicklingError):
                return None

    def restore_snapshot(self, snapshot: bytes) -> None:
        restored = pickle.loads(snapshot)
        for monitor, fresh in zip(_monitors(restored), _monitors(self.env), strict=True):
            monitor.results_writer, monitor.t_start = fresh.results_writer, fresh.t_start
        self.env = restored


def _monitors(env: gym.Env) -> Iterator[Monitor]:
    while isinstance(env, gym.Wrapper):
        if isinstance(env, Monitor):
            yield env
        env = env.env


def take_snapshots(env: VecEnv) -> dict[str, Any]:
    wrappers = [
        {name: getattr(layer, name) for name in WRAPPER_STATE.get(type(layer), ()) if name in vars(layer)}
        for layer in vec_layers(env)
    ]
    return {
        "envs": env.env_method("take_snapshot") if envs_have(env, "take_snapshot") else [None],
        "wrappers": wrappers,
    }


def restore_snapshots(env: VecEnv, saved: dict[str, Any]) -> bool:
    """Returns whether the episodes under way were restored too. Normalisation statistics always are."""
    for layer, state in zip(vec_layers(env), saved["wrappers"], strict=True):
        vars(layer).update(state)
    if None in saved["envs"]:
        return False
    for index, snapshot in enumerate(saved["envs"]):
        env.env_method("restore_snapshot", snapshot, indices=index)
    # Seeds that wait for a first reset would restart the restored generators at the next growth.
    env.unwrapped._reset_seeds()
    return True
