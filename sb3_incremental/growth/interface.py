"""All that an env tells a model about its observations and actions."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage

from sb3_incremental.growth.vec_envs import envs_have, holds_gymnasium_envs, read_attribute, vec_layers
from sb3_incremental.spaces import WHOLE, count_elements, describe, element_shape, entries, shape_of

Names = tuple[str, ...]


class Layout(NamedTuple):
    """How wrappers arrange the env's own frames into one entry of the model's observations.

    :param stack_axis: The axis of a frame along which frames are joined, oldest first.
    :param transposed: Whether the channels then move from the last axis to the first.
    """

    stack_axis: int = 0
    transposed: bool = False


@dataclass(frozen=True)
class Interface:
    """An env's spaces, the names in them, and how its observations are stacked. None means unknown.

    :param action_names: One for each Discrete action, or for each component of any other kind.
    :param feature_names: By entry, one for each element of a frame, or for each of its columns or channels.
    :param name_faults: Why the env's ``action_names`` or ``feature_names`` were left out. Training does not
        need them, so this is an error only when growth does.
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    action_names: Names | None = None
    feature_names: dict[str, Names] = field(default_factory=dict)
    frame_stack: int | None = None
    layouts: dict[str, Layout] = field(default_factory=dict)
    name_faults: dict[str, str] = field(default_factory=dict)

    def frames(self, key: str) -> np.ndarray:
        """The flattened element of this entry at which each element of each frame lies, oldest frame first."""
        space = entries(self.observation_space)[key]
        layout = self.layouts.get(key, Layout())
        elements = np.arange(count_elements(space)).reshape(element_shape(space))
        if layout.transposed:
            elements = elements.transpose(1, 2, 0)
        count = self.frame_stack or 1
        if isinstance(space, spaces.Discrete) or elements.ndim == 0 or elements.shape[layout.stack_axis] % count:
            return elements[None]
        return np.stack(np.split(elements, count, layout.stack_axis))

    def check_same(self, env: Interface) -> None:
        """Refuse an env to which this interface's weights would mean something else. Unknown parts are let pass."""
        comparisons: list[tuple[str, object, object]] = [
            ("Observation spaces", self.observation_space, env.observation_space),
            ("Action spaces", self.action_space, env.action_space),
            ("Action names", self.action_names, env.action_names),
            ("Numbers of stacked frames", self.frame_stack, env.frame_stack),
        ]
        comparisons += [
            ("Feature names", names, env.feature_names.get(key)) for key, names in self.feature_names.items()
        ]
        for what, wanted, found in comparisons:
            if wanted is not None and found is not None and wanted != found:
                raise ValueError(
                    f"{what} do not match: the model has {wanted} and the env {found}. "
                    "If the env has changed, load the model without it and call model.expand(env)."
                )

    def to_json(self) -> dict[str, Any]:
        """All but the spaces, as JSON values."""
        return {
            "action_names": None if self.action_names is None else list(self.action_names),
            "feature_names": {key: list(names) for key, names in self.feature_names.items()},
            "frame_stack": self.frame_stack,
            "layouts": {key: list(layout) for key, layout in self.layouts.items()},
            "name_faults": dict(self.name_faults),
        }

    @classmethod
    def from_json(
        cls, saved: Mapping[str, Any], observation_space: spaces.Space, action_space: spaces.Space
    ) -> Interface:
        """The reverse of :meth:`to_json`. What ``saved`` lacks is unknown."""
        action_names = saved.get("action_names")
        return cls(
            observation_space,
            action_space,
            None if action_names is None else tuple(action_names),
            {key: tuple(names) for key, names in saved.get("feature_names", {}).items()},
            saved.get("frame_stack"),
            {key: Layout(*layout) for key, layout in saved.get("layouts", {}).items()},
            dict(saved.get("name_faults", {})),
        )


def read_interface(env: VecEnv) -> Interface:
    """The interface of a vector env, as its outermost wrapper shows it."""
    frame_stack, layouts = _read_stacking(env)
    interface = Interface(env.observation_space, env.action_space, frame_stack=frame_stack, layouts=layouts)
    faults = {}
    try:
        interface = replace(interface, action_names=_read_action_names(env))
    except _UnfitNames as fault:
        faults["action_names"] = str(fault)
    try:
        interface = replace(interface, feature_names=_read_feature_names(env, interface))
    except _UnfitNames as fault:
        faults["feature_names"] = str(fault)
    return replace(interface, name_faults=faults)


