"""Questions to a vector env, which may be an adapter to another library that answers few of them."""

from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper


def vec_layers(env: VecEnv) -> list[VecEnv]:
    """From the outermost wrapper to the env that holds the gymnasium ones."""
    layers = [env]
    while isinstance(layers[-1], VecEnvWrapper) and isinstance(layers[-1].venv, VecEnv):
        layers.append(layers[-1].venv)
    return layers


def holds_gymnasium_envs(env: VecEnv) -> bool:
    """Whether the innermost layer is one of SB3's, whose answers can be trusted."""
    return isinstance(vec_layers(env)[-1], DummyVecEnv | SubprocVecEnv)


def read_attribute(env: VecEnv, name: str) -> list[Any]:
    """The attribute of each parallel env, or an empty list if they lack it."""
    if holds_gymnasium_envs(env):
        # Asking a subprocess for what it lacks would kill it.
        values = env.get_attr(name) if env.has_attr(name) else []
    else:
        try:
            values = list(env.get_attr(name))
        except Exception:  # Adapters raise anything for the parts of the VecEnv interface that they leave out.
            return []
    return [] if any(value is None for value in values) else values


def envs_have(env: VecEnv, method: str) -> bool:
    """Whether the parallel envs have this method."""
    if holds_gymnasium_envs(env):
        return env.has_attr(method)
    values = read_attribute(env, method)
    return bool(values) and all(map(callable, values))
