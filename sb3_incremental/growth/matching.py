"""Working out a growth from the interfaces of two envs, by maps, by names or by position."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_incremental.growth.change import Growth, GrowthError, IndexMap, ObservationMap, SpaceChange
from sb3_incremental.growth.index_maps import Shape, as_list, from_indices, from_map, is_index, map_lengths, unmoved
from sb3_incremental.growth.interface import Interface, Layout
from sb3_incremental.growth.naming import Announcements
from sb3_incremental.growth.placement import Placement
from sb3_incremental.spaces import (
    MASK_KEY,
    WHOLE,
    count_actions,
    count_elements,
    describe,
    element_shape,
    entries,
    shape_of,
)


def find_growth(
    old: Interface,
    new: Interface,
    *,
    action_map: IndexMap | None = None,
    observation_map: ObservationMap | None = None,
    copy_actions: Mapping[int, int] | Mapping[str, str] | None = None,
    renamed: Mapping[str, str] | None = None,
    retired: Iterable[str] | None = None,
) -> Growth:
    """Place each old action and feature by its map if there is one, else by its name, else where it was."""
    announced = Announcements(renamed, retired)
    action_change = _match_actions(old, new, action_map, announced)
    maps = _maps_by_key(old, observation_map)
    old_keys = _match_keys(old, new, maps, announced)
    old = _with_layouts_like(old, new, old_keys)
    if MASK_KEY in old_keys and maps.get(old_keys[MASK_KEY]) is None:
        maps = {**maps, old_keys[MASK_KEY]: _mask_map(Growth(old, new, action_change, {}, old_keys))}
    changes = {key: _match_entry(old, was, new, key, maps.get(was), announced) for key, was in old_keys.items()}
    announced.check()
    if not len(action_change.elements.kept):
        raise GrowthError("No old action is kept, so there is nothing to grow from. Train a new model.")
    if not any(len(change.elements.kept) for change in changes.values()):
        raise GrowthError("No old feature is kept, so there is nothing to grow from. Train a new model.")
    growth = Growth(old, new, action_change, changes, old_keys)
    return replace(growth, copies=_copies(growth, copy_actions)) if copy_actions else growth


def _match_actions(old: Interface, new: Interface, index: IndexMap | None, announced: Announcements) -> SpaceChange:
    before, after = old.action_space, new.action_space
    name = "the action space"
    if _kind(before) is not _kind(after):
        raise GrowthError(f"Cannot grow the action space from {before} to {after}. Keep its type.")
    if index is not None:
        announced.settle(old.action_names or ())
    elif old.action_names and new.action_names:
        index = announced.match("action", old.action_names, new.action_names)
    else:
        _check_names_are_not_needed("action_names", "action_map", old, new, before == after)
    if index is None:
        elements = unmoved(name, "action_map", before, after, element_shape(before), element_shape(after))
    else:
        elements = from_indices("action_map", name, index, count_elements(before), count_elements(after))
    return _with_all_values(name, SpaceChange(before, after, elements))


def _kind(space: spaces.Space) -> type:
    kinds = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)
    return next((kind for kind in kinds if isinstance(space, kind)), type(space))


def _check_names_are_not_needed(attribute: str, argument: str, old: Interface, new: Interface, same: bool) -> None:
    """An env with faulty names meant to be matched by them, so falling back on positions could miswire it."""
    if same and old.name_faults.get(attribute) == new.name_faults.get(attribute):
        return
    for which, interface in (("new", new), ("old", old)):
        if attribute in interface.name_faults:
            raise GrowthError(
                f"In the {which} env, {interface.name_faults[attribute]}. "
                f"List the right names on the outermost wrapper, or pass {argument}."
            )


def _maps_by_key(old: Interface, observation_map: ObservationMap | None) -> Mapping[str, IndexMap | None]:
    if observation_map is None:
        return {}
    keys = list(entries(old.observation_space))
    if isinstance(observation_map, Mapping) == (keys == [WHOLE]):
        wanted = "a list of indices" if keys == [WHOLE] else f"a dict with keys among {keys}"
        raise GrowthError(f"observation_map must be {wanted}.")
    if not isinstance(observation_map, Mapping):
        return {WHOLE: observation_map}
    if not observation_map.keys() <= set(keys):
        raise GrowthError(f"observation_map must be a dict with keys among the old ones, {keys}.")
    return observation_map


def _match_keys(
    old: Interface, new: Interface, maps: Mapping[str, IndexMap | None], announced: Announcements
) -> dict[str, str]:
    """The old key of each new one that has any."""
    before, after = list(entries(old.observation_space)), list(entries(new.observation_space))
    if (before == [WHOLE]) != (after == [WHOLE]):
        raise GrowthError(
            "The observation space cannot change to or from a Dict. Keep its type, and add features to it."
        )
    if before == [WHOLE]:
        return {WHOLE: WHOLE}
    mapped_away = [key for key, index in maps.items() if index is None and key not in after]
    announced.settle(mapped_away)
    before = [key for key in before if key not in mapped_away]
    places = announced.match("observation key", before, after)
    return {after[place]: key for key, place in zip(before, places, strict=True) if place is not None}


def _with_layouts_like(old: Interface, new: Interface, old_keys: Mapping[str, str]) -> Interface:
    """A model that has no record of its env's wrappers is taken to have had those of the new env."""
    layouts = {was: new.layouts.get(key, Layout()) for key, was in old_keys.items()}
    for was, layout in layouts.items():
        if len(shape_of(entries(old.observation_space)[was])) <= layout.stack_axis:
            layouts[was] = Layout()
        elif layout.transposed and not is_image_space(entries(old.observation_space)[was]):
            layouts[was] = layout._replace(transposed=False)
    return replace(old, frame_stack=old.frame_stack or new.frame_stack, layouts=layouts | old.layouts)


