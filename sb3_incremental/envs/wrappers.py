"""Wrappers that turn any env into a staged one."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

from sb3_incremental.envs.stages import Staged, StagePlan, Unlockable
from sb3_incremental.names import unknown
from sb3_incremental.spaces import (
    WHOLE,
    count_elements,
    describe,
    element_shape,
    entries,
    from_entries,
    has_channels,
    resting_value,
    shape_of,
)

CHANNEL_AXES = {"first": 0, "last": 2}

FeatureGroup = Sequence[int] | Sequence[str] | Mapping[str, Sequence[int]]


def stage_of_each(groups: Sequence[Sequence[int]], size: int, name: str, start: int = 0) -> np.ndarray:
    """The number of the group that lists each of ``size`` items, which count from ``start``."""
    listed = [item for group in groups for item in group]
    are_numbers = all(isinstance(item, Integral) for item in listed)
    if not are_numbers or sorted(listed) != list(range(start, start + size)):
        raise ValueError(f"groups must list each of {name}, {start} to {start + size - 1}, exactly once; got {listed}.")
    stages = np.zeros(size, np.int32)
    for stage, group in enumerate(groups):
        stages[[item - start for item in group]] = stage
    return stages


class _StagingWrapper(Staged, gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds its part to the plan of the env inside, and keeps that env at its own stage."""

    def __init__(self, env: gym.Env, groups: Sequence[Any]) -> None:
        are_lists = all(isinstance(group, Sized) and not isinstance(group, str) for group in groups)
        if not are_lists or len(groups) == 0 or len(groups[0]) == 0:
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

    :param groups: ``groups[k]`` lists the actions that stage k unlocks, as the env numbers them.
    """

    action_space: Unlockable  # type: ignore[override]

    def __init__(self, env: gym.Env, groups: Sequence[Sequence[int]]) -> None:
        if not isinstance(env.action_space, spaces.Discrete):
            raise ValueError(f"ExpandingActions needs a Discrete action space, not {env.action_space}.")
        super().__init__(env, groups)
        self.first_action = int(env.action_space.start)
        stages = stage_of_each(groups, int(env.action_space.n), "the actions", self.first_action)
        if self.plan.actions is not None:
            stages = np.maximum(stages, self.plan.actions)
        self.plan = replace(self.plan, actions=stages)
        self.action_space = Unlockable(stages, self.first_action)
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
    :param channels: Whether a Box with three axes has its channels ``"first"`` or ``"last"``. It is needed
        only if both axes have as many entries as ``groups`` lists.
    """

    def __init__(
        self, env: gym.Env, groups: Sequence[FeatureGroup], channels: Literal["first", "last"] | None = None
    ) -> None:
        if channels is not None and channels not in CHANNEL_AXES:
            raise unknown("channels", channels, CHANNEL_AXES)
        gym.utils.RecordConstructorArgs.__init__(self, groups=groups, channels=channels)
        super().__init__(env, groups)
        parts = entries(env.observation_space)
        by_key: list[Any] = [{WHOLE: group} if WHOLE in parts else group for group in groups]
        for group in by_key:
            for key in group:
                if key not in parts:
                    raise unknown("observation key", key, parts)
        self._stages = {key: _entry_stages(key, space, by_key, channels) for key, space in parts.items()}
        self._hidden = {key: _hidden_value(space, self._stages[key]) for key, space in parts.items()}
        features = {key: np.maximum(stages, self.plan.features.get(key, 0)) for key, stages in self._stages.items()}
        self.plan = replace(self.plan, features=features)
        widened = {key: _holding_zero(space, self._stages[key] > 0) for key, space in parts.items()}
        self.observation_space = widened[WHOLE] if WHOLE in widened else spaces.Dict(list(widened.items()))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        self.check_not_left_behind(action)
        return super().step(action)

    def observation(self, observation: Any) -> Any:
        shown = dict(entries(observation))
        for key, space in entries(self.observation_space).items():
            stages = self._stages[key]
            if not isinstance(space, spaces.Discrete):
                values = np.where(stages <= self.stage, shown[key], self._hidden[key])
                shown[key] = values.astype(space.dtype, copy=False)
            elif stages[shown[key] - space.start] > self.stage:
                shown[key] = int(self._hidden[key])
        return from_entries(shown)


def _entry_stages(key: str, space: spaces.Space, groups: list[Any], channels: str | None) -> np.ndarray:
    """The stage of each element of an entry."""
    name = f"the features of {describe(key)}"
    mentions = [(stage, group) for stage, group in enumerate(groups) if key in group]
    if any(not isinstance(group, Mapping) for _, group in mentions):
        if len(mentions) > 1:
            raise ValueError(f"groups must list each of {name} exactly once, but {key!r} is in {len(mentions)} groups.")
        return np.full(element_shape(space), mentions[0][0], np.int32)
    listed = [group.get(key, ()) if isinstance(group, Mapping) else () for group in groups]
    if not has_channels(space):
        start = int(space.start) if isinstance(space, spaces.Discrete) else 0
        return stage_of_each(listed, count_elements(space), name, start).reshape(element_shape(space))
    axis = CHANNEL_AXES[channels] if channels else _guess_channel_axis(key, space, sum(map(len, listed)))
    stages = stage_of_each(listed, shape_of(space)[axis], name)
    return np.broadcast_to(stages[:, None, None] if axis == 0 else stages, shape_of(space))


def _guess_channel_axis(key: str, space: Any, n_listed: int) -> int:
    first, _, last = space.shape
    if is_image_space(space) and n_listed == min(space.shape):
        return 0 if is_image_space_channels_first(space) else 2
    if first == last == n_listed:
        raise ValueError(
            f"Cannot tell which axis of {describe(key)}, of shape {space.shape}, holds the channels. "
            'Pass channels="first" or channels="last".'
        )
    if n_listed in (first, last):
        return 0 if n_listed == first else 2
    return 0 if first <= last else 2


def _hidden_value(space: spaces.Space, stages: np.ndarray) -> np.ndarray:
    """What stands in for a locked feature."""
    if isinstance(space, spaces.Discrete):
        return np.asarray(space.start + stages.argmin())
    return resting_value(space)


def _holding_zero(space: spaces.Space, locked: np.ndarray) -> spaces.Space:
    if not isinstance(space, spaces.Box):
        return space
    low = np.where(locked, np.minimum(space.low, 0), space.low).astype(space.dtype)
    high = np.where(locked, np.maximum(space.high, 0), space.high).astype(space.dtype)
    return spaces.Box(low, high, dtype=low.dtype.type)
