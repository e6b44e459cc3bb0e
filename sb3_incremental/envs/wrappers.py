"""Wrappers that turn any env into a staged one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_incremental.envs.stages import Staged, StagePlan, Unlockable
from sb3_incremental.names import unknown
from sb3_incremental.spaces import WHOLE, count_units, describe, entries, from_entries, has_channels, shape_of


def stage_of_each(groups: Sequence[Sequence[int]], size: int, name: str) -> np.ndarray:
    """The number of the group that lists each of ``size`` items. Each must be in exactly one."""
    listed = [item for group in groups for item in group]
    if not all(isinstance(item, Integral) for item in listed) or sorted(listed) != list(range(size)):
        raise ValueError(f"groups must list each of {name}, 0 to {size - 1}, exactly once; got {listed}.")
    stages = np.zeros(size, np.int32)
    for stage, group in enumerate(groups):
        stages[list(group)] = stage
    return stages


class _StagingWrapper(Staged, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds its part to the plan of the env inside, and keeps that env at its own stage."""

    def __init__(self, env: gym.Env, groups: Sequence[Any]) -> None:
        if not (
            len(groups)
            and all(hasattr(group, "__len__") and not isinstance(group, str) for group in groups)
            and len(groups[0])
        ):
            raise ValueError(
                f"groups must be a list with one list for each stage, and the first cannot be empty; got {groups!r}."
            )
        gym.utils.RecordConstructorArgs.__init__(self, groups=groups)
        gym.Wrapper.__init__(self, env)
        self._inner_plan = env.get_wrapper_attr("stage_plan")() if env.has_wrapper_attr("stage_plan") else StagePlan()
        self.plan = replace(self._inner_plan, n_stages=max(self._inner_plan.n_stages, len(groups)))

    def set_stage(self, stage: int) -> None:
        super().set_stage(stage)
        if self.env.has_wrapper_attr("set_stage"):
            self.env.get_wrapper_attr("set_stage")(min(stage, self._inner_plan.n_stages - 1))


class ExpandingActions(_StagingWrapper):
    """Locks actions until their stage. A locked action raises an error.

    :param groups: ``groups[k]`` lists the actions that stage k unlocks.
    """

    action_space: Unlockable  # type: ignore[override]

    def __init__(self, env: gym.Env, groups: Sequence[Sequence[int]]) -> None:
        if not isinstance(env.action_space, spaces.Discrete):
            raise ValueError(f"ExpandingActions needs a Discrete action space, not {env.action_space}.")
        super().__init__(env, groups)
        stages = stage_of_each(groups, int(env.action_space.n), "the actions")
        if self.plan.actions is not None:
            stages = np.maximum(stages, self.plan.actions)
        self.plan = replace(self.plan, actions=stages)
        self.action_space = Unlockable(stages)
        self._inner_masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None

    def set_stage(self, stage: int) -> None:
        super().set_stage(stage)
        self.action_space.stage = stage

    def action_masks(self) -> np.ndarray:
        unlocked = self.action_space.stages <= self.stage
        return unlocked if self._inner_masks is None else unlocked & np.asarray(self._inner_masks(), bool)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self.check_unlocked(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        if truncated and self._inner_masks is not None:
            # After a vector env's automatic reset, this is the only trace of the last state's mask.
            info = {**info, "action_mask": self.action_masks()}
        return observation, reward, terminated, truncated, info


class ExpandingObservations(_StagingWrapper, gym.ObservationWrapper):
    """Shows zeros for features until their stage.

    :param groups: ``groups[k]`` lists what stage k unlocks: elements of the flattened observation,
        channels of an image, or values of a Discrete (a locked one is shown as the lowest of stage 0).
        For a Dict it lists keys, or maps keys to such lists.
    """

    def __init__(
        self, env: gym.Env, groups: Sequence[Sequence[int] | Sequence[str] | Mapping[str, Sequence[int]]]
    ) -> None:
        super().__init__(env, groups)
        parts = entries(env.observation_space)
        by_key: list[Any] = [{WHOLE: group} if WHOLE in parts else group for group in groups]
        for key in {key for group in by_key for key in group} - parts.keys():
            raise unknown("observation key", key, parts)
        self._stages = {key: _entry_stages(key, space, by_key) for key, space in parts.items()}
        inner = self.plan.features
        self.plan = replace(
            self.plan, features={key: np.maximum(stages, inner.get(key, 0)) for key, stages in self._stages.items()}
        )
        widened = {key: _holding_zero(space, self._stages[key] > 0) for key, space in parts.items()}
        self.observation_space = widened[WHOLE] if WHOLE in widened else spaces.Dict(list(widened.items()))

    def observation(self, observation: Any) -> Any:
        shown = dict(entries(observation))
        for key, space in entries(self.observation_space).items():
            stages, value = self._stages[key], shown[key]
            if isinstance(space, spaces.Discrete):
                shown[key] = value if stages[value] <= self.stage else int(stages.argmin())
            else:
                shown[key] = np.where(stages <= self.stage, value, 0).astype(space.dtype, copy=False)
        return from_entries(shown)


def _entry_stages(key: str, space: spaces.Space, groups: list[Any]) -> np.ndarray:
    channels_last = isinstance(space, spaces.Box) and is_image_space(space) and not is_image_space_channels_first(space)
    size = shape_of(space)[-1] if channels_last else count_units(space)
    units = [
        group.get(key, ()) if isinstance(group, Mapping) else range(size if key in group else 0) for group in groups
    ]
    stages = stage_of_each(units, size, f"the features of {describe(key)}")
    if has_channels(space):
        return np.broadcast_to(stages if channels_last else stages[:, None, None], shape_of(space))
    return stages if isinstance(space, spaces.Discrete) else stages.reshape(shape_of(space))


def _holding_zero(space: spaces.Space, locked: np.ndarray) -> spaces.Space:
    if not isinstance(space, spaces.Box):
        return space
    low, high = (
        np.where(locked, np.minimum(space.low, 0), space.low),
        np.where(locked, np.maximum(space.high, 0), space.high),
    )
    return spaces.Box(low, high, dtype=low.dtype.type)
