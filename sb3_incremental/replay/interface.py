"""What an agent asks of its replay, whichever buffer holds it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Literal

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_incremental.growth.change import Growth
from sb3_incremental.replay.arrays import (
    at_slots,
    cut_episodes,
    entry_shape,
    flat_actions,
    oldest_row,
    pairs,
    rows_by_age,
)
from sb3_incremental.replay.batch import Batch
from sb3_incremental.replay.filling import rearranged
from sb3_incremental.replay.growing import grown_buffer, grown_padding
from sb3_incremental.replay.layout import plan_layout
from sb3_incremental.replay.padding import write_padding
from sb3_incremental.spaces import Observation, entries, from_entries

Part = Literal["all", "old", "new"]

# Means are taken over at most so many observations, and so many numbers.
MEAN_OBSERVATIONS = 2**14
MEAN_NUMBERS = 2**24


class Replay(ABC):
    """Sampling, growing and telling old transitions from new ones. ``as_replay`` gives this for any buffer.

    Transitions are *old* if they were stored before the last growth. Storing stays the job of SB3's ``add``.
    """

    #: How many of the oldest rows are old.
    old_rows: int
    #: For each entry that the last growth added to, which of its elements are mere padding in old transitions.
    padded: dict[str, np.ndarray]

    @property
    @abstractmethod
    def buffer(self) -> ReplayBuffer:
        """The object that holds the arrays."""

    @property
    @abstractmethod
    def is_prioritized(self) -> bool: ...

    @property
    @abstractmethod
    def can_sample_ahead(self) -> bool:
        """Whether one large batch, cut into pieces, is as good as a batch for each update."""

    @property
    @abstractmethod
    def has_masks(self) -> bool:
        """Whether the legal next actions are being kept."""

    @abstractmethod
    def batch(
        self,
        batch_size: int,
        *,
        gamma: float,
        beta: float = 1.0,
        normalizer: VecNormalize | None = None,
        old_share: float | None = None,
        one_step: bool = False,
    ) -> tuple[Batch, np.ndarray | None]:
        """Random transitions, and their slots if those are known.

        :param beta: The exponent of the importance weights, if sampling is by priority.
        :param old_share: The share of the batch to draw from old transitions, while there are both old and new ones.
            They are spread evenly over the batch. By default, age plays no part.
        :param one_step: Give single transitions, whatever the buffer's ``n_steps``. A buffer with a ``sample`` of its
            own decides that for itself.
        """

    @abstractmethod
    def update_priorities(self, slots: np.ndarray | None, errors: np.ndarray) -> None:
        """Report the errors of a batch. Without priorities, this does nothing."""

    @abstractmethod
    def add_next_masks(self, masks: np.ndarray, earlier: np.ndarray) -> None:
        """Give the newest transitions their legal next actions. The first call gives ``earlier`` to all before them."""

    @property
    def n_transitions(self) -> int:
        return self.buffer.size() * self.buffer.n_envs

    @property
    def n_old(self) -> int:
        return min(self.old_rows, self.buffer.size()) * self.buffer.n_envs

    @property
    def n_new(self) -> int:
        return self.n_transitions - self.n_old

    def add_bonus(self, bonus: np.ndarray) -> None:
        """Add to the rewards of the newest transitions."""
        self.buffer.rewards[self.buffer.pos - 1] += bonus

    def cut_episodes(self) -> None:
        """Mark unfinished episodes as truncated, so that no return runs on past a forced reset."""
        cut_episodes(self.buffer)

    def actions_taken(self) -> np.ndarray:
        """The flat index of every action that occurs."""
        buffer = self.buffer
        return np.unique(flat_actions(buffer.action_space, buffer.actions[: buffer.size()]))

    def some_observations(self, count: int, part: Part = "all") -> Observation:
        """At most so many observations, as the env gave them, from all over a part of the buffer.

        No shared generator is used, so asking changes nothing that is learned.
        """
        buffer = self.buffer
        first = self.n_old if part == "new" else 0
        stop = self.n_old if part == "old" else self.n_transitions
        ages = np.arange(first, stop)
        if count < len(ages):
            # Even steps could fall into step with the episodes.
            ages = np.sort(np.random.default_rng(0).choice(ages, count, replace=False))
        slots = (oldest_row(buffer) * buffer.n_envs + ages) % buffer.rewards.size
        return from_entries({key: at_slots(array, slots) for key, (array, _) in pairs(buffer).items()})

    def feature_means(self, part: Part = "all") -> dict[str, np.ndarray]:
        """The mean of each entry in the env's units, or the commonest values of a Discrete or MultiDiscrete one.

        The result is empty if that part of the buffer is.
        """
        parts = entries(self.buffer.observation_space)
        n_numbers = sum(int(np.prod(entry_shape(space))) for space in parts.values())
        count = min(MEAN_OBSERVATIONS, MEAN_NUMBERS // n_numbers + 1)
        observations = entries(self.some_observations(count, part))
        return {key: _typical(parts[key], values) for key, values in observations.items() if len(values)}

    def mark_old(self, padded: Mapping[str, np.ndarray] | None = None) -> None:
        """Count all that is stored as old, after a growth that leaves the spaces as they are.

        :param padded: For each entry, which of its elements the env has shown as zeros until now. New values of a
            Discrete entry need no padding, and are passed over.
        """
        self.cut_episodes()
        masks = self._padded_throughout()
        for key, mask in (padded or {}).items():
            space = entries(self.buffer.observation_space)[key]
            if isinstance(space, spaces.Discrete):
                mask = np.all(mask, keepdims=True)
            if np.any(mask):
                masks[key] = np.reshape(mask, entry_shape(space)) | masks.get(key, False)
        self.padded = masks
        self.old_rows = self.buffer.size()

    def set_padding(self, values: Mapping[str, np.ndarray]) -> None:
        """Have the padded elements of old observations read as they do in these entries of one observation."""
        arrays = pairs(self.buffer)
        for key in self.padded.keys() & values.keys():
            n_rows = self.n_old // self.buffer.n_envs
            write_padding(arrays[key], oldest_row(self.buffer), n_rows, self.padded[key], values[key])

    def drop_old(self) -> None:
        """Forget the old transitions."""
        buffer = self.buffer
        if self.n_old:
            kept = np.ones((buffer.size(), buffer.n_envs), bool)
            kept[rows_by_age(buffer)[: self.old_rows]] = False
            layout = plan_layout(buffer, 0, buffer.buffer_size, buffer.n_envs, kept)
            vars(buffer).update(vars(rearranged(buffer, layout)))
        self.old_rows = 0
        self.padded = {}

    def grown(
        self, growth: Growth, env: VecEnv, *, buffer_size: int | None = None, frame_stack: int = 1
    ) -> ReplayBuffer:
        """A buffer of the same class for the spaces and the number of envs of ``env``, in which all is old.

        This one stays as it is. The new one shares its unchanged observations, so only one of the two may be added to.

        :param buffer_size: By default, this buffer's. If it is too small, the newest transitions are kept.
        :param frame_stack: How many frames the images of ``env`` stack.
        """
        new = grown_buffer(self.buffer, growth, env, buffer_size, frame_stack)
        self._on(new).mark_old(grown_padding(growth, self._padded_throughout()))
        return new

    def _padded_throughout(self) -> dict[str, np.ndarray]:
        """The elements of which no transition holds a real value, as after two growths with no step between."""
        return dict(self.padded) if self.n_old and not self.n_new else {}

    def _draw_rows(self, is_old: np.ndarray) -> np.ndarray:
        """A random old or new row for each place in a batch."""
        buffer = self.buffer
        old_rows = self.old_rows
        first = np.where(is_old, 0, old_rows)
        count = np.where(is_old, old_rows, buffer.size() - old_rows)
        ages = first + (np.random.random(len(is_old)) * count).astype(np.int64)
        return (oldest_row(buffer) + ages) % buffer.buffer_size

    @abstractmethod
    def _on(self, buffer: ReplayBuffer) -> Replay:
        """The same interface to another buffer of this class."""


def old_places(batch_size: int, old_share: float) -> np.ndarray:
    """Which rows of a batch are old. They are spread evenly, so that any piece of the batch has its share too."""
    if not 0 <= old_share <= 1:
        raise ValueError(f"old_share must be from 0 to 1, not {old_share!r}.")
    counts = np.arange(batch_size + 1) * round(old_share * batch_size) // batch_size
    return counts[1:] > counts[:-1]


def _typical(space: spaces.Space, values: np.ndarray) -> np.ndarray:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return values.mean(axis=0, dtype=np.float64)
    commonest = []
    for component in values.reshape(len(values), -1).T:
        found, counts = np.unique(component, return_counts=True)
        commonest.append(found[counts.argmax()])
    return np.reshape(commonest, values.shape[1:])
