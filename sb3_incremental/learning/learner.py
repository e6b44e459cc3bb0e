"""One update, from a batch of replay to new weights."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_incremental.fast import Captured, GradientStep
from sb3_incremental.growth.view import View
from sb3_incremental.learning.loss import Loss
from sb3_incremental.learning.networks import ViewingNetwork
from sb3_incremental.learning.targets import advantage_rewards, best_next, pick, weighted_mean
from sb3_incremental.masks import Masks, both
from sb3_incremental.networks.noisy import noisy_layers
from sb3_incremental.replay import Batch, Replay
from sb3_incremental.replay.priorities import DIVERGED
from sb3_incremental.spaces import entries, shape_of

# A round of updates samples this many transitions at a time, if an observation has at most this many numbers.
BURST_ROWS = 512
BURST_MAX_FEATURES = 1024
# The scalers take in so many transitions before the first update, and again after every so many updates.
MEASURED_ROWS = 256
MEASURE_INTERVAL = 64

#: Takes a batch size, and gives a batch and its slots in replay.
Sampler = Callable[[int], tuple[Batch, np.ndarray | None]]


class Rule(NamedTuple):
    """The agent's options that decide an update. A callback may change them at any time."""

    double_q: bool = False
    advantage_learning: float = 0.0
    bfloat16: bool = False
    max_grad_norm: float | None = None


class Inputs(NamedTuple):
    """A :class:`Batch` with the network's numbering of actions.

    :param next_outputs: The target network's outputs for ``next_observations``, if they are known already.
    """

    observations: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_observations: Any
    weights: Any
    next_masks: Any
    next_outputs: Any = None

    def rows(self, index: slice) -> Inputs:
        return Inputs(*[_rows(column, index) for column in self])


