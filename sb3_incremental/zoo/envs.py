"""Building the vector envs that a config describes, with their wrappers in the zoo's order."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack, VecNormalize

from sb3_incremental.zoo.atari import atari_env
from sb3_incremental.zoo.expressions import value_of
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.registry import find_env
from sb3_incremental.zoo.workers import WorkerVecEnv

#: A gymnasium id, or a function that makes an env from the config's ``env_kwargs``.
EnvSource = str | Callable[..., gym.Env]
Wrapper = Callable[[gym.Env], gym.Env]
VEC_ENVS: dict[str, Any] = {"dummy": DummyVecEnv, "subproc": WorkerVecEnv}


@dataclass(frozen=True)
class EnvMaker:
    """Makes the training and the evaluation envs of one run.

    :param eval_env_kwargs: Changes to the config's ``env_kwargs`` for evaluation.
    """

    agent: type[BaseAlgorithm]
    source: EnvSource
    config: Config
    seed: int
    vec_env: str = "dummy"
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)

    def training(self, monitor_dir: Path | None = None, wrapper: Wrapper | None = None) -> VecEnv:
        """:param wrapper: Goes around each env, outside the config's wrappers."""
        return self._make(self.config.get("n_envs", 1), monitor_dir, wrapper, evaluation=False)

    def evaluation(self, n_envs: int = 1, monitor_dir: Path | None = None) -> VecEnv:
        """Its rewards are never normalised, and it leaves its statistics as they are given to it."""
        return self._make(n_envs, monitor_dir, None, evaluation=True)

    def _make(self, n_envs: int, monitor_dir: Path | None, wrapper: Wrapper | None, evaluation: bool) -> VecEnv:
        env_kwargs = dict(self.config.get("env_kwargs") or {})
        if evaluation:
            env_kwargs.update(self.eval_env_kwargs)
        if monitor_dir is not None:
            monitor_dir.mkdir(parents=True, exist_ok=True)
        vectorize = partial(self._vectorize, wrapper=wrapper, evaluation=evaluation)
        make_env = self.source
        if isinstance(make_env, str):
            atari = atari_env(
                make_env,
                self.config,
                env_kwargs,
                n_envs=n_envs,
                seed=self.seed,
                evaluation=evaluation,
                monitor_dir=None if monitor_dir is None else str(monitor_dir),
                vectorize=vectorize,
            )
            if atari is not None:
                return atari
            # A worker process does not know the id of a user's env, but it can be sent the spec.
            make_env = find_env(make_env).make
        make_env = partial(make_env, **env_kwargs)
        env = vectorize([partial(self._monitored, make_env, rank, monitor_dir) for rank in range(n_envs)])
        env.seed(self.seed)
        return env

    def _monitored(self, make_env: Callable[[], gym.Env], rank: int, monitor_dir: Path | None) -> gym.Env:
        env = make_env()
        env.action_space.seed(self.seed + rank)
        log = None if monitor_dir is None else str(monitor_dir / str(rank))
        env = Monitor(env, log, **(value_of(self.config, "monitor_kwargs") or {}))
        wrapper = get_wrapper_class(self.config)
        return env if wrapper is None else wrapper(env)

    def _vectorize(self, factories: list[Callable[[], gym.Env]], wrapper: Wrapper | None, evaluation: bool) -> VecEnv:
        env = VEC_ENVS[self.vec_env]([partial(_wrapped, make_env, wrapper) for make_env in factories])
        vec_env_wrapper: Any = get_wrapper_class(self.config, "vec_env_wrapper")
        if vec_env_wrapper is not None:
            env = vec_env_wrapper(env)
        if normalizes_whole_stacks(self.agent):
            env = self._normalized(self._stacked(env), evaluation)
        else:
            env = self._stacked(self._normalized(env, evaluation))
        # This puts the channels of images first.
        return BaseAlgorithm._wrap_env(env)

    def _stacked(self, env: VecEnv) -> VecEnv:
        frames = self.config.get("frame_stack")
        return VecFrameStack(env, frames) if frames else env

    def _normalized(self, env: VecEnv, evaluation: bool) -> VecEnv:
        options = normalize_options(self.config)
        if options is None:
            return env
        if "gamma" in self.config:
            options.setdefault("gamma", self.config["gamma"])
        if evaluation:
            options.update(training=False, norm_reward=False)
        return VecNormalize(env, **options)


def normalizes_whole_stacks(agent: type[BaseAlgorithm]) -> bool:
    """The zoo normalises each frame before stacking. That fails with replay, which stores what VecNormalize saw."""
    return issubclass(agent, OffPolicyAlgorithm)


def normalize_options(config: Config) -> dict[str, Any] | None:
    """The arguments of ``VecNormalize``, or None if the config does not normalise."""
    normalize = value_of(config, "normalize")
    if isinstance(normalize, dict):
        return dict(normalize)
    return {} if normalize else None


def _wrapped(make_env: Callable[[], gym.Env], wrapper: Wrapper | None) -> gym.Env:
    env = make_env()
    return env if wrapper is None else wrapper(env)
