"""Action values and greedy actions for observations that a user passes in."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import maybe_transpose

from sb3_incremental.exploration.base import best_actions, random_actions
from sb3_incremental.fast import Captured
from sb3_incremental.learning.learner import Learner
from sb3_incremental.spaces import Observation, action_indices, describe, entries, env_actions, from_entries, shape_of

# Methods from these packages take the action with the highest value.
GREEDY_PACKAGES = ("stable_baselines3.", "sb3_contrib.", "sb3_incremental.")


class Predictor:
    """Has recordings of its own, so a thread may predict while another trains."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._policy = policy = learner.policy
        self._values = Captured(self._compute_values, [learner.predicting], policy.device, learner.records)
        deciders = (policy.predict, policy._predict, policy.obs_to_tensor, learner.online._predict)
        #: Whether a user's policy class chooses its actions in its own way.
        self.policy_decides = not all(str(method.__module__).startswith(GREEDY_PACKAGES) for method in deciders)

    def _compute_values(self, observations: Any) -> tuple[th.Tensor]:
        return (self._learner.values(self._learner.predicting, observations),)

    def q_values(self, observation: Observation) -> np.ndarray:
        batch, _ = as_batch(observation, self._policy.observation_space)
        return self._values.arrays(batch)[0]

    def actions(
        self, observation: Observation, epsilon: float, rng: np.random.Generator, action_masks: Any = None
    ) -> np.ndarray:
        """The env's action for each observation, which is random with probability ``epsilon``."""
        batch, is_batch = as_batch(observation, self._policy.observation_space)
        masks = self._learner.masks.legal(batch, action_masks)
        (values,) = self._values.arrays(batch)
        rows = best_actions(values, masks)
        if self.policy_decides:
            rows = self.policys_choice(batch, rows, masks)
        if epsilon > 0:
            explores = rng.random(len(rows)) < epsilon
            rows = np.where(explores, random_actions(rng, len(rows), values.shape[1], masks), rows)
        actions = env_actions(self._policy.action_space, self._learner.view.actions[rows])
        return actions if is_batch else actions.squeeze(axis=0)

    def policys_choice(self, batch: Any, best_rows: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
        """The outputs behind ``policy.predict``'s actions. Where one is locked or illegal, the best stays."""
        actions, _ = self._policy.predict(batch, deterministic=True)
        rows = self._learner.view.rows[action_indices(self._policy.action_space, actions)]
        is_allowed = rows >= 0
        if masks is not None:
            # One mask may stand for the whole batch.
            is_allowed &= masks[np.arange(len(rows)) % len(masks), rows]
        return np.where(is_allowed, rows, best_rows)


def as_batch(observation: Any, observation_space: spaces.Space) -> tuple[Any, bool]:
    """The observation with a leading batch axis, and whether it already had one."""
    if type(observation) is np.ndarray and observation.shape == observation_space.shape:
        # The usual case, in which the general steps below would take a tenth of a prediction.
        return observation[None], False
    if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
        raise ValueError(
            "predict() got the (observation, info) tuple of env.reset(), which mixes Gym API with SB3 VecEnv API. "
            "Pass only the observation."
        )
    given = entries(observation)
    parts = {}
    is_batch = False
    for key, space in entries(observation_space).items():
        if key not in given:
            raise ValueError(f"The input lacks {describe(key)} of {observation_space}.")
        part = np.asarray(given[key])
        shape = shape_of(space)
        if shape not in (part.shape, part.shape[1:]) and part.ndim in (3, 4):
            part = maybe_transpose(part, space)
        if part.shape == shape:
            part = part[None]
        elif part.shape[1:] == shape or (isinstance(space, spaces.Discrete) and part.shape[1:] == (1,)):
            is_batch = True
        else:
            raise ValueError(
                f"Unexpected observation shape {part.shape}: {describe(key)} has shape {shape}. "
                "If the env has grown, call expand(env)."
            )
        parts[key] = part
    return from_entries(parts), is_batch
