"""Finding an env among those that gymnasium knows."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from sb3_incremental.names import unknown
from sb3_incremental.zoo.atari import is_atari


def import_packages(packages: Iterable[str]) -> None:
    for package in packages:
        try:
            importlib.import_module(package)
        except ModuleNotFoundError as error:
            raise ValueError(f"Cannot import {package!r}, which --gym-packages names: {error}.") from error


def find_env(env_id: str) -> EnvSpec:
    if env_id not in gym.registry:
        # The zoo's list of env packages takes half a second to import, so it waits until it is needed.
        importlib.import_module("rl_zoo3.import_envs")
    if env_id not in gym.registry:
        mistake = unknown("env", env_id, gym.registry)
        raise ValueError(f"{mistake} For an env of your own, name the module that registers it with --gym-packages.")
    return gym.spec(env_id)


def env_creator(env_id: str) -> Callable[..., Any]:
    entry_point: Any = find_env(env_id).entry_point
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def is_played_with_noise(env_id: str) -> bool:
    """The zoo tests agents with some exploration on Atari and MiniGrid, where a greedy one can loop for ever."""
    return "minigrid" in str(find_env(env_id).entry_point) or is_atari(env_id)
