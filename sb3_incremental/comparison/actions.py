"""Wrappers for an evaluation env, which count an agent's actions or keep it to the old ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_incremental.growth.vec_envs import envs_have
from sb3_incremental.spaces import flat_masks

MASKS = "action_masks"
#: Its label, the component of the action that it is a value of, and its index among those values.
NewAction = tuple[str, int, int]


def component_sizes(space: spaces.Space) -> list[int]:
    """How many values each component of an action has. Those of a Box are not counted."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.tolist()
    return []


class _Transparent(VecEnvWrapper):
    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()


class CountingActions(_Transparent):
    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self._taken: list[np.ndarray] = []

    def step_async(self, actions: np.ndarray) -> None:
        self._taken.append(np.array(actions))
        super().step_async(actions)

    def take_counts(self) -> list[np.ndarray]:
        """For each component, how often each of its values was chosen since the last call."""
        taken = np.concatenate(self._taken)
        self._taken = []
        sizes = component_sizes(self.action_space)
        if not sizes:
            return []
        indices = taken.reshape(len(taken), -1) - self.action_space.start  # type: ignore[attr-defined]
        return [np.bincount(indices[:, component], minlength=size) for component, size in enumerate(sizes)]


class OldActionsOnly(_Transparent):
    """Masks the new actions, on top of any masks of the env. Where no old action is legal, the env's mask stays."""

    def __init__(self, venv: VecEnv, new_actions: Sequence[NewAction]) -> None:
        super().__init__(venv)
        is_old = [np.ones(size, bool) for size in component_sizes(self.action_space)]
        for _, component, index in new_actions:
            is_old[component][index] = False
        self._is_old = np.concatenate(is_old)
        self._has_masks = envs_have(venv, MASKS)

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == MASKS or super().has_attr(attr_name)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != MASKS:
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        if not self._has_masks:
            return [self._is_old for _ in self._get_indices(indices)]
        return [self._narrowed(np.asarray(mask, bool)) for mask in super().env_method(MASKS, indices=indices)]

    def _narrowed(self, legal: np.ndarray) -> np.ndarray:
        if len(legal) == len(self._is_old):
            narrowed = legal & self._is_old
            sections = np.split(narrowed, np.cumsum(component_sizes(self.action_space))[:-1])
        else:
            # The env masks whole combinations of a MultiDiscrete's values.
            narrowed = legal & flat_masks(self.action_space, self._is_old)
            sections = [narrowed]
        return narrowed if all(section.any() for section in sections) else legal
