"""One way to look at every observation space that SB3 takes, and at every action space that the agents take.

An observation space is a set of *entries*: the keys of a Dict, or the single entry ``WHOLE``.
An entry is a row of *elements*, which are what growth adds, moves and unlocks: the values of a
Discrete, the components of a MultiDiscrete, and the flattened numbers of anything else.

Inside the library, an action is its *index* from 0. A MultiDiscrete space counts as the product of
its components, with the last one varying fastest.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

WHOLE = ""
#: The entry in which PettingZoo and others give the mask of legal actions.
MASK_KEY = "action_mask"
#: The most actions that a MultiDiscrete space may make. A network has outputs for each of them.
MAX_COMBINATIONS = 4096

Observation = np.ndarray | dict[str, np.ndarray]


def entries(value: Any) -> Mapping[str, Any]:
    """The entries of a space or an observation."""
    if isinstance(value, dict):
        return value
    return value.spaces if isinstance(value, spaces.Dict) else {WHOLE: value}


def from_entries(parts: dict[str, Any]) -> Any:
    """The observation that has these entries."""
    return parts.get(WHOLE, parts)


def describe(key: str) -> str:
    """An entry's name in an error message."""
    return "the observation" if key == WHOLE else f"observation {key!r}"


def shape_of(space: spaces.Space) -> tuple[int, ...]:
    return space.shape or ()


def has_channels(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 3


def element_shape(space: spaces.Space) -> tuple[int, ...]:
    """How an entry's elements are laid out."""
    return (int(space.n),) if isinstance(space, spaces.Discrete) else shape_of(space)


def count_elements(space: spaces.Space) -> int:
    return math.prod(element_shape(space))


def resting_value(space: spaces.Space) -> np.ndarray:
    """What stands in where a value is unknown: zeros, or the nearest value that a discrete space has."""
    if isinstance(space, spaces.Discrete):
        return np.asarray(np.clip(0, space.start, space.start + space.n - 1))
    if isinstance(space, spaces.MultiDiscrete):
        return np.clip(0, space.start, space.start + space.nvec - 1)
    return np.zeros(shape_of(space), space.dtype)


def check_action_space(space: spaces.Space) -> None:
    """Refuse a space whose actions cannot each have an output of their own."""
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        raise ValueError(
            f"DQN agents need Discrete actions or MultiDiscrete ones, not {space}. "
            "Discretise them with a wrapper, or use SAC or PPO."
        )
    if isinstance(space, spaces.Discrete):
        return
    if space.nvec.ndim != 1:
        raise ValueError(f"A MultiDiscrete action space must have one axis, not {space.nvec.ndim}. Flatten it.")
    if count_actions(space) > MAX_COMBINATIONS:
        raise ValueError(
            f"{space} makes {count_actions(space)} combinations, and the limit is {MAX_COMBINATIONS}. "
            "Use fewer components or values, or use PPO."
        )


def count_actions(space: spaces.Space) -> int:
    if isinstance(space, spaces.MultiDiscrete):
        return math.prod(space.nvec.ravel().tolist())
    return count_elements(space)


def action_indices(space: spaces.Space, actions: np.ndarray) -> np.ndarray:
    """The index of each of the env's actions. MultiDiscrete ones lose their last axis."""
    if isinstance(space, spaces.Discrete):
        return actions - space.start if space.start else actions
    assert isinstance(space, spaces.MultiDiscrete)
    components = np.moveaxis(np.asarray(actions, np.int64) - space.start, -1, 0)
    return np.asarray(np.ravel_multi_index(tuple(components), space.nvec.tolist()))


def env_actions(space: spaces.Space, indices: np.ndarray) -> np.ndarray:
    """The env's action for each index. MultiDiscrete ones gain a last axis."""
    if isinstance(space, spaces.Discrete):
        return indices + space.start if space.start else indices
    assert isinstance(space, spaces.MultiDiscrete)
    components = np.unravel_index(indices, space.nvec.tolist())
    return np.stack(components, axis=-1) + space.start.astype(np.int64)


def flat_masks(space: spaces.Space, masks: np.ndarray) -> np.ndarray:
    """Masks with one entry for each action index along their last axis.

    For a MultiDiscrete space they may come as MaskablePPO takes them, with an entry for each value of
    each component. Where both readings have the same length, as for ``[2, 2]``, that is the one taken.
    """
    masks = np.asarray(masks, bool)
    width = masks.shape[-1] if masks.ndim else 0
    wanted = str(count_actions(space))
    if isinstance(space, spaces.MultiDiscrete):
        if width == space.nvec.sum():
            return _combined_masks(space, masks)
        wanted = f"{space.nvec.sum()} (one for each value of each component) or {wanted}"
    if width != count_actions(space):
        raise ValueError(f"An action mask for {space} must have {wanted} entries, not {width}.")
    return masks


def _combined_masks(space: spaces.MultiDiscrete, masks: np.ndarray) -> np.ndarray:
    batch_shape = masks.shape[:-1]
    combined = np.ones((*batch_shape, 1), bool)
    for component in np.split(masks, np.cumsum(space.nvec)[:-1], axis=-1):
        pairs = combined[..., :, None] & component[..., None, :]
        combined = pairs.reshape(*batch_shape, pairs.shape[-2] * pairs.shape[-1])
    return combined
