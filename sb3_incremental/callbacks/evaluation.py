"""Evaluation at the model's stage."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import sync_envs_normalization

from sb3_incremental.agents.saving import IncrementalAgent


class Episodes(NamedTuple):
    """One entry for each episode. ``successes`` is empty if the env has no ``info["is_success"]``."""

    returns: list[float]
    lengths: list[int]
    successes: list[bool]


def evaluate(model: IncrementalAgent, env: GymEnv, n_episodes: int = 10, epsilon: float = 0.0) -> Episodes:
    """SB3's ``evaluate_policy``, after giving the env the model's stage and normalisation. Action masks are obeyed.

    :param epsilon: The chance of a random action at each step.
    """
    vec_env = model._wrap_env(env)
    model.sync_stage(vec_env)
    if model.env is not None and model.get_vec_normalize_env() is not None:
        sync_envs_normalization(model.env, vec_env)
    has_masks, successes = vec_env.has_attr("action_masks"), []

    def predict(observation: np.ndarray, **_: Any) -> tuple[np.ndarray, None]:
        return model.epsilon_greedy(observation, epsilon, get_action_masks(vec_env) if has_masks else None), None

    def note_success(step: dict[str, Any], _: dict[str, Any]) -> None:
        if step["done"] and "is_success" in step["info"]:
            successes.append(bool(step["info"]["is_success"]))

    player: Any = SimpleNamespace(predict=predict)
    returns, lengths = evaluate_policy(
        player, vec_env, n_episodes, callback=note_success, return_episode_rewards=True, warn=False
    )
    return Episodes([float(value) for value in np.ravel(returns)], np.ravel(lengths).tolist(), successes)
