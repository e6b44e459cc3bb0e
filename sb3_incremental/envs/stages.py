"""What a staged env tells the model, and how the model hears it through layers of VecEnv wrappers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecTransposeImage,
)

from sb3_incremental.growth.view import Unlocked
from sb3_incremental.spaces import WHOLE, count_units, describe, entries, shape_of, unit_shape


@dataclass(frozen=True)
class StagePlan:
    """The stage that unlocks each action and each feature. What is not listed is there from the start.

    :param features: For each staged observation entry, an array of its shape. For a Discrete, a number for each value.
    """

    n_stages: int = 1
    actions: np.ndarray | None = None
    features: dict[str, np.ndarray] = field(default_factory=dict)

    def unlocked(self, stage: int, observation_space: spaces.Space) -> Unlocked | None:
        """What this stage shows, or None if that is everything."""
        features = {}
        for key, stages in self.features.items():
            space = entries(observation_space)[key]
            units = np.flatnonzero(stages.reshape(count_units(space), -1).min(axis=1) <= stage)
            if len(units) < count_units(space):
                features[key] = units.tolist()
        assert self.actions is not None
        actions = np.flatnonzero(self.actions <= stage)
        return (
            {"actions": actions.tolist(), "features": features}
            if features or len(actions) < len(self.actions)
            else None
        )


class Staged:
    """The methods of a staged env. A subclass sets ``plan``, and shows zeros for locked features."""

    plan: StagePlan
    stage = 0

    def stage_plan(self) -> StagePlan:
        return self.plan

    def set_stage(self, stage: int) -> None:
        if not isinstance(stage, Integral) or not 0 <= stage < self.plan.n_stages:
            raise ValueError(f"This env has stages 0 to {self.plan.n_stages - 1}, not {stage!r}.")
        self.stage = stage

    def check_unlocked(self, action: Any) -> None:
        if self.plan.actions is not None and self.plan.actions[action] > self.stage:
            raise ValueError(
                f"Action {action} is locked until stage {self.plan.actions[action]}, "
                f"and this env is at stage {self.stage}. "
                "Call model.sync_stage(env) before using the env outside training."
            )


class Unlockable(spaces.Discrete):
    """A staged env's action space. It holds all actions, and samples among the unlocked ones."""

    def __init__(self, stages: np.ndarray) -> None:
        super().__init__(len(stages))
        self.stages, self.stage = stages, 0

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if mask is None and probability is None:
            mask = (self.stages <= self.stage).astype(np.int8)
        return super().sample(mask, probability)


def envs_have(env: VecEnv, name: str) -> bool:
    """Adapters to other simulators often leave ``get_attr`` unimplemented."""
    try:
        return env.has_attr(name)
    except NotImplementedError:
        return False


def read_plan(env: VecEnv) -> StagePlan:
    """The plan of a vector env, for the observations that its outermost wrapper gives."""
    n_actions = int(env.action_space.n)  # type: ignore[attr-defined]
    plans = env.env_method("stage_plan") if envs_have(env, "stage_plan") else [StagePlan()]
    plan = plans[0]
    if not all(_same_plan(plan, other) for other in plans[1:]):
        raise ValueError("The parallel envs have different stages. Give them all the same groups.")
    if plan.actions is not None and len(plan.actions) != n_actions:
        raise ValueError("A wrapper changes the actions of a staged env. Put ExpandingActions outside it.")
    features = dict(plan.features)
    *wrappers, inner = vec_layers(env)
    _fit_to(features, inner.observation_space)
    for wrapper in reversed(wrappers):
        for key, stages in features.items():
            if isinstance(wrapper, VecFrameStack):
                stacker: Any = (
                    wrapper.stacked_obs if key == WHOLE else wrapper.stacked_obs.sub_stacked_observations[key]
                )
                features[key] = np.concatenate([stages] * stacker.n_stack, axis=stacker.repeat_axis)
            elif (
                isinstance(wrapper, VecTransposeImage) and stages.shape != entries(wrapper.observation_space)[key].shape
            ):
                features[key] = stages.transpose(2, 0, 1) if stages.ndim == 3 else stages
        _fit_to(features, wrapper.observation_space)
    return replace(plan, actions=np.zeros(n_actions, int) if plan.actions is None else plan.actions, features=features)


def count_stacked_frames(env: VecEnv) -> int:
    """How many frames each observation stacks."""
    *wrappers, inner = vec_layers(env)
    count = getattr(inner, "n_stack", 1)
    if isinstance(inner, DummyVecEnv | SubprocVecEnv) and inner.env_is_wrapped(gym.wrappers.FrameStackObservation)[0]:
        count = inner.get_attr("stack_size", 0)[0]
    return count * int(
        np.prod([wrapper.stacked_obs.n_stack for wrapper in wrappers if isinstance(wrapper, VecFrameStack)])
    )


def check_spaces_unchanged(env: VecEnv, names: Sequence[str] = ("action_space", "observation_space")) -> None:
    """Vector envs cache their spaces, so nothing else would notice an env that has changed its own."""
    inner = vec_layers(env)[-1]
    for name in names if isinstance(inner, DummyVecEnv | SubprocVecEnv) else ():
        for space in inner.get_attr(name):
            cached = getattr(inner, name)
            if space is not cached and _sizes(space) != _sizes(cached):
                raise ValueError(
                    f"The env changed its own {name} from {cached} to {space}. Give model.expand() the changed "
                    "gymnasium env, or declare the final spaces and stage it with ExpandingActions or "
                    "ExpandingObservations."
                )


def _sizes(space: spaces.Space) -> dict[str, int]:
    return {key: count_units(part) for key, part in entries(space).items()}


def read_time_limit(env: VecEnv) -> int | None:
    return env.get_attr("_max_episode_steps", 0)[0] if envs_have(env, "_max_episode_steps") else None


def vec_layers(env: VecEnv) -> list[VecEnv]:
    """From the outermost wrapper to the env that holds the gymnasium ones."""
    return [env, *vec_layers(env.venv)] if isinstance(env, VecEnvWrapper) else [env]


def _same_plan(first: StagePlan, second: StagePlan) -> bool:
    pairs: list[Any] = [(stages, second.features.get(key)) for key, stages in first.features.items()]
    return all(np.array_equal(*pair) for pair in [(first.actions, second.actions), *pairs])


def _fit_to(features: dict[str, np.ndarray], observation_space: spaces.Space) -> None:
    for key, stages in features.items():
        space = entries(observation_space).get(key)
        shape = None if space is None else unit_shape(space) if isinstance(space, spaces.Discrete) else shape_of(space)
        # One more leading axis is gymnasium's frame stack.
        if shape is None or stages.shape not in (shape, shape[1:]):
            raise ValueError(
                f"A wrapper reshapes {describe(key)} of a staged env. Put ExpandingObservations outside it."
            )
        features[key] = np.broadcast_to(stages, shape)
