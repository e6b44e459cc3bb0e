"""The replay interface for buffers that sample in their own way: SB3's, HER's, and subclasses of ours."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental.replay.arrays import flat_actions
from sb3_incremental.replay.batch import Batch
from sb3_incremental.replay.buffer import IncrementalReplayBuffer
from sb3_incremental.replay.interface import Replay, old_places
from sb3_incremental.spaces import Observation, entries, from_entries


def as_replay(buffer: ReplayBuffer) -> Replay:
    """The interface to any buffer. All state stays on the buffer, so the result need not be kept."""
    if not isinstance(buffer, IncrementalReplayBuffer):
        return BufferAdapter(buffer)
    has_our_sample = _is_method(buffer.sample, IncrementalReplayBuffer.sample)
    has_our_rows = _is_method(buffer._get_samples, IncrementalReplayBuffer._get_samples)
    return buffer if has_our_sample and has_our_rows else BufferAdapter(buffer)


def _is_method(method: Any, function: Any) -> bool:
    return getattr(method, "__func__", None) is function


class BufferAdapter(Replay):
    """Takes batches from a buffer's ``sample``.

    What it must remember it leaves on the buffer as plain values, so that a pickle of SB3's buffer needs only SB3.
    """

    def __init__(self, buffer: ReplayBuffer) -> None:
        self._buffer = buffer
        self._ours = buffer if isinstance(buffer, IncrementalReplayBuffer) else None
        if self._ours is None and self.old_rows > 0:
            self._count_overwritten_rows()

    def _count_overwritten_rows(self) -> None:
        """Another buffer's ``add`` does not count them, but its position shows them, if it is seen in every lap."""
        buffer: Any = self._buffer
        old_rows = buffer.old_rows
        last_pos, last_size = buffer.last_seen
        new_rows = last_size - old_rows + (buffer.pos - last_pos) % buffer.buffer_size
        self.old_rows = max(min(old_rows, buffer.size() - new_rows), 0)

    @property
    def buffer(self) -> ReplayBuffer:
        return self._buffer

    @property
    def old_rows(self) -> int:
        return getattr(self._buffer, "old_rows", 0)

    @old_rows.setter
    def old_rows(self, rows: int) -> None:
        vars(self._buffer).update(old_rows=rows, last_seen=(self._buffer.pos, self._buffer.size()))

    @property
    def padded(self) -> dict[str, np.ndarray]:
        return getattr(self._buffer, "padded", {})

    @padded.setter
    def padded(self, masks: dict[str, np.ndarray]) -> None:
        vars(self._buffer).update(padded=masks)

    @property
    def is_prioritized(self) -> bool:
        return self._ours is not None and self._ours.is_prioritized

    @property
    def can_sample_ahead(self) -> bool:
        return False

    @property
    def has_masks(self) -> bool:
        return self._ours is not None and self._ours.has_masks

    def update_priorities(self, slots: np.ndarray | None, errors: np.ndarray) -> None:
        if self._ours is not None:
            self._ours.update_priorities(slots, errors)

    def add_next_masks(self, masks: np.ndarray, earlier: np.ndarray) -> None:
        if self._ours is None:
            raise ValueError(
                f"{type(self._buffer).__name__} cannot keep the env's action masks out of the targets. "
                "Leave out replay_buffer_class, or derive it from IncrementalReplayBuffer."
            )
        self._ours.add_next_masks(masks, earlier)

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
        if self._ours is None:
            return self._as_batch(self._sample_other(batch_size, normalizer, old_share), gamma), None
        self._ours.gamma = gamma
        self._ours.beta = beta
        self._ours.old_share = old_share
        self._ours.last_draw = None
        batch = self._as_batch(self._ours.sample(batch_size, env=normalizer), gamma)
        if self.is_prioritized or self.has_masks:
            return _with_weights_and_masks(batch, self._ours)
        return batch, None

    def _sample_other(self, batch_size: int, normalizer: VecNormalize | None, old_share: float | None) -> Any:
        buffer = self._buffer
        # Where a buffer chooses its rows by a rule of its own, as HER's does, that rule comes before the share.
        draws_uniformly = not getattr(buffer, "optimize_memory_usage", False) and any(
            _is_method(buffer.sample, kind.sample) for kind in (ReplayBuffer, DictReplayBuffer)
        )
        if old_share is not None and draws_uniformly and 0 < self.old_rows < buffer.size():
            return buffer._get_samples(self._draw_rows(old_places(batch_size, old_share)), env=normalizer)
        return buffer.sample(batch_size, env=normalizer)

    def _as_batch(self, samples: Any, gamma: float) -> Batch:
        discounts = getattr(samples, "discounts", None)
        if discounts is None:
            discounts = gamma
        return Batch(
            observations=_as_arrays(samples.observations),
            actions=flat_actions(self._buffer.action_space, samples.actions.long().cpu().numpy()),
            rewards=_as_column(samples.rewards),
            discounts=_as_column((1 - samples.dones.float()) * discounts),
            next_observations=_as_arrays(samples.next_observations),
        )

    def _on(self, buffer: ReplayBuffer) -> Replay:
        return BufferAdapter(buffer)


def _with_weights_and_masks(batch: Batch, buffer: IncrementalReplayBuffer) -> tuple[Batch, np.ndarray]:
    """Add what SB3's samples have no place for. That needs their rows to be those that the buffer drew."""
    draw = buffer.last_draw
    if draw is None or not np.array_equal(buffer.actions_at(draw.slots), batch.actions):
        raise ValueError(
            f"With priorities or action masks, {type(buffer).__name__}.sample() must return the transitions of one "
            "call of super().sample(), in their order. It may change their rewards and observations."
        )
    batch = batch._replace(weights=draw.weights)
    if buffer.has_masks:
        batch = buffer.with_masks(batch, buffer.last_slots(draw.slots))
    return batch, draw.slots


def _as_arrays(observations: Any) -> Observation:
    return from_entries({key: part.detach().cpu().numpy() for key, part in entries(observations).items()})


def _as_column(values: th.Tensor) -> np.ndarray:
    return values.detach().float().flatten().cpu().numpy()
