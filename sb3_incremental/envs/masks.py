"""Moving an action mask to where ``predict`` can see it."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_incremental.spaces import MASK_KEY, count_elements

#: Where an observation that is no Dict goes, as in PettingZoo.
OBSERVATION_KEY = "observation"


class MaskFromInfo(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Adds ``info[key]`` to each observation, as its ``action_mask`` entry. Use it with ``MultiInputPolicy``.

    An observation that is not a Dict becomes the entry ``observation``.
    """

    def __init__(self, env: gym.Env, key: str = MASK_KEY) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, key=key)
        gym.Wrapper.__init__(self, env)
        self._key = key
        actions = env.action_space
        size = int(actions.nvec.sum()) if isinstance(actions, spaces.MultiDiscrete) else count_elements(actions)
        self._mask_space = spaces.Box(0, 1, (size,), np.int8)
        self.observation_space = spaces.Dict(self._with_mask(env.observation_space, self._mask_space))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._with_mask(observation, self._read_mask(info)), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        # No action follows a termination, so an env need not give a mask with it.
        is_lacking = terminated and self._key not in info
        mask = np.ones(self._mask_space.shape, np.int8) if is_lacking else self._read_mask(info)
        return self._with_mask(observation, mask), reward, terminated, truncated, info

    def _read_mask(self, info: dict[str, Any]) -> np.ndarray:
        if self._key not in info:
            raise ValueError(f"The env's info has no {self._key!r}, only {list(info)}. Give MaskFromInfo its key.")
        mask = np.asarray(info[self._key], bool).astype(np.int8)
        if mask.shape != self._mask_space.shape:
            raise ValueError(f"info[{self._key!r}] must have shape {self._mask_space.shape}, not {mask.shape}.")
        return mask

    def _with_mask(self, observation: Any, mask: Any) -> dict[str, Any]:
        is_dict = isinstance(self.env.observation_space, spaces.Dict)
        parts = dict(observation) if is_dict else {OBSERVATION_KEY: observation}
        return parts | {MASK_KEY: mask}
