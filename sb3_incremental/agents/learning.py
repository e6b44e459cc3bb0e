"""The gradient update and the target network."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.utils import polyak_update

from sb3_incremental.agents.acting import ActingAgent
from sb3_incremental.fast import GradientStep
from sb3_incremental.networks.noisy import noise
from sb3_incremental.replay import Batch, IncrementalReplayBuffer
from sb3_incremental.replay.any_buffer import sample_foreign
from sb3_incremental.spaces import from_entries


def _pick(outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """The outputs for one action in each row. Actions lie along the last axis."""
    index = actions.view(-1, *[1] * (outputs.ndim - 1)).expand(*outputs.shape[:-1], 1)
    return outputs.gather(-1, index).squeeze(-1)


class LearningAgent(ActingAgent):
    def _policy_changed(self) -> None:
        super()._policy_changed()
        # Summed on the device, because reading a loss would make a GPU wait.
        self._loss_sum, self._loss_count = th.zeros((), device=self.device), 0
        self._update = GradientStep(
            self._loss, self.policy.optimizer, [self.policy], max_grad_norm=self.max_grad_norm, fast=self.fast
        )

    def _loss(self, *columns: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The mean loss of a :class:`Batch`, and the priority of each transition."""
        batch, online, target = Batch(*columns), self._online, self._target
        with noise(online, target):
            with th.no_grad():
                next_outputs = self._outputs(target, batch.next_observations)
                scores = (
                    self._evaluate(online, batch.next_observations) if self.double_q else self._expected(next_outputs)
                )
                if batch.next_masks is not None:
                    scores = scores.masked_fill(~batch.next_masks, -th.inf)
                following = _pick(next_outputs, scores.argmax(dim=1))
            self.policy.set_training_mode(True)
            current = _pick(self._outputs(online, batch.observations), batch.actions)
            self.policy.set_training_mode(False)
        losses, priorities = self._errors(current, following, batch.rewards, batch.discounts)
        loss = (losses if batch.weights is None else losses * batch.weights).mean()
        self._loss_sum += loss.detach()
        return loss, priorities

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        if self._update.optimizer is not self.policy.optimizer:
            self._policy_changed()
        self._update.max_grad_norm = self.max_grad_norm
        rate = self.lr_schedule(self._current_progress_remaining)
        for group in self.policy.optimizer.param_groups:
            group["lr"] = rate
        for _ in range(gradient_steps):
            self._train_once(batch_size)
        self._n_updates += gradient_steps
        self._loss_count += gradient_steps
        self.logger.record("train/learning_rate", rate)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.device.type == "cpu":
            self._record_loss()

    def _train_once(self, batch_size: int) -> None:
        buffer, normalizer = self.replay_buffer, self._vec_normalize_env
        if not isinstance(buffer, IncrementalReplayBuffer):
            assert buffer is not None
            self._update(*self._in_network_numbering(sample_foreign(buffer, batch_size, self.gamma, normalizer)))
            return
        buffer.gamma = self.gamma
        beta = 1 - (1 - self.priority_beta) * max(self._current_progress_remaining, 0)
        slots, weights = buffer.draw(batch_size, beta)
        _, errors = self._update(*self._in_network_numbering(buffer.gather(slots, weights, normalizer)))
        if buffer.priorities is not None:
            buffer.priorities.update(slots, errors.cpu().numpy())

    def _in_network_numbering(self, batch: Batch) -> Batch:
        if not self._view.hides_actions:
            return batch
        masks = None if batch.next_masks is None else batch.next_masks[:, self._view.actions]
        return batch._replace(actions=self._view.rows[batch.actions], next_masks=masks)

    def _record_loss(self) -> None:
        if self._loss_count:
            self.logger.record("train/loss", self._loss_sum.item() / self._loss_count)
            self._loss_sum.zero_()
            self._loss_count = 0

    def _on_step(self) -> None:
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            polyak_update(self._online.parameters(), self._target.parameters(), self.tau)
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
        values = (
            self._target_values(from_entries({key: part[padded] for key, part in next_observations.items()}))[0]
            .cpu()
            .numpy()[: len(envs)]
        )
        if next_masks is not None:
            values = np.where(next_masks[envs][:, self._view.actions], values, np.nan)
        terminated = [dones[env] and not infos[env].get("TimeLimit.truncated") for env in envs]
        return rewards[envs] + np.where(terminated, 0, self.gamma * np.fmax.reduce(values, axis=1))