def _mask_map(growth: Growth) -> IndexMap | None:
    """The entries of an action mask go where their actions do. None if this entry is not one for each action."""
    old_size = growth.old.frames(growth.old_keys[MASK_KEY])[0].size
    new_size = growth.new.frames(MASK_KEY)[0].size
    placement = growth.action_change.encoded
    if (old_size, new_size) != (placement.old_size, placement.size):
        if (old_size, new_size) != (count_actions(growth.old.action_space), count_actions(growth.new.action_space)):
            return None
        placement = growth.actions
    return [place if place < placement.size else None for place in placement.index.tolist()]


def _match_entry(
    old: Interface, was: str, new: Interface, key: str, index: IndexMap | None, announced: Announcements
) -> SpaceChange:
    before = entries(old.observation_space)[was]
    after = entries(new.observation_space)[key]
    name = describe(key)
    _check_comparable(name, before, after)
    old_frames, new_frames, channels = _comparable_frames(old, was, new, key)
    old_shape, new_shape = old_frames.shape[1:], new_frames.shape[1:]
    if index is not None:
        announced.settle(old.feature_names.get(was, ()))
        index = as_list("observation_map", index)
        if len(old_frames) > 1 and len(index) not in map_lengths(old_shape):
            whole = from_map(name, index, None, shape_of(before), shape_of(after), None if channels is None else 0)
            return _with_all_values(name, SpaceChange(before, after, whole))
        frame = from_map(name, index, None, old_shape, new_shape, channels)
    elif was in old.feature_names and key in new.feature_names:
        index = announced.match("feature", old.feature_names[was], new.feature_names[key])
        frame = from_map(name, index, len(new.feature_names[key]), old_shape, new_shape, channels)
    else:
        _check_names_are_not_needed("feature_names", "observation_map", old, new, before == after)
        frame = unmoved(name, "observation_map", before, after, old_shape, new_shape)
    if index is None or len(index) != math.prod(old_shape):
        _check_only_channels_change(name, before, old_shape, new_shape)
    return _with_all_values(name, SpaceChange(before, after, _frame_by_frame(frame, old_frames, new_frames)))


def _comparable_frames(old: Interface, was: str, new: Interface, key: str) -> tuple[np.ndarray, np.ndarray, int | None]:
    """The frames of both entries in one layout, and the axis of their channels if they are images by SB3's rules."""
    old_frames, new_frames = old.frames(was), new.frames(key)
    if not is_image_space(entries(old.observation_space)[was]):
        return old_frames, new_frames, None
    old_is_transposed = old.layouts[was].transposed
    new_is_transposed = new.layouts.get(key, Layout()).transposed
    if not (old_is_transposed or new_is_transposed):
        return old_frames, new_frames, 0
    # SB3 leaves an image alone once it has more channels than rows, though its channels are still last.
    if old_is_transposed == new_is_transposed or old_frames.shape[1:3] == new_frames.shape[1:3]:
        return old_frames, new_frames, 2
    if old_is_transposed:
        return np.moveaxis(old_frames, -1, 1), new_frames, 0
    return old_frames, np.moveaxis(new_frames, -1, 1), 0


