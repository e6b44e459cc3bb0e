"""Training through the stages of a task until the last is passed, by growing or by retraining."""

import time
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_vec_env

from sb3_incremental import ExpandOnSuccess
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.config import as_arguments

# Keeps the seeds of later models apart from those of other runs.
SEED_SHIFT = 10_000
#: The keys of a config that describe the run, and not the agent.
RUN_KEYS = ("n_timesteps", "expand_on_success")


def pass_stages(
    make_env: Callable[[], gym.Env],
    algo: str,
    hyperparams: dict[str, Any],
    seed: int,
    retrain: bool = False,
    training_wrapper: Callable[[gym.Env], gym.Env] | None = None,
) -> dict[str, Any]:
    """The step at which each stage was passed, and what the run cost.

    :param hyperparams: An entry of a config, with ``n_timesteps`` and ``expand_on_success``.
    :param retrain: Start each stage with a new model and empty replay.
    """
    options = as_arguments(hyperparams)
    budget, test = map(options.pop, RUN_KEYS)
    passed_at: list[int] = []
    steps, updates, start = 0, 0, time.perf_counter()
    while True:
        env = make_vec_env(make_env, wrapper_class=training_wrapper)
        model_seed = seed + SEED_SHIFT * len(passed_at)
        model = ALGORITHMS[algo](env=env, seed=model_seed, device="cpu", first_stage=len(passed_at), **options)
        n_stages = len(passed_at) + model.stages_left + 1
        trigger = ExpandOnSuccess(make_vec_env(make_env), **test)
        until_passed = ConvertCallback(lambda *_, passed=trigger.passed_at: not passed)
        model.learn(budget - steps, callback=[trigger, *[until_passed] * retrain])
        passed_at += [steps + step for step in trigger.passed_at]
        steps, updates = steps + model.num_timesteps, updates + model._n_updates
        if len(passed_at) == n_stages or steps >= budget:
            seconds = round(time.perf_counter() - start, 1)
            return {
                "passed_at": passed_at,
                "n_stages": n_stages,
                "steps": steps,
                "updates": updates,
                "seconds": seconds,
            }
