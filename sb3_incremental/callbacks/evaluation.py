"""Evaluation at the model's stage, with its statistics and the env's masks."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.bounds import check_between, check_counts
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.vec_envs import envs_have
from sb3_incremental.overriding import overriding
from sb3_incremental.signatures import signature_of

BEST_OF_STAGE = "best_model_stage_{}.zip"


class Episodes(NamedTuple):
    """One entry for each episode. ``successes`` is empty if the env has no ``info["is_success"]``."""

    returns: list[float]
    lengths: list[int]
    successes: list[bool]


def evaluation_seed(model: BaseAlgorithm) -> int | None:
    """A new seed for each step, so that an evaluation does not depend on those before it, or on a resumption."""
    return None if model.seed is None else model.seed + 1_000_000 + model.num_timesteps


def for_evaluation(model: BaseAlgorithm, env: GymEnv) -> VecEnv:
    """A vector env with the model's statistics and stage. An env that does not match the model is refused."""
    vec_env = model._wrap_env(env)
    if isinstance(model, IncrementalAgent):
        vec_env = model.expectations.fit(vec_env, training=False)
        model.sync_stage(vec_env)
        return vec_env
    normalization = Normalization.read(model.env)
    return vec_env if normalization is None else normalization.applied_to(vec_env, training=False)


def evaluate(
    model: BaseAlgorithm, env: GymEnv, n_episodes: int = 10, epsilon: float = 0.0, seed: int | None = None
) -> Episodes:
    """SB3's ``evaluate_policy``, after giving the env the model's stage and statistics. Action masks are obeyed.

    :param model: One of our agents, or any model of SB3's.
    :param epsilon: The chance of a random action at each step, for our agents.
    :param seed: Of the env and of those random actions.
    """
    check_counts(n_episodes=n_episodes)
    check_between(0, 1, epsilon=epsilon)
    if epsilon and not isinstance(model, IncrementalAgent):
        raise ValueError(f"{type(model).__name__} is evaluated deterministically. Leave epsilon at 0.")
    vec_env = for_evaluation(model, env)
    if seed is not None:
        vec_env.seed(seed)
    successes = []

    def note_success(step: dict[str, Any], _: dict[str, Any]) -> None:
        if step["done"] and "is_success" in step["info"]:
            successes.append(bool(step["info"]["is_success"]))

    player: Any = _Player(ObeyingMasks(model, vec_env), epsilon, np.random.default_rng(seed))
    with _measuring(vec_env):
        returns, lengths = evaluate_policy(
            player, vec_env, n_episodes, callback=note_success, return_episode_rewards=True, warn=False
        )
    return Episodes([float(value) for value in np.ravel(returns)], np.ravel(lengths).tolist(), successes)


def _measuring(env: VecEnv) -> AbstractContextManager:
    """Keep a ``VecNormalize`` from learning or scaling rewards. It has only attributes for that."""
    normalizer = unwrap_vec_normalize(env)
    return nullcontext() if normalizer is None else overriding(normalizer, training=False, norm_reward=False)


class ObeyingMasks:
    """Stands in for a model in code that calls ``predict`` and knows nothing of the env's action masks."""

    def __init__(self, model: BaseAlgorithm, env: VecEnv) -> None:
        self._model = model
        self._env = env
        takes_masks = "action_masks" in signature_of(model.predict).parameters
        self._passes_masks = takes_masks and envs_have(env, "action_masks")

    def masks(self) -> np.ndarray | None:
        return get_action_masks(self._env) if self._passes_masks else None

    def predict(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        masks = {"action_masks": self.masks()} if self._passes_masks else {}
        return self._model.predict(observation, state, episode_start, deterministic, **masks)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


class _Player(NamedTuple):
    model: ObeyingMasks
    epsilon: float
    rng: np.random.Generator

    def predict(
        self, observation: Any, state: Any, episode_start: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, Any]:
        if self.epsilon:
            return self.model.epsilon_greedy(observation, self.epsilon, self.rng, self.model.masks()), state
        return self.model.predict(observation, state, episode_start, deterministic=True)


class StageEvalCallback(EvalCallback):
    """SB3's ``EvalCallback``, with a best score and a ``best_model_stage_K.zip`` for each stage.

    The env gets the model's statistics, and its masks are obeyed. ``best_model.zip`` is the best of the latest stage.
    """

    best_stage = 0

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        model = self.model
        stage = getattr(model, "stage", 0)
        if self.best_stage != stage:
            self.best_stage = stage
            self.best_mean_reward = -np.inf
        self.eval_env = for_evaluation(model, self.eval_env)
        if model.seed is not None:
            self.eval_env.seed(evaluation_seed(model))
        best_before = self.best_mean_reward
        # SB3's callback hands self.model to evaluate_policy, which passes no masks.
        with overriding(self, model=ObeyingMasks(model, self.eval_env)), _measuring(self.eval_env):
            continue_training = super()._on_step()
        if self.best_mean_reward > best_before and self.best_model_save_path is not None:
            model.save(Path(self.best_model_save_path) / BEST_OF_STAGE.format(stage))
        return continue_training
