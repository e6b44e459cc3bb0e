"""C51's loss, on atoms that spread out as far as the task's returns need."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch as th
from torch import nn

from sb3_incremental.growth.layers import NewRows
from sb3_incremental.learning.loss import Errors, Loss
from sb3_incremental.learning.targets import bootstrapped
from sb3_incremental.networks.heads import Dueling, output_layer

# From the lowest atom to the highest, a new action's logits fall this far behind those it copies.
NEW_ACTION_TILT = 1.0
# A free end of the range starts this near to 0, so that the first rewards set its scale.
FIRST_REACH = 1e-6
# Once a target gets this share of the way to a free end, that end moves to HEADROOM times the target.
CROWDED = 0.8
HEADROOM = 1.5
# Atoms beyond the old range start with the logit of its nearest end, plus this.
UNSEEN_LOGIT = -4.0


def project_distribution(values: th.Tensor, probabilities: th.Tensor, support: th.Tensor) -> th.Tensor:
    """Share each value's probability between the two nearest atoms (Bellemare et al., 2017, eq. 7).

    :param values: Shape (batch, atoms), like ``probabilities`` and the result.
    :param support: Evenly spaced atoms.
    """
    last = support.shape[0] - 1
    positions = ((values - support[0]) / (support[-1] - support[0]) * last).clamp_(0, last)
    if not positions.is_cpu:
        return _project_densely(positions, probabilities)
    # This clamp also makes an index of NaN, which then reaches the loss and is reported there.
    below = positions.long().clamp_(0, last - 1)
    to_above = (positions - below) * probabilities
    projected = th.zeros_like(probabilities).scatter_add_(1, below, probabilities - to_above)
    projected[:, 1:].scatter_add_(1, below, to_above)
    return projected


def _project_densely(positions: th.Tensor, probabilities: th.Tensor) -> th.Tensor:
    """A GPU scatters its sums in an order that varies, so that a seeded run would not repeat."""
    atoms = th.arange(positions.shape[1], device=positions.device)
    shares = (1 - (positions.unsqueeze(2) - atoms).abs()).clamp_(min=0)
    return (shares * probabilities.unsqueeze(2)).sum(dim=1)


def categorical_cross_entropy(logits: th.Tensor, target_probabilities: th.Tensor) -> th.Tensor:
    return -(target_probabilities * logits.log_softmax(dim=1)).sum(dim=1)


@dataclass
class CategoricalLoss(Loss):
    """For logits of shape (batch, atoms, actions). An end of the range that is None follows the targets."""

    n_atoms: int
    v_min: float | None
    v_max: float | None

    def __post_init__(self) -> None:
        self.adapts = self.v_min is None or self.v_max is None

    def first_atoms(self) -> tuple[float, float, int]:
        """The lowest and the highest atom of a new network, and their number."""
        low = min(self.v_max or 0.0, 0.0) * HEADROOM - FIRST_REACH if self.v_min is None else self.v_min
        high = max(self.v_min or 0.0, 0.0) * HEADROOM + FIRST_REACH if self.v_max is None else self.v_max
        return low, high, self.n_atoms

    def outputs(self, network: Any, observations: Any, **options: Any) -> th.Tensor:
        return network.logits(observations, **options)

    def values(self, network: Any, outputs: th.Tensor) -> th.Tensor:
        return network.expectation(outputs)

    def errors(
        self, network: Any, current: th.Tensor, following: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> Errors:
        returns = bootstrapped(rewards, discounts, network.support.unsqueeze(0))
        probabilities = following.softmax(dim=1)
        losses = categorical_cross_entropy(current, project_distribution(returns, probabilities, network.support))
        if not self.adapts:
            return Errors(losses, losses)
        return Errors(losses, losses, (returns * probabilities).sum(dim=1))

    def adapt(self, networks: Sequence[Any], optimizer: th.optim.Optimizer, targets: th.Tensor) -> None:
        atoms = networks[0].support.tolist()
        expected = targets.tolist()
        low, high = atoms[0], atoms[-1]
        if self.v_min is None and min(expected) < CROWDED * low:
            low = HEADROOM * min(expected)
        if self.v_max is None and max(expected) > CROWDED * high:
            high = HEADROOM * max(expected)
        if (low, high) != (atoms[0], atoms[-1]):
            for network in networks:
                move_atoms(network, low, high, optimizer)

    def new_rows(self) -> NewRows:
        # The mean of the old logits can have a higher expectation than any of them. A copy of one, tilted down, cannot.
        tilt = -NEW_ACTION_TILT * th.linspace(0, 1, self.n_atoms)
        return NewRows(source=0, bias_shift=tilt)


@th.no_grad()
def move_atoms(network: Any, low: float, high: float, optimizer: th.optim.Optimizer) -> None:
    """Spread the atoms over a wider range. Each takes the nearest old atom's logits, so values hardly move."""
    old = network.support
    new = th.linspace(low, high, len(old), device=old.device)
    positions = ((new - old[0]) / (old[1] - old[0])).round()
    nearest = positions.clamp(0, len(old) - 1)
    layers = _atom_layers(network.q_net)
    for layer in layers:
        for parameter in layer.parameters():
            moments = [value for value in optimizer.state.get(parameter, {}).values() if _is_like(value, parameter)]
            for tensor in (parameter, *moments):
                by_atom = tensor.unflatten(0, (len(old), -1))
                by_atom.copy_(by_atom[nearest.long()])
    bias_by_atom = layers[0].get_parameter("bias").unflatten(0, (len(old), -1))
    bias_by_atom[positions != nearest] += UNSEEN_LOGIT
    old.copy_(new)


def _atom_layers(head: nn.Module) -> list[nn.Module]:
    """The layers that have rows for each atom. The first one's bias reaches every action's logits."""
    for layer in head.modules():
        if isinstance(layer, Dueling):
            return [output_layer(layer.value), output_layer(layer.advantage)]
    return [output_layer(head)]


def _is_like(value: object, parameter: th.Tensor) -> bool:
    return isinstance(value, th.Tensor) and value.ndim == parameter.ndim and len(value) == len(parameter)
