"""The part of an env's spaces that a network sees."""

from typing import Any, TypedDict

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_incremental.spaces import (
    WHOLE,
    count_actions,
    count_elements,
    entries,
    env_actions,
    from_entries,
    has_channels,
    shape_of,
)


class _AlwaysListed(TypedDict):
    actions: list[int]
    features: dict[str, list[int]]


class Unlocked(_AlwaysListed, total=False):
    """Sorted indices of the unlocked actions, and of the unlocked part of each partly locked observation entry.

    The indices of an entry count along the axis that ``axes`` gives, where None means its flattened
    elements. An entry that is not in ``axes`` has its :func:`usual_axis`.
    """

    axes: dict[str, int | None]


def usual_axis(space: spaces.Space) -> int | None:
    return 0 if has_channels(space) else None


class View(nn.Module):
    """Cuts the env's observations down to their unlocked features, and counts discrete values from 0.

    ``observation_space`` and ``action_space`` are the network's. Its output ``i`` is the action with the
    index ``actions[i]``, which the env calls ``env_actions[i]``. ``rows`` is the reverse of ``actions``,
    with -1 for a locked action. ``elements`` lists the elements of each entry that the network sees.
    """

    env_actions: th.Tensor

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, unlocked: Unlocked | None = None
    ) -> None:
        super().__init__()
        n_actions = count_actions(action_space)
        self.actions = np.array(unlocked["actions"]) if unlocked else np.arange(n_actions)
        self.rows = np.full(n_actions, -1)
        self.rows[self.actions] = np.arange(len(self.actions))
        self.hides_actions = len(self.actions) < n_actions
        self.action_space: spaces.Discrete = spaces.Discrete(len(self.actions))
        self.register_buffer("env_actions", th.from_numpy(env_actions(action_space, self.actions)), persistent=False)

        features = unlocked["features"] if unlocked else {}
        axes = unlocked.get("axes", {}) if unlocked else {}
        windows = {
            key: _Window(space, features.get(key), axes.get(key, usual_axis(space)))
            for key, space in entries(observation_space).items()
            if features.get(key) != []
        }
        self.elements = {key: window.elements for key, window in windows.items()}
        # A ModuleDict would refuse keys with a dot in them.
        self._changed_keys = [key for key, window in windows.items() if window.changes]
        self._windows = nn.ModuleList(windows[key] for key in self._changed_keys)
        seen = [(key, window.space) for key, window in windows.items()]
        self.observation_space = windows[WHOLE].space if WHOLE in windows else spaces.Dict(seen)

    def forward(self, observations: Any) -> Any:
        parts = entries(observations)
        seen = {key: parts[key] for key in self.elements}
        for key, window in zip(self._changed_keys, self._windows, strict=True):
            seen[key] = window(seen[key])
        return from_entries(seen)


class _Window(nn.Module):
    """What a network sees of one entry: the ``shown`` indices along ``axis``, or all of it if they are None."""

    start: th.Tensor | None
    index: th.Tensor | None

    def __init__(self, space: spaces.Space, shown: list[int] | None, axis: int | None) -> None:
        super().__init__()
        self._is_discrete = isinstance(space, spaces.Discrete)
        self._axis = axis or 0
        self._shape = (count_elements(space),) if axis is None else shape_of(space)
        start = np.asarray(getattr(space, "start", 0), np.int64)
        self.register_buffer("start", th.from_numpy(start) if start.any() else None, persistent=False)

        self.elements = np.arange(count_elements(space))
        index = None
        if shown is not None:
            self.elements = self.elements.reshape(self._shape).take(shown, self._axis).ravel()
            index = th.tensor(shown)
            if self._is_discrete:
                # A table from each value to its place among the shown ones.
                index = th.searchsorted(index, th.arange(count_elements(space))).clamp(max=len(shown) - 1)
        self.register_buffer("index", index, persistent=False)
        self.changes = shown is not None or self.start is not None
        self.space = self._seen_space(space, shown) if self.changes else space

    def _seen_space(self, space: spaces.Space, shown: list[int] | None) -> spaces.Space:
        if isinstance(space, spaces.Box):
            assert shown is not None
            low = space.low.reshape(self._shape).take(shown, self._axis)
            high = space.high.reshape(self._shape).take(shown, self._axis)
            return spaces.Box(low, high, dtype=low.dtype.type)
        if isinstance(space, spaces.MultiDiscrete):
            return spaces.MultiDiscrete(space.nvec[self.elements])
        return spaces.Discrete(len(self.elements)) if self._is_discrete else spaces.MultiBinary(len(self.elements))

    def forward(self, values: th.Tensor) -> th.Tensor:
        if self.start is not None:
            values = values - self.start
        if self.index is None:
            return values
        if self._is_discrete:
            return self.index.index_select(0, values.long().flatten())
        return values.reshape(-1, *self._shape).index_select(1 + self._axis, self.index)
