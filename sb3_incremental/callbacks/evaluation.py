"""Evaluation at the model's stage."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from sb3_contrib.common.maskable.utils import get_action_masks
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, sync_envs_normalization

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.envs.stages import envs_have
from sb3_incremental.overriding import overriding

BEST_OF_STAGE = "best_model_stage_{}.zip"


class Episodes(NamedTuple):
    """One entry for each episode. ``successes`` is empty if the env has no ``info["is_success"]``."""

    returns: list[float]
    lengths: list[int]
    successes: list[bool]


def evaluation_seed(model: IncrementalAgent) -> int | None:
    """A new seed for each step, so that an evaluation does not depend on those before it, or on a resumption."""
    return None if model.seed is None else model.seed + 1_000_000 + model.num_timesteps


def evaluate(
    model: IncrementalAgent, env: GymEnv, n_episodes: int = 10, epsilon: float = 0.0, seed: int | None = None
) -> Episodes:
    """SB3's ``evaluate_policy``, after giving the env the model's stage and normalisation. Action masks are obeyed.

    :param epsilon: The chance of a random action at each step.
    :param seed: Of the env and of those random actions.
    """
    vec_env = model._wrap_env(env)
    model.sync_stage(vec_env)
    if model.env is not None and model.get_vec_normalize_env() is not None:
        sync_envs_normalization(model.env, vec_env)
    if seed is not None:
        vec_env.seed(seed)
    rng = np.random.default_rng(seed)
    masks, successes = ObeyingMasks(model, vec_env).masks, []

    def predict(observation: np.ndarray, **_: Any) -> tuple[np.ndarray, None]:
        return model.epsilon_greedy(observation, epsilon, rng, masks()), None

    def note_success(step: dict[str, Any], _: dict[str, Any]) -> None:
        if step["done"] and "is_success" in step["info"]:
            successes.append(bool(step["info"]["is_success"]))

    player: Any = SimpleNamespace(predict=predict)
    returns, lengths = evaluate_policy(
        player, vec_env, n_episodes, callback=note_success, return_episode_rewards=True, warn=False
    )
    return Episodes([float(value) for value in np.ravel(returns)], np.ravel(lengths).tolist(), successes)


class StageEvalCallback(EvalCallback):
    """SB3's ``EvalCallback``, with a best score and a ``best_model_stage_K.zip`` for each stage.

    Action masks are obeyed. ``best_model.zip`` is the best of the latest stage.
    """

    model: IncrementalAgent
    best_stage = 0

    @classmethod
    def like(cls, plain: EvalCallback) -> "StageEvalCallback":
        callback = cls.__new__(cls)
        vars(callback).update(vars(plain))
        return callback

    def _on_step(self) -> bool:
        if self.eval_freq <= 0 or self.n_calls % self.eval_freq:
            return True
        model = self.model
        if self.best_stage != model.stage:
            self.best_stage, self.best_mean_reward = model.stage, -np.inf
        if model.seed is not None:
            self.eval_env.seed(evaluation_seed(model))
        best_before = self.best_mean_reward
        with overriding(self, model=ObeyingMasks(model, self.eval_env)):
            continue_training = super()._on_step()
        if self.best_mean_reward > best_before and self.best_model_save_path is not None:
            model.save(Path(self.best_model_save_path) / BEST_OF_STAGE.format(model.stage))
        return continue_training


class ObeyingMasks:
    """Stands in for a model in code that calls ``predict`` and knows nothing of the env's action masks."""

    def __init__(self, model: IncrementalAgent, env: VecEnv) -> None:
        self._model, self._env, self._has_masks = model, env, envs_have(env, "action_masks")

    def masks(self) -> np.ndarray | None:
        return get_action_masks(self._env) if self._has_masks else None

    def predict(self, *args: Any, **kwargs: Any) -> tuple[np.ndarray, Any]:
        kwargs["action_masks"] = self.masks()
        return self._model.predict(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)
