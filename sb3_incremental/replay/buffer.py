"""The replay buffer of every agent."""

from typing import Any, NamedTuple

import numpy as np
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import BaseBuffer, ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental.replay.priorities import Priorities
from sb3_incremental.replay.stores import Store, bytes_per_transition, make_store
from sb3_incremental.spaces import Observation, entries, from_entries

# An action, a reward, two flags and a priority.
SCALAR_BYTES = 8 + 4 + 4 + 4 + 9


class Batch(NamedTuple):
    """Transitions to learn from, each with the target ``rewards + discounts * value(next_observations)``.

    :param discounts: γ to the power of the steps taken, or 0 after a termination.
    :param weights: Each transition's factor in the loss, or None if all are 1.
    :param next_masks: The legal actions in the next state, or None if all are.
    :param best_next: Stands in for ``next_observations`` once the target network has been through them.
    """

    observations: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_observations: Any
    weights: Any = None
    next_masks: Any = None
    best_next: Any = None

    def rows(self, index: slice) -> "Batch":
        return Batch(
            *[
                {key: part[index] for key, part in column.items()}
                if isinstance(column, dict)
                else None
                if column is None
                else column[index]
                for column in self
            ]
        )


def check_memory(buffer_size: int, observation_space: spaces.Space, frame_stack: int, already_held: float = 0) -> int:
    """Refuse a buffer that would not fit in memory once it is full. Returns how many such buffers would."""
    each = SCALAR_BYTES + sum(bytes_per_transition(space, frame_stack) for space in entries(observation_space).values())
    available = psutil.virtual_memory().available + already_held
    if buffer_size * each > available:
        fits = int(float(f"{0.9 * available / each:.2g}"))
        raise MemoryError(
            f"A replay buffer of {buffer_size:,} transitions needs {buffer_size * each / 1e9:.1f} GB, "
            f"but {available / 1e9:.1f} GB are available. Use buffer_size={fits} or less."
        )
    return int(available // (max(buffer_size, 1) * each))


class IncrementalReplayBuffer(ReplayBuffer):
    """SB3's ring of transitions, for any observation space, with n-step returns and priorities.

    A *slot* is a transition's place: ``row * n_envs + env``. Sampling draws from NumPy's global
    generator exactly as SB3 does, so the same seed gives the same batches.

    :param optimize_memory_usage: Has no effect: images are always stored once, and at no loss.
    :param priority_exponent: The α of prioritised replay, or None to sample uniformly.
    :param frame_stack: How many frames an image stacks. It only sizes the memory to set aside.
    """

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
        check_memory(buffer_size, observation_space, frame_stack)
        rows = max(buffer_size // n_envs, 1)
        BaseBuffer.__init__(self, rows, observation_space, action_space, device, n_envs)
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma, self.frame_stack = n_steps, gamma, frame_stack
        self.stores: dict[str, Store] = {
            key: make_store(space, rows, n_envs, frame_stack) for key, space in entries(observation_space).items()
        }
        self.actions = np.zeros((rows, n_envs, 1), np.int64)
        self.rewards, self.dones, self.timeouts = (np.zeros((rows, n_envs), np.float32) for _ in range(3))
        #: The legal actions after each transition, once an env has restricted them. All False means unknown.
        self.next_masks: np.ndarray | None = None
        self.priorities = None if priority_exponent is None else Priorities(rows * n_envs, priority_exponent)

    @property
    def observations(self) -> Any:  # type: ignore[override]
        return from_entries({key: store.observations for key, store in self.stores.items()})

    @property
    def next_observations(self) -> Any:  # type: ignore[override]
        return from_entries({key: store.next_observations for key, store in self.stores.items()})

    def add(
        self,
        obs: Observation,
        next_obs: Observation,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        row, parts, next_parts = self.pos, entries(obs), entries(next_obs)
        for key, store in self.stores.items():
            store.add(row, parts[key], next_parts[key])
        self.actions[row, :, 0] = np.asarray(action).ravel()
        self.rewards[row] = reward
        self.dones[row] = done
        if self.handle_timeout_termination and np.count_nonzero(done):
            self.timeouts[row] = [info.get("TimeLimit.truncated", False) for info in infos]
        else:
            self.timeouts[row] = 0
        if self.next_masks is not None:
            self.next_masks[row] = True
        if self.priorities is not None:
            self.priorities.add(range(row * self.n_envs, (row + 1) * self.n_envs))
        self.pos = (row + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def add_next_masks(self, masks: np.ndarray, earlier: np.ndarray) -> None:
        """Give the newest transitions their legal next actions. The first call gives ``earlier`` to all before them."""
        if self.next_masks is None:
            self.next_masks = np.zeros((self.buffer_size, *masks.shape), bool)
            self.next_masks[: self.size()] = earlier
        self.next_masks[self.pos - 1] = masks

    def reset(self) -> None:
        super().reset()
        shape = self.buffer_size, self.n_envs
        self.stores = {
            key: make_store(space, *shape, self.frame_stack) for key, space in entries(self.observation_space).items()
        }
        if self.priorities is not None:
            self.priorities = Priorities(self.rewards.size, self.priorities.exponent)

    def draw(self, batch_size: int, beta: float = 1.0) -> tuple[np.ndarray, np.ndarray | None]:
        """Random slots, and their importance weights if the draw is by priority."""
        if self.pos == 0 and not self.full:
            raise ValueError("The replay buffer is empty. Call learn() or load_replay_buffer() first.")
        if self.priorities is not None:
            return self.priorities.sample(batch_size, beta)
        rows = np.random.randint(0, self.size(), size=batch_size)
        return (
            rows if self.n_envs == 1 else rows * self.n_envs + np.random.randint(0, self.n_envs, size=batch_size)
        ), None

    def gather(self, slots: np.ndarray, weights: np.ndarray | None = None, env: VecNormalize | None = None) -> Batch:
        """The n-step transitions that start in these slots."""
        last, rewards, discounts = self._returns(slots, env)
        discounts = self._continues(last) * discounts
        observations, next_observations = self._observations(slots, last, env)
        masks = None
        if self.next_masks is not None:
            masks = self.next_masks.reshape(self.rewards.size, -1)[last]
            has_target = (masks.any(axis=1) | (discounts == 0)).astype(np.float32)
            weights = has_target if weights is None else weights * has_target
        return Batch(observations, self.actions.take(slots), rewards, discounts, next_observations, weights, masks)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """A batch in SB3's format."""
        slots, _ = self.draw(batch_size)
        last, returns, discounts = self._returns(slots, env)
        observations, next_observations = (
            from_entries({key: self.to_torch(part, copy=False) for key, part in entries(parts).items()})
            for parts in self._observations(slots, last, env)
        )
        actions, dones, rewards = (
            self.to_torch(column[:, None])
            for column in (self.actions.take(slots), (~self._continues(last)).astype(np.float32), returns)
        )
        samples = DictReplayBufferSamples if isinstance(observations, dict) else ReplayBufferSamples
        return samples(
            observations,
            actions,
            next_observations,
            dones,
            rewards,
            self.to_torch(discounts[:, None]) if self.n_steps > 1 else None,
        )

    def _continues(self, slots: np.ndarray) -> np.ndarray:
        return self.dones.take(slots) <= self.timeouts.take(slots)

    def _observations(self, slots: np.ndarray, last: np.ndarray, env: VecNormalize | None) -> tuple[Any, Any]:
        first, second = {}, {}
        for key, store in self.stores.items():
            first[key], second[key] = store.take(slots, last)
        return self._normalize_obs(from_entries(first), env), self._normalize_obs(from_entries(second), env)

    def _returns(self, slots: np.ndarray, env: VecNormalize | None) -> tuple[np.ndarray, np.ndarray, Any]:
        """The last slot of each return, its discounted sum, and γ to the power of its length."""
        if self.n_steps == 1:
            return slots, self._normalize_reward(self.rewards.take(slots), env), np.float32(self.gamma)
        offsets = np.arange(self.n_steps)
        path = (slots[:, None] + offsets * self.n_envs) % self.rewards.size
        # A return stops where its episode does, and at the newest row, beyond which lies the oldest.
        stops = (self.dones.take(path) != 0) | (path // self.n_envs == (self.pos - 1) % self.buffer_size)
        stops[:, -1] = True
        extra_steps = stops.argmax(axis=1)
        powers = (self.gamma ** np.arange(self.n_steps + 1)).astype(np.float32)
        rewards = self._normalize_reward(self.rewards.take(path), env) * (offsets <= extra_steps[:, None])
        return (slots + extra_steps * self.n_envs) % self.rewards.size, rewards @ powers[:-1], powers[extra_steps + 1]
