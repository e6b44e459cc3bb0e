"""Wrappers for an evaluation env, which count an agent's actions or keep it to the old ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_incremental.growth.vec_envs import envs_have
from sb3_incremental.spaces import MASK_KEY, entries, flat_masks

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


class CountingActions(VecEnvWrapper):
    def __init__(self, venv: VecEnv) -> None:
        super().__init__(venv)
        self._taken: list[np.ndarray] = []

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self._taken.append(np.array(actions))
        super().step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()

    def take_counts(self) -> list[np.ndarray]:
        """For each component, how often each of its values was chosen since the last call."""
        taken = np.concatenate(self._taken)
        self._taken = []
        sizes = component_sizes(self.action_space)
        if not sizes:
            return []
        indices = taken.reshape(len(taken), -1) - self.action_space.start  # type: ignore[attr-defined]
        return [np.bincount(indices[:, component], minlength=size) for component, size in enumerate(sizes)]


class OldActionsOnly(VecEnvWrapper):
    """Masks the new actions, on top of any masks of the env, except in a state where no old action is legal."""

    def __init__(self, venv: VecEnv, new_actions: Sequence[NewAction]) -> None:
        super().__init__(venv)
        is_old = [np.ones(size, bool) for size in component_sizes(self.action_space)]
        for _, component, index in new_actions:
            is_old[component][index] = False
        self._is_old = np.concatenate(is_old)
        self._has_masks = envs_have(venv, MASKS)
        self._observations: VecEnvObs = {}

    def reset(self) -> VecEnvObs:
        self._observations = self.venv.reset()
        return self._observations

    def step_wait(self) -> VecEnvStepReturn:
        self._observations, rewards, dones, infos = self.venv.step_wait()
        return self._observations, rewards, dones, infos

    def has_attr(self, attr_name: str) -> bool:
        return attr_name == MASKS or super().has_attr(attr_name)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        if method_name != MASKS:
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        return [self._mask_of(index) for index in self._get_indices(indices)]

    def _mask_of(self, index: int) -> np.ndarray:
        legal = np.ones_like(self._is_old)
        if self._has_masks:
            legal = np.asarray(self.venv.env_method(MASKS, indices=index)[0], bool)
        old_and_legal = self._in_form_of(legal, self._is_old) & legal
        possible = old_and_legal
        if MASK_KEY in entries(self.observation_space):
            # In a stack of frames the newest mask comes last, and VecNormalize keeps only a 1 above 0.
            observed = entries(self._observations)[MASK_KEY][index].ravel()[-len(self._is_old) :] > 0
            possible = old_and_legal & self._in_form_of(legal, observed)
        return old_and_legal if self._allows_an_action(possible) else legal

    def _in_form_of(self, model: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """An env may mask each value of a MultiDiscrete's components, or each combination of them."""
        return mask if len(mask) == len(model) else flat_masks(self.action_space, mask)

    def _allows_an_action(self, mask: np.ndarray) -> bool:
        if len(mask) != len(self._is_old):
            return bool(mask.any())
        starts = np.cumsum(component_sizes(self.action_space))[:-1]
        return all(values.any() for values in np.split(mask, starts))
