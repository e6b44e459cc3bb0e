"""QR-DQN's loss."""

from typing import Any

import torch as th

from sb3_incremental.learning.loss import Errors, Loss
from sb3_incremental.learning.targets import bootstrapped


def quantile_huber(quantiles: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """Quantile regression with κ = 1 (Dabney et al., 2018, eq. 10), for two tensors of shape (batch, quantiles).

    With c = clip(δ, -1, 1), Huber's loss is c·(δ - c/2), and holding c fixed gives its exact gradient.
    So autograd never sees the (batch, quantiles, quantiles) tensors that take nearly all the time.
    """
    count = quantiles.shape[1]
    with th.no_grad():
        centred_levels = (th.arange(count, device=quantiles.device) + 0.5) / count - 0.5
        clipped = (targets.unsqueeze(1) - quantiles.unsqueeze(2)).clamp_(-1, 1)
        # Twice |τ - 1{δ < 0}|·c
        slopes = clipped.abs().mul_(2 * centred_levels.unsqueeze(1)).add_(clipped)
        slope = slopes.sum(dim=2)
        shifted_targets = clipped.mul_(-0.5).add_(targets.unsqueeze(1))
        offset = shifted_targets.mul_(slopes).sum(dim=2)
    return (offset - slope * quantiles).sum(dim=1) / (2 * count)


class QuantileLoss(Loss):
    """For outputs of shape (batch, quantiles, actions)."""

    network_name = "quantile_net"

    def values(self, network: Any, outputs: th.Tensor) -> th.Tensor:
        return outputs.mean(dim=1)

    def errors(
        self, network: Any, current: th.Tensor, following: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> Errors:
        losses = quantile_huber(current, bootstrapped(rewards, discounts, following))
        return Errors(losses, losses)
