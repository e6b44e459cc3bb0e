"""Giving an env all that a model expects of it, or refusing it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_incremental.envs.stages import read_plan
from sb3_incremental.growth.interface import Interface, read_interface
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.vec_envs import envs_have
from sb3_incremental.growth.view import Unlocked
from sb3_incremental.spaces import Observation, describe, entries


@dataclass(frozen=True)
class Expectations:
    """What gives a model's observations and actions their meaning.

    :param knows_normalization: False for a zip of SB3's, or a model that has learned nothing yet. Any env is
        then taken to be normalised as it should be.
    :param uses_masks: Whether the env's ``action_masks()`` forbids more than the locked actions.
    """

    interface: Interface
    normalization: Normalization | None
    knows_normalization: bool
    uses_masks: bool = False

    def to_json(self) -> dict[str, Any]:
        normalization = self.normalization and self.normalization.to_json()
        return vars(self) | {"interface": self.interface.to_json(), "normalization": normalization}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], observation_space: gym.Space, action_space: gym.Space) -> Expectations:
        interface = Interface.from_json(saved["interface"], observation_space, action_space)
        normalization = saved["normalization"] and Normalization.from_json(saved["normalization"])
        return cls(interface, normalization, saved["knows_normalization"], saved["uses_masks"])

    def fit(self, env: VecEnv, training: bool = True) -> VecEnv:
        """``env`` with the model's statistics, in a ``VecNormalize`` that is added if it has none.

        :param training: Whether an added ``VecNormalize`` goes on updating them.
        """
        env = self.wrap(env, training)
        self.interface.check_same(read_interface(env))
        return env if self.normalization is None else self.normalization.applied_to(env, training)

    def completed_by(self, env: VecEnv) -> Expectations:
        """With the names, the stacking and the masks of an env that fits. Names that the env lacks are kept."""
        found = read_interface(env)
        interface = replace(
            found,
            action_names=found.action_names or self.interface.action_names,
            feature_names=self.interface.feature_names | found.feature_names,
        )
        # A staged env has masks for its locked actions, so only replay can tell whether it forbids others too.
        has_masks = envs_have(env, "action_masks") and not envs_have(env, "stage_plan")
        return replace(self, interface=interface, uses_masks=self.uses_masks or has_masks)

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


def check_normalized(observation: Observation, normalizer: VecNormalize | Normalization | None) -> None:
    """Refuse an observation that cannot have come out of the ``VecNormalize`` that the model learned under."""
    if isinstance(normalizer, Normalization):
        keys, clip = list(normalizer.observations), normalizer.clip
    elif normalizer is not None and normalizer.norm_obs:
        keys, clip = list(entries(normalizer.obs_rms)), normalizer.clip_obs
    else:
        return
    for key in keys:
        largest = np.abs(entries(observation)[key]).max()
        if largest > clip * (1 + 1e-6):
            raise ValueError(
                f"The model takes normalised observations, which lie within ±{clip:g}, but {describe(key)} reaches "
                f"{largest:g}. Use sb3_incremental.evaluate, or pass model.normalization.normalize(observation)."
            )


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
