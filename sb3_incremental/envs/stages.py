"""What a staged env tells the model, and how the model hears it through layers of VecEnv wrappers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage

from sb3_incremental.growth.interface import stack_axis
from sb3_incremental.growth.vec_envs import envs_have, holds_gymnasium_envs, read_attribute, vec_layers
from sb3_incremental.growth.view import Unlocked, usual_axis
from sb3_incremental.spaces import count_actions, describe, element_shape, entries, has_channels

SYNC_ADVICE = "Call model.sync_stage(env) before using the env outside training."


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
        assert self.actions is not None
        unlocked: Unlocked = {"actions": np.flatnonzero(self.actions <= stage).tolist(), "features": {}}
        for key, stages in self.features.items():
            shown = stages <= stage
            if shown.all():
                continue
            space = entries(observation_space)[key]
            axis = _channel_axis(shown) if has_channels(space) else None
            if axis is not None:
                shown = shown[:, 0, 0] if axis == 0 else shown[0, 0, :]
            unlocked["features"][key] = np.flatnonzero(shown).tolist()
            if axis != usual_axis(space):
                unlocked.setdefault("axes", {})[key] = axis
        if not unlocked["features"] and len(unlocked["actions"]) == len(self.actions):
            return None
        return unlocked


def _channel_axis(shown: np.ndarray) -> int | None:
    """The end axis along which whole planes are shown or hidden, if there is one."""
    if (shown == shown[:, :1, :1]).all():
        return 0
    return 2 if (shown == shown[:1, :1, :]).all() else None


class LaterStageActions(np.ndarray):
    """Actions from a model that has left stage 0.

    SB3's ``evaluate_policy`` passes nothing else from the model to the env. By this type, an env that was
    never given a stage can tell that it is hiding features which the model needs.
    """

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _LaterStageAction(item) if isinstance(item, np.int64) else item

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class _LaterStageAction(np.int64):
    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (int(self),)


def mark_stage(actions: np.ndarray, env_stage: int) -> np.ndarray:
    """What ``predict`` returns for these actions, if the model is at this stage of a staged env."""
    return np.asarray(actions).view(LaterStageActions) if env_stage else actions


class Staged:
    """The methods of a staged env. A subclass sets ``plan``, and shows zeros for locked features."""

    plan: StagePlan
    stage = 0
    #: The number that the env gives to its first action.
    first_action = 0
    _was_given_stage = False

    def stage_plan(self) -> StagePlan:
        return self.plan

    def set_stage(self, stage: int) -> None:
        if not isinstance(stage, Integral) or not 0 <= stage < self.plan.n_stages:
            raise ValueError(f"This env has stages 0 to {self.plan.n_stages - 1}, not {stage!r}.")
        self.stage = stage
        self._was_given_stage = True

    def check_unlocked(self, action: Any) -> None:
        if self.plan.actions is None:
            return
        needed = self.plan.actions[action - self.first_action]
        if needed > self.stage:
            raise ValueError(
                f"Action {action} is locked until stage {needed}, and this env is at stage {self.stage}. {SYNC_ADVICE}"
            )

    def check_not_left_behind(self, action: Any) -> None:
        """Refuse an action from a model that has moved on, if nobody has told this env."""
        if self._was_given_stage or self.plan.n_stages == 1:
            return
        if isinstance(action, LaterStageActions | _LaterStageAction):
            raise ValueError(f"This env is at stage 0, and hides features that the model has unlocked. {SYNC_ADVICE}")


class Unlockable(spaces.Discrete):
    """A staged env's action space. It holds all actions, and samples among the unlocked ones."""

    def __init__(self, stages: np.ndarray, start: int = 0) -> None:
        super().__init__(len(stages), start=start)
        self.stages = stages
        self.stage = 0

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        if mask is None and probability is None:
            mask = (self.stages <= self.stage).astype(np.int8)
        return super().sample(mask, probability)


def read_plan(env: VecEnv) -> StagePlan:
    """The plan of a vector env, for the observations that its outermost wrapper gives."""
    n_actions = count_actions(env.action_space)
    if not envs_have(env, "stage_plan"):
        return StagePlan(actions=np.zeros(n_actions, int))
    plan, *others = env.env_method("stage_plan")
    if not all(_same_plan(plan, other) for other in others):
        raise ValueError("The parallel envs have different stages. Give them all the same groups.")
    if plan.actions is None:
        plan = replace(plan, actions=np.zeros(n_actions, int))
    if len(plan.actions) != n_actions:
        raise ValueError("A wrapper changes the actions of a staged env. Put ExpandingActions outside it.")
    features = {key: _stages_outside(env, key, stages) for key, stages in plan.features.items()}
    return replace(plan, features=features)


def _stages_outside(env: VecEnv, key: str, stages: np.ndarray) -> np.ndarray:
    """The stages of an entry's features, stacked and transposed as the vector env's wrappers do with them."""
    for layer in reversed(vec_layers(env)):
        space = entries(layer.observation_space).get(key)
        shape = None if space is None else element_shape(space)
        if isinstance(layer, VecFrameStack):
            stages = np.concatenate([stages] * layer.stacked_obs.n_stack, stack_axis(layer, key))
        elif isinstance(layer, VecTransposeImage) and stages.ndim == 3 and stages.shape != shape:
            stages = stages.transpose(2, 0, 1)
        # One more leading axis is gymnasium's frame stack.
        if shape is None or stages.shape not in (shape, shape[1:]):
            raise ValueError(
                f"A wrapper reshapes {describe(key)} of a staged env. Put ExpandingObservations outside it."
            )
        stages = np.broadcast_to(stages, shape)
    return stages


def check_spaces_unchanged(
    env: VecEnv, names: Sequence[str] = ("action_space", "observation_space"), indices: Sequence[int] | None = None
) -> None:
    """Vector envs cache their spaces, so nothing else would notice an env that has changed its own.

    :param indices: The parallel envs to ask, if not all.
    """
    if not holds_gymnasium_envs(env):
        return
    inner = vec_layers(env)[-1]
    for name in names:
        cached = getattr(inner, name)
        for space in inner.get_attr(name, indices):
            if space != cached and _sizes(space) != _sizes(cached):
                raise ValueError(
                    f"The env changed its own {name} from {cached} to {space}. Give model.expand() the changed "
                    "gymnasium env, or declare the final spaces and stage it with ExpandingActions or "
                    "ExpandingObservations."
                )


def _sizes(space: spaces.Space) -> dict[str, int]:
    return {key: spaces.flatdim(part) for key, part in entries(space).items()}


def read_time_limit(env: VecEnv) -> int | None:
    limits = read_attribute(env, "_max_episode_steps")
    return int(limits[0]) if limits and isinstance(limits[0], Integral) and int(limits[0]) > 0 else None


def _same_plan(first: StagePlan, second: StagePlan) -> bool:
    if not np.array_equal(first.actions, second.actions) or first.features.keys() != second.features.keys():  # type: ignore[arg-type]
        return False
    return all(np.array_equal(stages, second.features[key]) for key, stages in first.features.items())
