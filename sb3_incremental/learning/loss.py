"""DQN's loss, which is also the base of the others."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch as th
from torch import nn
from torch.nn import functional as F

from sb3_incremental.growth.layers import NewRows
from sb3_incremental.learning.targets import bootstrapped


class Errors(NamedTuple):
    """One number for each transition.

    :param priorities: Prioritised replay goes by their size, whatever their sign.
    :param targets: The expected value of each target, if the loss needs them in :meth:`Loss.adapt`.
    """

    losses: th.Tensor
    priorities: th.Tensor
    targets: th.Tensor | None = None


class Loss:
    """What a network's outputs stand for, and how wrong they are. This one is Huber's loss on action values."""

    #: Whether :meth:`adapt` may change the networks after an update.
    adapts: bool = False
    #: The attribute of a policy that is its online network, and of that network that is its head.
    network_name: ClassVar[str] = "q_net"

    def outputs(self, network: Any, observations: Any, **options: Any) -> th.Tensor:
        """What the loss works on, with actions along the last axis. ``options`` go to the network."""
        return network(observations, **options)

    def values(self, network: Any, outputs: th.Tensor) -> th.Tensor:
        """The action values that these outputs stand for."""
        return outputs

    def errors(
        self, network: Any, current: th.Tensor, following: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> Errors:
        """``current`` holds the outputs for the action taken, and ``following`` those for the best next one."""
        targets = bootstrapped(rewards, discounts, following)
        losses = F.smooth_l1_loss(current, targets, reduction="none")
        return Errors(losses, targets - current.detach())

    def adapt(self, networks: Sequence[nn.Module], optimizer: th.optim.Optimizer, targets: th.Tensor) -> None:
        """Make a network and its copies suit the size of an update's targets."""

    def new_rows(self) -> NewRows:
        """How the outputs of new actions start, so that none is worth more than the best old one."""
        return NewRows()