class Learner:
    """Owns a policy's networks and its optimiser, whose state SB3 saves with the policy.

    :param view: What the networks see of the env's spaces.
    :param records: Whether to use the fast path.
    """

    def __init__(self, policy: BasePolicy, loss: Loss, view: View, records: bool) -> None:
        self.policy = policy
        self.loss = loss
        self.view = view
        self.records = records
        self.online: Any = getattr(policy, loss.network_name)
        self.target: Any = getattr(policy, f"{loss.network_name}_target")
        #: A running average of the online network, if the policy has one.
        self.average: Any = getattr(policy, "average_net", None)
        #: The network behind ``predict``.
        self.predicting: Any = self.online if self.average is None else self.average
        self.networks = [network for network in (self.online, self.target, self.average) if network is not None]
        self._children = policy._modules.copy()
        self._has_scalers = isinstance(self.online, ViewingNetwork) and bool(self.online.scalers())
        self._value_scaler = getattr(self.online, "value_scaler", None)
        self.masks = Masks(policy.observation_space, policy.action_space, view.actions)
        self.rule = Rule()
        #: The options of a forward pass that has the network's noise on.
        self.noise = {"noisy": True} if noisy_layers(self.online) else {}
        self._is_on_cpu = policy.device.type == "cpu"
        n_features = sum(math.prod(shape_of(space)) for space in entries(policy.observation_space).values())
        self._may_burst = self._is_on_cpu and n_features <= BURST_MAX_FEATURES and not (self.noise or loss.adapts)

        networks = [self.online, self.target]
        self._step = GradientStep(self._loss, policy.optimizer, networks, fast=records, depends_on=self._read_rule)
        self._look_ahead = Captured(self._target_outputs, [self.target], policy.device, records, self._read_rule)
        self._target_values = Captured(self._plain_target_values, [self.target], policy.device, records)

    def serves(self, policy: BasePolicy) -> bool:
        """False once a user has replaced the policy, one of its networks or its optimiser."""
        # Reading the networks as attributes would take a tenth of a whole prediction.
        return policy is self.policy and policy._modules == self._children and policy.optimizer is self._step.optimizer

    def train(self, replay: Replay, sample: Sampler, gradient_steps: int, batch_size: int, rule: Rule) -> float | None:
        """Returns the mean loss, if there was an update."""
        self.rule = rule
        self._step.max_grad_norm = rule.max_grad_norm
        is_burst = gradient_steps > 1 and self._may_burst and replay.can_sample_ahead
        draw = self._in_bursts if is_burst else self._one_by_one
        batches = draw(sample, gradient_steps, batch_size)
        total: float | th.Tensor = 0.0
        for number, (inputs, slots) in enumerate(batches):
            loss, priorities, *targets = self._step(*inputs, unchanged=is_burst and number > 0)
            is_read_now = self._is_on_cpu or gradient_steps == 1
            # Otherwise the next batch is sampled while the GPU works on this one.
            total += _finite(loss) if is_read_now else loss
            if replay.is_prioritized:
                replay.update_priorities(slots, priorities.cpu().numpy())
            if targets:
                self.loss.adapt(self.networks, self.policy.optimizer, targets[0])
        return _finite(total) / gradient_steps if gradient_steps else None

    def _loss(self, *columns: th.Tensor) -> tuple[th.Tensor, ...]:
        """The mean loss of some :class:`Inputs`, each one's priority, and their targets if the loss adapts to them."""
        inputs = Inputs(*columns)
        with th.no_grad():
            following = self._following(inputs)
            rewards = inputs.rewards
            if self.rule.advantage_learning:
                values = self.values(self.target, inputs.observations, **self._precision())
                rewards = advantage_rewards(rewards, values, inputs.actions, self.rule.advantage_learning)
        self.policy.set_training_mode(True)
        try:
            outputs = self.loss.outputs(self.online, inputs.observations, **self.noise, **self._precision())
        finally:
            # Training goes on after a CUDA graph's capture has failed in here.
            self.policy.set_training_mode(False)
        current = pick(outputs, inputs.actions)
        if self._value_scaler is not None:
            # Huber's loss and the gradient's clipping have a scale, which must not depend on the task's units.
            unit = self._value_scaler.unit
            current = current / unit
            following = following / unit
            rewards = rewards / unit
        errors = self.loss.errors(self.online, current, following, rewards, inputs.discounts)
        loss = weighted_mean(errors.losses, inputs.weights)
        if errors.targets is None:
            return loss, errors.priorities
        return loss, errors.priorities, errors.targets

    def _following(self, inputs: Inputs) -> th.Tensor:
        """The target network's outputs for the best legal next action."""
        outputs = inputs.next_outputs
        if outputs is None:
            (outputs,) = self._target_outputs(inputs.next_observations)
        if self.rule.double_q:
            scores = self.values(self.online, inputs.next_observations, **self.noise, **self._precision())
        else:
            scores = self.loss.values(self.target, outputs)
        return best_next(outputs, scores, inputs.next_masks)

    @th.no_grad()
    def values(self, network: nn.Module, observations: Any, **options: Any) -> th.Tensor:
        """Either network's action values, with dropout and batch statistics off."""
        if network.training:
            network.eval()
        return self.loss.values(network, self.loss.outputs(network, observations, **options))

    def _one_by_one(self, sample: Sampler, count: int, batch_size: int) -> Iterator[tuple[Inputs, np.ndarray | None]]:
        for _ in range(count):
            batch, slots = sample(batch_size)
            yield self._as_inputs(batch), slots

    def _in_bursts(self, sample: Sampler, count: int, batch_size: int) -> Iterator[tuple[Inputs, None]]:
        """The target network stays as it is through a round, so it can take several batches at once."""
        together = max(BURST_ROWS // batch_size, 1)
        for done in range(0, count, together):
            batch, _ = sample(min(together, count - done) * batch_size)
            many = self._as_inputs(batch)
            (outputs,) = self._look_ahead.views(many.next_observations)
            many = many._replace(next_outputs=outputs)
            if not self.rule.double_q:
                many = many._replace(next_observations=None)
            for start in range(0, len(many.actions), batch_size):
                yield many.rows(slice(start, start + batch_size)), None

    def _as_inputs(self, batch: Batch) -> Inputs:
        actions = batch.actions
        masks = batch.next_masks
        if self.view.hides_actions:
            actions = self.view.rows[actions]
            masks = None if masks is None else masks[:, self.view.actions]
        observed = self.masks.observed(batch.next_observations)
        if observed is not None:
            # Transitions from before the env had a mask hold zeros in its place.
            observed[~observed.any(axis=1)] = True
            masks = both(masks, observed)
        return Inputs(
            batch.observations, actions, batch.rewards, batch.discounts, batch.next_observations, batch.weights, masks
        )

    @th.no_grad()
    def _target_outputs(self, observations: Any) -> tuple[th.Tensor]:
        return (self.loss.outputs(self.target, observations, **self.noise, **self._precision()),)

    def _plain_target_values(self, observations: Any) -> tuple[th.Tensor]:
        return (self.values(self.target, observations),)

    def target_values(self, observations: Any, rows: np.ndarray) -> np.ndarray:
        """The target network's action values for some rows of a batch. They are valid until the next call."""
        # Padded to a power of two, so that a few recordings serve any number of rows.
        size = 1 << (len(rows) - 1).bit_length()
        padded = rows.take(np.arange(size), mode="wrap")
        (values,) = self._target_values.views(_rows(observations, padded))
        return values[: len(rows)]

    @th.no_grad()
    def copy_to_target(self, tau: float) -> None:
        _follow(self.target, self.online, tau)

    @th.no_grad()
    def update_average(self, rate: float, new_updates: int, longest_span: float) -> None:
        """Move the averaged network as if by ``rate`` after each of the last updates.

        :param longest_span: It moves by more, if it would otherwise reach back further than so many updates.
        """
        if self.average is None or not new_updates:
            return
        rate = max(rate, 1 / max(longest_span, 1))
        share = 1 - (1 - rate) ** new_updates
        _follow(self.average, self.online, share)
        if share == 1 and self._has_scalers:
            self._copy_scalers_to(self.average)

    def must_measure(self, past_updates: int, next_updates: int) -> bool:
        """Whether the scalers are due for a batch before this round of updates."""
        return self._has_scalers and -past_updates % MEASURE_INTERVAL < next_updates

    @th.no_grad()
    def measure(self, sample: Sampler, with_average: bool) -> None:
        """Fit the networks' scalers to one more batch."""
        batch, _ = sample(MEASURED_ROWS)
        device = self.policy.device
        rewards = th.as_tensor(batch.rewards, device=device)
        discounts = th.as_tensor(batch.discounts, device=device)
        self.online.measure(obs_as_tensor(batch.observations, device), rewards, discounts)
        for network in self.networks[1:] if with_average else [self.target]:
            self._copy_scalers_to(network)

    def _copy_scalers_to(self, network: Any) -> None:
        for copy, source in zip(network.scalers(), self.online.scalers(), strict=True):
            th._foreach_copy_(list(copy.buffers()), list(source.buffers()))

    def reopen_scalers(self) -> None:
        """Let the next measurements outweigh all earlier ones, as they should in an env that is quite another."""
        if self._has_scalers:
            for scaler in self.online.scalers():
                scaler.count.clamp_(max=1)

    @th.no_grad()
    def mean_error(self, sample: Sampler, ignored_actions: list[int]) -> float:
        """The mean size of the TD errors of expected values, on a batch that nothing is learned from."""
        inputs = self._as_inputs(sample(MEASURED_ROWS)[0])
        device = self.policy.device
        values = self.values(self.online, obs_as_tensor(inputs.observations, device)).cpu().numpy()
        following = self.values(self.target, obs_as_tensor(inputs.next_observations, device)).cpu().numpy()
        if inputs.next_masks is not None:
            following = np.where(inputs.next_masks, following, following.min())
        targets = inputs.rewards + inputs.discounts * following.max(axis=1)
        errors = np.abs(targets - values[np.arange(len(values)), inputs.actions])
        counted = errors[~np.isin(inputs.actions, ignored_actions)]
        return float(counted.mean()) if len(counted) else 0.0

    def _precision(self) -> dict[str, bool]:
        return {"bfloat16": True} if self.rule.bfloat16 else {}

    def _read_rule(self) -> Rule:
        return self.rule


def _follow(copy: nn.Module, source: nn.Module, share: float) -> None:
    """Move a copy's weights this share of the way to the source's. Batch statistics go all the way, as in SB3."""
    # PyTorch's own iterators would take several times as long as the arithmetic.
    for name, parameter in source._parameters.items():
        if parameter is not None and share == 1:
            copy._parameters[name].copy_(parameter)  # type: ignore[union-attr]
        elif parameter is not None:
            copy._parameters[name].lerp_(parameter, share)  # type: ignore[union-attr]
    for name, buffer in source._buffers.items():
        if buffer is not None and "running_" in name:
            copy._buffers[name].copy_(buffer)  # type: ignore[union-attr]
    for name, child in source._modules.items():
        if child is not None:
            _follow(copy._modules[name], child, share)  # type: ignore[arg-type]


def _rows(column: Any, index: slice | np.ndarray) -> Any:
    if isinstance(column, dict):
        return {key: part[index] for key, part in column.items()}
    return None if column is None else column[index]


def _finite(loss: th.Tensor | float) -> float:
    value = float(loss)
    if not math.isfinite(value):
        raise FloatingPointError(DIVERGED)
    return value