def _frame_by_frame(frame: Placement, old_frames: np.ndarray, new_frames: np.ndarray) -> Placement:
    """The placement of a whole stack, from that of one frame. A deeper stack gains older frames, which come first."""
    if len(new_frames) < len(old_frames):
        raise GrowthError(
            f"The new env stacks {len(new_frames)} frames against {len(old_frames)}. "
            "To retire the older frames, pass an observation_map for the whole stack with None in their places."
        )
    kept = old_frames.reshape(len(old_frames), -1)[:, frame.kept]
    places = new_frames.reshape(len(new_frames), -1)[-len(old_frames) :, frame.places]
    return Placement.of(old_frames.size, new_frames.size, kept.ravel(), places.ravel())


def _check_comparable(name: str, old: spaces.Space, new: spaces.Space) -> None:
    if _kind(old) is not _kind(new) or old.dtype != new.dtype:
        raise GrowthError(
            f"Cannot grow {name} from a {_kind(old).__name__} of dtype {old.dtype} "
            f"to a {_kind(new).__name__} of dtype {new.dtype}. Keep its type and dtype."
        )
    if len(shape_of(old)) != len(shape_of(new)):
        raise GrowthError(f"Cannot grow {name} from shape {shape_of(old)} to {shape_of(new)}. Keep its axes.")
    if is_image_space(old) != is_image_space(new):
        raise GrowthError(
            f"Cannot grow {name} from {old} to {new}, since SB3 divides only one of them by 255. Keep its bounds."
        )


def _check_only_channels_change(name: str, space: spaces.Space, old: Shape, new: Shape) -> None:
    """A picture of another size is more likely rescaled than extended, so its pixels cannot be matched."""
    # Under gymnasium's frame stack, a table looks like a picture with one channel.
    is_table = old[:1] == new[:1] == (1,) and not is_image_space(space)
    if len(old) != 3 or is_table or old[1:] == new[1:]:
        return
    may_have_channels_last = old[0] == old[1] or old[2] <= old[0]
    if not (may_have_channels_last and old[:2] == new[:2]):
        raise GrowthError(
            f"Cannot grow {name} from shape {old} to {new}. An image gains only channels, "
            "unless observation_map has an index for each element."
        )


def _with_all_values(name: str, change: SpaceChange) -> SpaceChange:
    old, new = change.old, change.new
    if isinstance(old, spaces.MultiDiscrete) and isinstance(new, spaces.MultiDiscrete):
        kept, places = change.elements.kept, change.elements.places
        starts_later = new.start[places] > old.start[kept]
        ends_sooner = (new.start + new.nvec)[places] < (old.start + old.nvec)[kept]
        if (starts_later | ends_sooner).any():
            raise GrowthError(
                f"A component of {name} is smaller in the new env: {new} against {old}. "
                "Keep all its values, or retire the whole component."
            )
    return change


def _copies(growth: Growth, copy_actions: Mapping[int, int] | Mapping[str, str]) -> dict[int, int]:
    if not isinstance(copy_actions, Mapping):
        raise GrowthError(f"copy_actions must be a dict from new actions to old ones, not {copy_actions!r}.")
    names = growth.new.action_names or ()
    if isinstance(growth.new.action_space, spaces.MultiDiscrete):
        names = ()  # They name components, and not actions.

    def index_of(action: int | str) -> int:
        if action in names:
            return names.index(action)
        if not is_index(action, growth.actions.size):
            known = f"one of {list(names)} or " if names else ""
            raise GrowthError(f"copy_actions has {action!r}, which is not {known}an index below {growth.actions.size}.")
        return int(action)

    copies = {index_of(action): index_of(source) for action, source in copy_actions.items()}
    if not (set(copies) <= set(growth.actions.added) and set(copies.values()) <= set(growth.actions.places)):
        raise GrowthError(f"copy_actions must map new actions to old ones, in the new numbering; got {copy_actions}.")
    return copies
