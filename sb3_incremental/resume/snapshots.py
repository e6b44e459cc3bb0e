"""Saving and restoring the state of envs, in this process or in a SubprocVecEnv's."""

import io
import pickle
from typing import Any

import cloudpickle
import gymnasium as gym
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecNormalize

from sb3_incremental.growth.vec_envs import envs_have, vec_layers

#: The attributes in which SB3's vector wrappers keep their state.
WRAPPER_STATE: dict[type[VecEnv], tuple[str, ...]] = {
    VecNormalize: ("obs_rms", "ret_rms", "returns", "old_obs", "old_reward"),
    VecFrameStack: ("stacked_obs",),
}


class Snapshot(gym.Wrapper):
    """The outermost wrapper of a training env. It pickles all that is inside it.

    A user's env may refuse that with any error, on the way out or on the way in. Its episode then starts again.
    """

    def take_snapshot(self) -> bytes | None:
        """None if the env's state cannot be saved."""
        # EzPickle, which Atari, Box2D and MuJoCo use, keeps only the constructor's arguments.
        if isinstance(self.unwrapped, gym.utils.EzPickle):
            return None
        file = io.BytesIO()
        try:
            _EnvPickler(file).dump(self.env)
        except Exception:
            return None
        return file.getvalue()

    def restore_snapshot(self, snapshot: bytes) -> bool:
        try:
            restored = pickle.loads(snapshot)
        except Exception:
            return False
        layers = _layers(restored)
        fresh_layers = _layers(self.env)
        if [type(layer).__name__ for layer in layers] != [type(layer).__name__ for layer in fresh_layers]:
            return False
        for layer, fresh in zip(layers, fresh_layers, strict=True):
            # The code may have gained attributes since the snapshot was taken.
            for name, value in vars(fresh).items():
                vars(layer).setdefault(name, value)
            if isinstance(layer, Monitor) and isinstance(fresh, Monitor):
                layer.results_writer = fresh.results_writer
                layer.t_start = fresh.t_start
        self.env = restored
        return True


class _EnvPickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is ResultsWriter:
            # It holds an open file, and the resumed run has its own.
            return type(None), ()
        if issubclass(kind, gym.Env) and hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__"):
            # Unpickling asks the still empty object for __setstate__, which a forwarding __getattr__ does for ever.
            return _empty, (kind,), vars(obj), None, None, _fill
        return super().reducer_override(obj)


def _empty(kind: type) -> Any:
    return object.__new__(kind)


def _fill(env: gym.Env, attributes: dict[str, Any]) -> None:
    vars(env).update(attributes)


def _layers(env: gym.Env) -> list[gym.Env]:
    """From the outermost wrapper to the env itself."""
    return [env, *_layers(env.env)] if isinstance(env, gym.Wrapper) else [env]


def take_snapshots(env: VecEnv) -> dict[str, Any]:
    wrappers = []
    for layer in vec_layers(env):
        names = WRAPPER_STATE.get(type(layer), ())
        wrappers.append({name: value for name, value in vars(layer).items() if name in names})
    envs = env.env_method("take_snapshot") if envs_have(env, "take_snapshot") else [None]
    return {"envs": envs, "wrappers": wrappers}


def restore_snapshots(env: VecEnv, saved: dict[str, Any]) -> bool:
    """Returns whether the episodes under way were restored too. Normalisation statistics always are."""
    _restore_wrappers(env, saved["wrappers"], VecNormalize)
    if None in saved["envs"]:
        return False
    for index, snapshot in enumerate(saved["envs"]):
        (is_restored,) = env.env_method("restore_snapshot", snapshot, indices=index)
        if not is_restored:
            return False
    _restore_wrappers(env, saved["wrappers"], VecFrameStack)
    # Seeds that wait for a first reset would restart the restored generators at the next growth.
    env.unwrapped._reset_seeds()
    return True


def _restore_wrappers(env: VecEnv, saved: list[dict[str, Any]], kind: type[VecEnv]) -> None:
    """They are matched by kind, since the other layers may differ from one release to the next."""
    layers = [layer for layer in vec_layers(env) if type(layer) is kind]
    states = [state for state in saved if state.keys() & WRAPPER_STATE[kind]]
    for layer, state in zip(layers, states, strict=True):
        vars(layer).update(state)
