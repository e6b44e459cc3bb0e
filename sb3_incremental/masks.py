"""Which of a network's actions are legal, by an env's ``action_masks()`` or by its observations."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_incremental.spaces import MASK_KEY, count_actions, entries, flat_masks, shape_of


class Masks:
    """Turns the env's masks into masks with a column for each output of the network.

    :param actions: The flat index of the action behind each output.
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, actions: np.ndarray) -> None:
        self._action_space = action_space
        self._actions = actions
        #: For each output, the places in the observation's mask that must all be set. None if there is no such mask.
        self.places: np.ndarray | None = None
        if MASK_KEY in entries(observation_space):
            self.places = _mask_places(entries(observation_space)[MASK_KEY], action_space)[actions]

    def observed(self, observations: Any) -> Any:
        """The masks in a batch of observations, as arrays or as tensors. None if they hold none."""
        if self.places is None:
            return None
        entry = observations[MASK_KEY]
        # VecNormalize takes a 1 to above 0, and a 0 to 0 or below.
        is_set = entry.reshape(entry.shape[0], -1) > 0
        return is_set[:, self.places].all(-1)

    def given(self, action_masks: Any) -> np.ndarray:
        """The same for what ``action_masks()`` returns, for one env or for several."""
        return flat_masks(self._action_space, np.atleast_2d(action_masks)).take(self._actions, axis=1)

    def legal(self, observations: Any, action_masks: Any = None) -> np.ndarray | None:
        """What both kinds of mask allow, or None if that is everything."""
        masks = both(self.observed(observations), None if action_masks is None else self.given(action_masks))
        if masks is None or np.count_nonzero(masks) == masks.size:
            return None
        if not masks.any(axis=1).all():
            raise ValueError("An action mask forbids every unlocked action. Leave one legal, or end the episode.")
        return masks


def both(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    """The actions that two masks allow, where None allows all."""
    if first is None:
        return second
    return first if second is None else first & second


def _mask_places(entry: spaces.Space, action_space: spaces.Space) -> np.ndarray:
    """Shape (actions, components). A MultiDiscrete's mask lists the values of one component after another."""
    if isinstance(action_space, spaces.MultiDiscrete):
        sizes = action_space.nvec.ravel()
    else:
        sizes = np.array([count_actions(action_space)])
    length = math.prod(shape_of(entry))
    if isinstance(entry, spaces.Discrete) or length % sizes.sum():
        raise ValueError(
            f"The observation {MASK_KEY!r} is {entry}, but a mask for {action_space} has {sizes.sum()} entries. "
            "Give it that size, or another name if it is no mask."
        )
    values = np.stack(np.unravel_index(np.arange(sizes.prod()), sizes.tolist()), axis=1)
    # In a stack of frames, the newest mask comes last.
    first_place = length - sizes.sum()
    return first_place + np.cumsum(sizes) - sizes + values
