"""The part of an env's spaces that a network sees."""

from typing import Any, TypedDict

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_incremental.spaces import WHOLE, count_units, entries, from_entries, narrowed, unit_shape


class Unlocked(TypedDict):
    """Sorted indices of the unlocked actions, and of the unlocked units of each observation entry."""

    actions: list[int]
    features: dict[str, list[int]]


class View(nn.Module):
    """Cuts the env's observations down to their unlocked features.

    ``observation_space`` and ``action_space`` are the network's. Its output ``i`` is the env's
    action ``actions[i]``, and ``rows`` is the reverse, with -1 for a locked action.
    """

    env_actions: th.Tensor

    def __init__(self, observation_space: spaces.Space, action_space: Any, unlocked: Unlocked | None = None) -> None:
        super().__init__()
        self._env_spaces = entries(observation_space)
        self.actions = np.array(unlocked["actions"]) if unlocked else np.arange(action_space.n)
        self.rows = np.full(action_space.n, -1)
        self.rows[self.actions] = np.arange(len(self.actions))
        self.hides_actions = len(self.actions) < action_space.n
        self.action_space = spaces.Discrete(len(self.actions)) if self.hides_actions else action_space
        self.register_buffer("env_actions", th.from_numpy(self.actions), persistent=False)

        self.features = {key: np.arange(count_units(space)) for key, space in self._env_spaces.items()}
        self._index_names: dict[str, str] = {}
        seen = dict(self._env_spaces)
        for number, (key, units) in enumerate(unlocked["features"].items() if unlocked else ()):
            if not units:
                del seen[key], self.features[key]
            elif len(units) < len(self.features[key]):
                space, index = seen[key], np.array(units)
                seen[key], self.features[key] = narrowed(space, index), index
                if isinstance(space, spaces.Discrete):
                    index = np.searchsorted(index, np.arange(space.n)).clip(max=len(index) - 1)
                self._index_names[key] = f"index_{number}"
                self.register_buffer(f"index_{number}", th.from_numpy(index), persistent=False)
        self.observation_space = seen[WHOLE] if WHOLE in seen else spaces.Dict(list(seen.items()))

    def forward(self, observations: Any) -> Any:
        parts = entries(observations)
        return from_entries({key: self._narrow(key, parts[key]) for key in self.features})

    def _narrow(self, key: str, values: th.Tensor) -> th.Tensor:
        if key not in self._index_names:
            return values
        space, index = self._env_spaces[key], getattr(self, self._index_names[key])
        if isinstance(space, spaces.Discrete):
            return index.index_select(0, values.long().flatten())
        return values.reshape(-1, *unit_shape(space)).index_select(1, index)
