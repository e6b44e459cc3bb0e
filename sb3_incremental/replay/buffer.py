"""The replay buffer of every agent."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental.bounds import check_counts
from sb3_incremental.replay.arrays import ObservationArray, at_slots, empty_pair, flat_actions, oldest_row, store_of
from sb3_incremental.replay.batch import Batch
from sb3_incremental.replay.interface import Replay, old_places
from sb3_incremental.replay.memory import check_memory
from sb3_incremental.replay.priorities import Priorities, importance_weights
from sb3_incremental.spaces import Observation, action_indices, entries, from_entries


class Draw(NamedTuple):
    """Random slots, and their importance weights if the draw was by priority."""

    slots: np.ndarray
    weights: np.ndarray | None


class IncrementalReplayBuffer(ReplayBuffer, Replay):
    """SB3's ring of transitions, for any observation space, with n-step returns and priorities.

    It has SB3's arrays, and draws from NumPy's global generator as SB3 does, so the same seed gives the same batches.
    A *slot* is a transition's place: ``row * n_envs + env``.

    :param optimize_memory_usage: Has no effect: images are always stored once, and at no loss.
    :param n_steps: How many rewards a return sums before it bootstraps.
    :param priority_exponent: The α of prioritised replay, or None to sample uniformly.
    :param frame_stack: How many frames an image stacks. It only sizes the memory to set aside.
    """

    shares_frames = True

    observations: Any
    next_observations: Any

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device | str = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float = 0.99,
        priority_exponent: float | None = None,
        frame_stack: int = 1,
    ) -> None:
        check_counts(n_steps=n_steps, frame_stack=frame_stack)
        check_memory(buffer_size, observation_space, frame_stack)
        rows = max(buffer_size // n_envs, 1)
        BaseBuffer.__init__(self, rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps = n_steps
        self.gamma = gamma
        self.frame_stack = frame_stack

        parts = entries(observation_space)
        arrays = {key: empty_pair(space, rows, n_envs, frame_stack) for key, space in parts.items()}
        self.observations = from_entries({key: first for key, (first, _) in arrays.items()})
        self.next_observations = from_entries({key: second for key, (_, second) in arrays.items()})
        self.actions = np.zeros((rows, n_envs, self.action_dim), self._maybe_cast_dtype(action_space.dtype))
        self.rewards = np.zeros((rows, n_envs), np.float32)
        self.dones = np.zeros((rows, n_envs), np.float32)
        self.timeouts = np.zeros((rows, n_envs), np.float32)
        #: The legal actions after each transition, once an env has restricted them. All False means unknown.
        self.next_masks: np.ndarray | None = None
        self.priorities = None if priority_exponent is None else Priorities(rows * n_envs, priority_exponent)
        self.old_rows = 0
        self.padded = {}

        # SB3's sample() has no arguments or results for these, and a subclass may stand between it and the agent.
        self.beta = 1.0
        self.old_share: float | None = None
        self.last_draw: Draw | None = None

    @property
    def buffer(self) -> ReplayBuffer:
        return self

    @property
    def is_prioritized(self) -> bool:
        return self.priorities is not None

    @property
    def can_sample_ahead(self) -> bool:
        return self.priorities is None

    @property
    def has_masks(self) -> bool:
        return self.next_masks is not None

    def add(
        self,
        obs: Observation,
        next_obs: Observation,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: Sequence[dict[str, Any]],
    ) -> None:
        """Store one transition of each env. With a single env, the leading axis may be left out."""
        row = self.pos
        actions = np.asarray(action).reshape(self.actions.shape[1:])
        if isinstance(self.observations, dict):
            self._add_entries(row, obs, next_obs)
        else:
            shape = self.observations.shape[1:]
            _write(self.observations, self.next_observations, row, _fitted(obs, shape), _fitted(next_obs, shape))
        self.actions[row] = actions
        self.rewards[row] = reward
        self.dones[row] = done
        self.timeouts[row] = 0
        if self.handle_timeout_termination:
            for env in self.dones[row].nonzero()[0].tolist():
                self.timeouts[row, env] = infos[env].get("TimeLimit.truncated", False)
        if self.next_masks is not None:
            self.next_masks[row] = True
        if self.priorities is not None:
            self.priorities.add(range(row * self.n_envs, (row + 1) * self.n_envs))
        if self.old_rows and self.full:
            self.old_rows -= 1
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def _add_entries(self, row: int, obs: Any, next_obs: Any) -> None:
        # All entries are checked before any is written, since the row may hold a transition.
        checked = []
        for key, first in self.observations.items():
            shape = first.shape[1:]
            second = self.next_observations[key]
            checked.append((first, second, _fitted(obs[key], shape), _fitted(next_obs[key], shape)))
        for first, second, values, next_values in checked:
            _write(first, second, row, values, next_values)

    def add_next_masks(self, masks: np.ndarray, earlier: np.ndarray) -> None:
        if self.next_masks is None:
            self.next_masks = np.zeros((self.buffer_size, *masks.shape), bool)
            self.next_masks[: self.size()] = earlier
        self.next_masks[self.pos - 1] = masks

    def reset(self) -> None:
        super().reset()
        self.old_rows = 0
        self.padded = {}
        if self.priorities is not None:
            self.priorities = Priorities(self.rewards.size, self.priorities.exponent)

    def batch(
        self,
        batch_size: int,
        *,
        gamma: float,
        beta: float = 1.0,
        normalizer: VecNormalize | None = None,
        old_share: float | None = None,
        one_step: bool = False,
    ) -> tuple[Batch, np.ndarray]:
        self.gamma = gamma
        slots, weights = self.draw(batch_size, beta, old_share)
        return self.gather(slots, weights, normalizer, one_step), slots

    def update_priorities(self, slots: np.ndarray | None, errors: np.ndarray) -> None:
        if self.priorities is not None and slots is not None:
            self.priorities.update(slots, errors)

    def draw(self, batch_size: int, beta: float = 1.0, old_share: float | None = None) -> Draw:
        if self.pos == 0 and not self.full:
            raise ValueError("The replay buffer is empty. Call learn() or load_replay_buffer() first.")
        if self.priorities is not None:
            self.priorities.cover(self.size() * self.n_envs)
        if old_share is not None and 0 < self.old_rows < self.size():
            return self._draw_by_age(old_places(batch_size, old_share), beta)
        if self.priorities is not None:
            return Draw(*self.priorities.sample(batch_size, beta))
        return Draw(self._slots_in(np.random.randint(0, self.size(), size=batch_size)), None)

    def _draw_by_age(self, is_old: np.ndarray, beta: float) -> Draw:
        if self.priorities is None:
            return Draw(self._slots_in(self._draw_rows(is_old)), None)
        oldest = oldest_row(self) * self.n_envs
        first_new = (oldest + self.n_old) % self.rewards.size
        end = self.pos * self.n_envs
        slots = np.zeros(len(is_old), np.int64)
        # The weights undo the priorities within each part, and leave the shares of the parts as they were asked for.
        priorities = np.zeros(len(is_old))
        for places, start, stop in ((is_old, oldest, first_new), (~is_old, first_new, end)):
            count = int(np.count_nonzero(places))
            slots[places], priorities[places] = self.priorities.sample_between(count, start, stop)
        return Draw(slots, importance_weights(priorities, beta))

    def _slots_in(self, rows: np.ndarray) -> np.ndarray:
        """The slot of a random env in each row."""
        if self.n_envs == 1:
            return rows
        return rows * self.n_envs + np.random.randint(0, self.n_envs, size=len(rows))

    def gather(
        self,
        slots: np.ndarray,
        weights: np.ndarray | None = None,
        env: VecNormalize | None = None,
        one_step: bool = False,
    ) -> Batch:
        """The n-step transitions that start in these slots."""
        last, rewards, discounts = self._returns(slots, env, one_step)
        discounts = self._continues(last) * discounts
        observations, next_observations = self._observations(slots, last, env)
        actions = self.actions_at(slots)
        batch = Batch(observations, actions, rewards, discounts, next_observations, weights)
        return batch if self.next_masks is None else self.with_masks(batch, last)

    def with_masks(self, batch: Batch, last_slots: np.ndarray) -> Batch:
        """A batch with its legal next actions. Where none is known, there is no target, and the weight is 0."""
        assert self.next_masks is not None
        masks = at_slots(self.next_masks, last_slots)
        weights = (masks.any(axis=1) | (batch.discounts == 0)).astype(np.float32)
        if batch.weights is not None:
            weights *= batch.weights
        return batch._replace(weights=weights, next_masks=masks)

    def last_slots(self, slots: np.ndarray) -> np.ndarray:
        """Where the returns that start in these slots end."""
        return self._returns(slots, None)[0]

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """A batch in SB3's format."""
        self.last_draw = self.draw(batch_size, self.beta, self.old_share)
        return self._get_samples(self.last_draw.slots // self.n_envs, env=env)

    def _get_samples(self, batch_inds: np.ndarray, env: VecNormalize | None = None) -> Any:
        """The transitions in some rows. Their envs are random, as in SB3, unless ``sample`` has drawn those too."""
        if self.last_draw is None or not np.array_equal(self.last_draw.slots // self.n_envs, batch_inds):
            self.last_draw = Draw(self._slots_in(np.asarray(batch_inds) % self.buffer_size), None)
        slots = self.last_draw.slots
        last, returns, discounts = self._returns(slots, env)
        observations, next_observations = self._observations(slots, last, env)
        samples = DictReplayBufferSamples if isinstance(self.observations, dict) else ReplayBufferSamples
        return samples(
            observations=self._as_tensors(observations),
            actions=self.to_torch(at_slots(self.actions, slots)),
            next_observations=self._as_tensors(next_observations),
            dones=self.to_torch(1 - self._continues(last)[:, None].astype(np.float32)),
            rewards=self.to_torch(returns[:, None]),
            discounts=self.to_torch(discounts[:, None]) if self.n_steps > 1 else None,
        )

    def _as_tensors(self, observations: Observation) -> Any:
        return from_entries({key: self.to_torch(part, copy=False) for key, part in entries(observations).items()})

    def _continues(self, slots: np.ndarray) -> np.ndarray:
        return self.dones.take(slots) <= self.timeouts.take(slots)

    def actions_at(self, slots: np.ndarray) -> np.ndarray:
        """The flat index of the action in each slot."""
        if self.action_space.shape:
            return flat_actions(self.action_space, at_slots(self.actions, slots))
        return action_indices(self.action_space, self.actions.take(slots).astype(np.int64, copy=False))

    def _observations(self, slots: np.ndarray, last: np.ndarray, env: VecNormalize | None) -> tuple[Any, Any]:
        """The observations in some slots, and the next observations in others."""
        first: Observation
        second: Observation
        if isinstance(self.observations, dict):
            first = {key: at_slots(array, slots) for key, array in self.observations.items()}
            second = {key: at_slots(array, last) for key, array in self.next_observations.items()}
        else:
            first = at_slots(self.observations, slots)
            second = at_slots(self.next_observations, last)
        if env is None:
            return first, second
        return env.normalize_obs(first), env.normalize_obs(second)

    def _returns(
        self, slots: np.ndarray, env: VecNormalize | None, one_step: bool = False
    ) -> tuple[np.ndarray, np.ndarray, Any]:
        """The last slot of each return, its discounted sum, and γ to the power of its length."""
        if self.n_steps == 1 or one_step:
            return slots, self._normalize_reward(self.rewards.take(slots), env), np.float32(self.gamma)
        offsets = np.arange(self.n_steps)
        path = (slots[:, None] + offsets * self.n_envs) % self.rewards.size
        # A return stops where its episode does, and at the newest row, beyond which lies the oldest.
        stops = (self.dones.take(path) != 0) | (path // self.n_envs == (self.pos - 1) % self.buffer_size)
        stops[:, -1] = True
        extra_steps = stops.argmax(axis=1)
        powers = (self.gamma ** np.arange(self.n_steps + 1)).astype(np.float32)
        rewards = self._normalize_reward(self.rewards.take(path), env) * (offsets <= extra_steps[:, None])
        last = (slots + extra_steps * self.n_envs) % self.rewards.size
        return last, rewards @ powers[:-1], powers[extra_steps + 1]

    def _on(self, buffer: Any) -> Replay:
        return buffer


def _write(
    first: ObservationArray, second: ObservationArray, row: int, values: np.ndarray, next_values: np.ndarray
) -> None:
    store = store_of(first, second)
    if store is None:
        first[row] = values
        second[row] = next_values
    else:
        store.add(row, values.astype(np.uint8, copy=False), next_values.astype(np.uint8, copy=False))


def _fitted(observations: Any, shape: tuple[int, ...]) -> np.ndarray:
    """One entry of the observations of all envs, in the shape of a row. No element changes its meaning."""
    values = np.asarray(observations)
    if values.shape == shape:
        return values
    if (*values.shape, 1) == shape:
        return values[..., None]
    if _long_axes(values.shape) == _long_axes(shape):
        return values.reshape(shape)
    if _long_axes(values.shape) == _long_axes(shape[1:]):
        return np.broadcast_to(values.reshape(shape[1:]), shape)
    if len(shape) == 4 and values.shape[-3:] == (*shape[2:], shape[1]):
        # SB3 has put the channels of the env's images first.
        return _fitted(np.moveaxis(values, -1, -3), shape)
    raise ValueError(
        f"Replay holds observations of shape {shape[1:]} from {shape[0]} env(s), but was given shape {values.shape}."
    )


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]
