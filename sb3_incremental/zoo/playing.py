"""Evaluating a model of any algorithm in one way."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.callbacks.evaluation import Episodes, evaluate


class Player:
    """Stands in for a model in code that calls ``predict`` and knows nothing of the env's action masks."""

    def __init__(self, model: BaseAlgorithm, env: VecEnv) -> None:
        self._model: Any = model
        self._env = env
        self._passes_masks = isinstance(model, IncrementalAgent | MaskablePPO) and is_masking_supported(env)

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        if self._passes_masks:
            masks = get_action_masks(self._env)
            return self._model.predict(observation, state, episode_start, deterministic, action_masks=masks)
        return self._model.predict(observation, state, episode_start, deterministic)


def play_episodes(model: BaseAlgorithm, env: VecEnv, n_episodes: int, epsilon: float, seed: int) -> Episodes:
    """As ``evaluate``. A stock model has its own way to explore, which any ``epsilon`` above 0 turns on."""
    if isinstance(model, IncrementalAgent):
        return evaluate(model, env, n_episodes, epsilon, seed)
    if model.env is not None and model.get_vec_normalize_env() is not None:
        sync_envs_normalization(model.env, env)
    env.seed(seed)
    successes = []

    def note_success(step: dict[str, Any], _: dict[str, Any]) -> None:
        if step["done"] and "is_success" in step["info"]:
            successes.append(bool(step["info"]["is_success"]))

    with th.random.fork_rng(devices=[]):
        th.default_generator.manual_seed(seed)
        returns, lengths = evaluate_policy(
            Player(model, env),
            env,
            n_episodes,
            deterministic=epsilon == 0,
            callback=note_success,
            return_episode_rewards=True,
            warn=False,
        )
    return Episodes(np.asarray(returns, float).tolist(), np.asarray(lengths).tolist(), successes)
