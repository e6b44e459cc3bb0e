"""From observations to action values and actions."""

import threading
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import maybe_transpose

from sb3_incremental.agents.core import AgentCore
from sb3_incremental.exploration.base import best_actions, random_actions
from sb3_incremental.fast import Captured
from sb3_incremental.networks.noisy import noise
from sb3_incremental.spaces import Observation, describe, entries, from_entries, shape_of

# A recording has one set of tensors, so threads that share a model must take turns.
_PREDICTING = threading.Lock()


class ActingAgent(AgentCore):
    def _policy_changed(self) -> None:
        super()._policy_changed()
        self._values = Captured(partial(self._plain_values, self._online), [self._online], self.device, self._replays)
        self._target_values = Captured(
            partial(self._plain_values, self._target), [self._target], self.device, self._replays
        )
        self._values_to_act = Captured(self._noisy_values_and_features, [self._online], self.device, self._replays)
        # A recording of its own, which leaves the outputs of the one above as they are.
        self._look_at = Captured(self._noisy_values_and_features, [self._online], self.device, self._replays)

    def _features(self, observations: dict[str, np.ndarray]) -> np.ndarray:
        return self._look_at(from_entries(observations))[1].cpu().numpy()

    def _plain_values(self, network: Any, observations: Any) -> tuple[th.Tensor]:
        return (self._evaluate(network, observations),)

    @th.no_grad()
    def _evaluate(self, network: Any, observations: Any) -> th.Tensor:
        if network.training:
            network.eval()
        return self._expected(self._outputs(network, observations))

    def _noisy_values_and_features(self, observations: Any) -> tuple[th.Tensor, th.Tensor]:
        features: list[th.Tensor] = []
        extractor = self._online.features_extractor
        with (
            noise(self._online),
            extractor.register_forward_hook(lambda module, inputs, output: features.append(output)),
        ):
            return self._evaluate(self._online, observations), features[0]

    def q_values(self, observation: Observation) -> np.ndarray:
        """Expected action values with noise off, of shape ``(batch, unlocked actions)``.

        Columns are in the env's order.
        """
        return self._read_values(self._as_batch(observation)[0])

    def _read_values(self, batch: Any) -> np.ndarray:
        with _PREDICTING:
            return self._values(batch)[0].cpu().numpy().copy()

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy action. Unless ``deterministic``, each observation has its own small chance of a random one.

        :param action_masks: True for each legal action of the env, for one observation or for each.
        """
        follows_training = self.exploration.predicts_with_training_epsilon
        epsilon = 0.0 if deterministic else self.exploration_rate if follows_training else self.exploration_final_eps
        return self.epsilon_greedy(observation, epsilon, self._predict_rng, action_masks), state

    def epsilon_greedy(
        self, observation: Observation, epsilon: float, rng: np.random.Generator, action_masks: np.ndarray | None = None
    ) -> np.ndarray:
        """As :meth:`predict`, with a given chance of a random action."""
        batch, is_batch = self._as_batch(observation)
        values = self._read_values(batch)
        masks = None if action_masks is None else self._unlocked_part(action_masks)
        rows = best_actions(values, masks)
        if epsilon > 0:
            rows = np.where(
                rng.random(len(rows)) < epsilon, random_actions(rng, len(rows), values.shape[1], masks), rows
            )
        actions = self._view.actions[rows]
        return actions if is_batch else actions.squeeze(axis=0)

    def _unlocked_part(self, action_masks: Any) -> np.ndarray:
        """The columns of the env's masks that the network has outputs for."""
        masks = np.atleast_2d(np.asarray(action_masks, bool))
        if masks.shape[1] != self.action_space.n:
            raise ValueError(
                f"An action mask needs {self.action_space.n} entries, one for each action; got {masks.shape[1]}."
            )
        masks = masks.take(self._view.actions, axis=1)
        if np.count_nonzero(masks) < masks.size and not masks.any(axis=1).all():
            raise ValueError("An action mask forbids every unlocked action. Leave one legal, or end the episode.")
        return masks

    def _as_batch(self, observation: Any) -> tuple[Any, bool]:
        """The observation with a leading batch axis, and whether it already had one."""
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError("predict() got the (observation, info) tuple of env.reset(). Pass only the observation.")
        given, parts, is_batch = entries(observation), {}, False
        for key, space in entries(self.observation_space).items():
            if key not in given:
                raise ValueError(f"The input lacks {describe(key)} of {self.observation_space}.")
            part, shape = np.asarray(given[key]), shape_of(space)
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
