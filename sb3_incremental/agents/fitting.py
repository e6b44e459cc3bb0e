"""Giving an env all that a model expects of it, or refusing it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.envs.stages import read_plan
from sb3_incremental.growth.interface import Interface, read_interface
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.vec_envs import envs_have
from sb3_incremental.growth.view import Unlocked


@dataclass(frozen=True)
class Expectations:
    """What gives a model's observations and actions their meaning.

    :param knows_normalization: False for a zip of SB3's, or a model that has learned nothing yet. Any env is
        then taken to be normalised as it should be.
    """

    interface: Interface
    normalization: Normalization | None
    knows_normalization: bool

    def fit(self, env: VecEnv, training: bool = True) -> VecEnv:
        """``env`` with the model's statistics, in a ``VecNormalize`` that is added if it has none.

        :param training: Whether an added ``VecNormalize`` goes on updating them.
        """
        env = self.wrap(env, training)
        self.interface.check_same(read_interface(env))
        return env if self.normalization is None else self.normalization.applied_to(env, training)

    def completed_by(self, env: Interface) -> "Expectations":
        """With the names and the stacking of an env that fits. Names that the env lacks are kept."""
        interface = replace(
            env,
            action_names=env.action_names or self.interface.action_names,
            feature_names=self.interface.feature_names | env.feature_names,
        )
        return replace(self, interface=interface)

    def wrap(self, env: VecEnv, training: bool = True) -> VecEnv:
        """``env`` under a ``VecNormalize`` if the model needs one. It does not get the statistics yet."""
        if self.normalization is not None:
            return self.normalization.around(env, training)
        normalizer = unwrap_vec_normalize(env)
        if self.knows_normalization and normalizer is not None and normalizer.norm_obs:
            raise ValueError(
                "The model learned from raw observations, and this env is under VecNormalize. "
                "Remove that wrapper, or give it norm_obs=False."
            )
        return env


def set_stage(env: VecEnv, stage: int, unlocked: Unlocked | None, action_space: gym.Space) -> None:
    """Put a staged env at the stage in which it shows ``unlocked``. Other envs are left alone."""
    if not envs_have(env, "set_stage"):
        return
    plan = read_plan(env)
    stage = min(stage, plan.n_stages - 1)
    if env.action_space != action_space or plan.unlocked(stage, env.observation_space) != unlocked:
        raise ValueError(
            f"Stage {stage} of this env does not unlock what the model holds. Give it the training env's groups, "
            "or call expand(env)."
        )
    env.env_method("set_stage", stage)


def evaluation_envs(callback: BaseCallback | None) -> Iterator[GymEnv]:
    """The ``eval_env`` of this callback, and of each that it holds."""
    if callback is None:
        return
    env = getattr(callback, "eval_env", None)
    if isinstance(env, gym.Env | VecEnv):
        yield env
    for child in (*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)):
        yield from evaluation_envs(child)