def _read_stacking(env: VecEnv) -> tuple[int, dict[str, Layout]]:
    *wrappers, inner = vec_layers(env)
    # A vector env that stacks frames by itself says so. Adapters may answer anything to getattr().
    count = inspect.getattr_static(inner, "n_stack", 1)
    if holds_gymnasium_envs(inner) and inner.env_is_wrapped(gym.wrappers.FrameStackObservation)[0]:
        count = inner.get_attr("stack_size", 0)[0]
    layouts = dict.fromkeys(entries(env.observation_space), Layout())
    for wrapper in reversed(wrappers):
        before = entries(wrapper.venv.observation_space)  # type: ignore[attr-defined]
        after = entries(wrapper.observation_space)
        if isinstance(wrapper, VecFrameStack):
            count *= wrapper.stacked_obs.n_stack
        for key in layouts.keys() & before.keys() & after.keys():
            if isinstance(wrapper, VecTransposeImage) and shape_of(before[key]) != shape_of(after[key]):
                layouts[key] = layouts[key]._replace(transposed=True)
            elif isinstance(wrapper, VecFrameStack):
                axis = stack_axis(wrapper, key)
                # Transposed axes 0, 1 and 2 are the env's own 2, 0 and 1.
                own_axis = (axis - 1) % 3 if layouts[key].transposed else axis
                layouts[key] = layouts[key]._replace(stack_axis=own_axis)
    return int(count), layouts


def stack_axis(wrapper: VecFrameStack, key: str) -> int:
    """The axis along which this wrapper joins the frames of an entry."""
    stacker = wrapper.stacked_obs if key == WHOLE else wrapper.stacked_obs.sub_stacked_observations[key]
    return stacker.repeat_axis % len(stacker.stacked_shape)


class _UnfitNames(Exception):
    pass


def _read_action_names(env: VecEnv) -> Names | None:
    count = count_elements(env.action_space)
    listed = _read_names(env, "action_names")
    if listed is not None:
        return _checked(listed, {count}, "action_names", str(env.action_space))
    if envs_have(env, "get_action_meanings"):
        meanings = tuple(map(str, env.env_method("get_action_meanings", indices=0)[0]))
        # Under a wrapper that picks some of the actions, these are not the ones that the model has.
        if len(set(meanings)) == len(meanings) == count:
            return meanings
    return None


def _read_feature_names(env: VecEnv, interface: Interface) -> dict[str, Names]:
    listed = _read_names(env, "feature_names")
    if listed is None:
        return {}
    shapes = {key: interface.frames(key).shape[1:] for key in entries(env.observation_space)}
    by_key = listed if isinstance(listed, Mapping) else _split_by_entry(listed, shapes)
    names = {}
    for key, part in by_key.items():
        if key not in shapes:
            raise _UnfitNames(f"feature_names has the key {key!r}, which the observation lacks")
        counts = {math.prod(shapes[key]), *(shapes[key][axis] for axis in nameable_axes(shapes[key]))}
        names[key] = _checked(part, counts, "feature_names", f"{describe(key)} of shape {shapes[key]}")
    return names


def nameable_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes that one name or index may stand for a whole slice of: a table's columns or rows, or channels."""
    axes = [axis for axis, size in enumerate(shape) if axis > 0 or size > 1 or len(shape) < 4]
    return [axes[-1], axes[0]] if len(axes) > 1 else []


def _split_by_entry(listed: list[Any], shapes: dict[str, tuple[int, ...]]) -> dict[str, list[Any]]:
    if WHOLE in shapes:
        return {WHOLE: listed}
    if set(map(str, listed)) == shapes.keys():
        return {}  # The keys are names already.
    sizes = [math.prod(shape) for shape in shapes.values()]
    if len(listed) != sum(sizes) or len(sizes) > 1:
        # Gymnasium may sort the keys, so the order of one long list would be a guess.
        raise _UnfitNames("feature_names of a Dict observation must be a dict with a list for each key")
    return dict.fromkeys(shapes, listed)


def _read_names(env: VecEnv, attribute: str) -> Any:
    """A list, a dict of lists, or None if the envs have nothing of the kind."""
    values = [_as_lists(value) for value in read_attribute(env, attribute)]
    if not values:
        return None
    if any(value != values[0] for value in values):
        raise _UnfitNames(f"the parallel envs have different {attribute}")
    if values[0] is None and holds_gymnasium_envs(env):
        raise _UnfitNames(f"{attribute} must be a list of strings")
    return values[0] or None


def _as_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_lists(part) for key, part in value.items()}
    if isinstance(value, str) or not hasattr(value, "__len__") or isinstance(value, set | frozenset):
        return None
    return list(value)


def _checked(names: Sequence[Any] | None, counts: set[int], attribute: str, owner: str) -> Names:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise _UnfitNames(f"{attribute} must be a list of strings")
    if len(names) not in counts:
        raise _UnfitNames(f"{attribute} lists {len(names)} names for {owner}")
    repeated = sorted({name for name in names if names.count(name) > 1}) if len(set(names)) < len(names) else []
    if repeated:
        raise _UnfitNames(f"{attribute} lists {repeated[0]!r} more than once")
    return tuple(map(str, names))
