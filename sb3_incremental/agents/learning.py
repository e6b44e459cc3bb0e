"""The gradient update and the target network."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import polyak_update
from torch import nn

from sb3_incremental.agents.acting import ActingAgent
from sb3_incremental.fast import Captured, GradientStep
from sb3_incremental.networks.noisy import noise
from sb3_incremental.overriding import overriding
from sb3_incremental.replay import Batch, IncrementalReplayBuffer
from sb3_incremental.replay.any_buffer import sample_foreign
from sb3_incremental.replay.priorities import DIVERGED
from sb3_incremental.spaces import entries, from_entries, shape_of

# A burst of updates samples this many transitions at a time, if an observation has at most this many numbers.
BURST_ROWS = 512
BURST_MAX_FEATURES = 1024


def _pick(outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """The outputs for one action in each row. Actions lie along the last axis."""
    index = actions.view(-1, *[1] * (outputs.ndim - 1)).expand(*outputs.shape[:-1], 1)
    return outputs.gather(-1, index).squeeze(-1)


class LearningAgent(ActingAgent):
    def _policy_changed(self) -> None:
        super()._policy_changed()
        self._unread_loss: th.Tensor | None = None
        self._update = GradientStep(
            self._loss, self.policy.optimizer, [self.policy], max_grad_norm=self.max_grad_norm, fast=self._replays
        )
        self._look_ahead = Captured(self._best_next, [self.policy], self.device, self._replays)

    @th.no_grad()
    def _best_next(self, next_observations: Any, next_masks: th.Tensor | None) -> tuple[th.Tensor]:
        """The target network's outputs for the best legal next action."""
        online, target = self._online, self._target
        with noise(online, target), self._precision(online), self._precision(target):
            outputs = self._outputs(target, next_observations)
            scores = self._evaluate(online, next_observations) if self.double_q else self._expected(outputs)
        if next_masks is not None:
            scores = scores.masked_fill(~next_masks, -th.inf)
        return (_pick(outputs, scores.argmax(dim=1)),)

    def _loss(self, *columns: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The mean loss of a :class:`Batch`, and the priority of each transition."""
        batch, online = Batch(*columns), self._online
        following = (
            self._best_next(batch.next_observations, batch.next_masks)[0]
            if batch.best_next is None
            else batch.best_next
        )
        rewards = batch.rewards
        if self.advantage_learning:
            rewards = rewards - self.advantage_learning * self._action_gaps(batch)
        self.policy.set_training_mode(True)
        with noise(online), self._precision(online):
            current = _pick(self._outputs(online, batch.observations), batch.actions)
        self.policy.set_training_mode(False)
        losses, priorities = self._errors(current, following, rewards, batch.discounts)
        shares = th.full_like(losses, 1 / len(losses))
        return th.dot(losses, shares if batch.weights is None else shares * batch.weights), priorities

    def _action_gaps(self, batch: Batch) -> th.Tensor:
        """How far each action's value is below the best in its state, by the target network."""
        with self._precision(self._target):
            values = self._evaluate(self._target, batch.observations)
        return values.amax(dim=1) - _pick(values, batch.actions)

    def _precision(self, network: nn.Module) -> AbstractContextManager:
        return overriding(network, uses_bfloat16=True) if self.bfloat16 else nullcontext()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if self._update.optimizer is not self.policy.optimizer:
            self._policy_changed()
        self._update.max_grad_norm = self.max_grad_norm
        rate, logger = self.lr_schedule(self._current_progress_remaining), self.logger
        for group in self.policy.optimizer.param_groups:
            group["lr"] = rate
        if gradient_steps > 1 and self._targets_are_fixed():
            losses = (self._update(*batch)[0] for batch in self._burst(gradient_steps, batch_size))
        else:
            losses = (self._train_once(batch_size) for _ in range(gradient_steps))
        if self.device.type == "cpu":
            self._log_loss(sum(map(th.Tensor.item, losses)) / max(gradient_steps, 1))
        else:
            # Reading a loss would make a GPU wait, so only the last one is read, and only to be logged.
            for loss in losses:
                self._unread_loss = loss
        self._n_updates += gradient_steps
        logger.record("train/learning_rate", rate)
        logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _train_once(self, batch_size: int) -> th.Tensor:
        batch, slots = self._sample(batch_size)
        loss, errors = self._update(*batch)
        buffer = self.replay_buffer
        if isinstance(buffer, IncrementalReplayBuffer) and buffer.priorities is not None and slots is not None:
            buffer.priorities.update(slots, errors.cpu().numpy())
        return loss

    def _targets_are_fixed(self) -> bool:
        """Whether one update has no effect on the batch and the targets of the next, and batches are small."""
        n_features = sum(math.prod(shape_of(space)) for space in entries(self.observation_space).values())
        is_plain = not (self.double_q or self.prioritized_replay or "noise_sigma" in self._head_options())
        is_ours = isinstance(self.replay_buffer, IncrementalReplayBuffer)
        return self.fast and self.device.type == "cpu" and is_plain and is_ours and n_features <= BURST_MAX_FEATURES

    def _burst(self, gradient_steps: int, batch_size: int) -> Iterator[Batch]:
        """Batches that are sampled, and passed through the target network, several at a time."""
        together = max(BURST_ROWS // batch_size, 1)
        for done in range(0, gradient_steps, together):
            many, _ = self._sample(min(together, gradient_steps - done) * batch_size)
            (best_next,) = self._look_ahead(many.next_observations, many.next_masks)
            many = many._replace(next_observations=None, next_masks=None, best_next=best_next.numpy())
            for start in range(0, len(many.actions), batch_size):
                yield many.rows(slice(start, start + batch_size))

    def _sample(self, batch_size: int) -> tuple[Batch, np.ndarray | None]:
        """A batch with the network's numbering of actions, and its slots if the buffer is ours."""
        buffer, slots = self.replay_buffer, None
        if isinstance(buffer, IncrementalReplayBuffer):
            buffer.gamma = self.gamma
            beta = 1 - (1 - self.priority_beta) * max(self._current_progress_remaining, 0)
            slots, weights = buffer.draw(batch_size, beta)
            batch = buffer.gather(slots, weights, self._vec_normalize_env)
        else:
            assert buffer is not None
            batch = sample_foreign(buffer, batch_size, self.gamma, self._vec_normalize_env)
        if self._view.hides_actions:
            masks = None if batch.next_masks is None else batch.next_masks[:, self._view.actions]
            batch = batch._replace(actions=self._view.rows[batch.actions], next_masks=masks)
        return batch, slots

    def _record_loss(self) -> None:
        if self._unread_loss is not None:
            self._log_loss(self._unread_loss.item())
            self._unread_loss = None

    def _log_loss(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise FloatingPointError(DIVERGED)
        self.logger.record("train/loss", loss)

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            self._copy_to_target()

    @th.no_grad()
    def _copy_to_target(self) -> None:
        online: list[th.Tensor] = list(self._online.parameters())
        target: list[th.Tensor] = list(self._target.parameters())
        if self.tau == 1:
            th._foreach_copy_(target, online)
        else:
            th._foreach_lerp_(target, online, self.tau)
        polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)

    def _td_targets(
        self,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
        next_observations: dict[str, np.ndarray],
        next_masks: np.ndarray | None,
        envs: np.ndarray,
    ) -> np.ndarray:
        """One-step targets of some envs' last transitions. NaN where no next action is known to be legal."""
        # Padded to a power of two, so that a few recordings serve any number of envs.
        padded = envs.take(np.arange(1 << (len(envs) - 1).bit_length()), mode="wrap")
        (outputs,) = self._target_values(from_entries({key: part[padded] for key, part in next_observations.items()}))
        values = outputs.cpu().numpy()[: len(envs)]
        if next_masks is not None:
            values = np.where(next_masks[envs][:, self._view.actions], values, np.nan)
        terminated = [dones[env] and not infos[env].get("TimeLimit.truncated") for env in envs]
        return rewards[envs] + np.where(terminated, 0, self.gamma * np.fmax.reduce(values, axis=1))
