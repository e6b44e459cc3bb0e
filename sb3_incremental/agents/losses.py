"""Losses as pure functions. Each gives one number for each transition."""

import torch as th


def quantile_huber(quantiles: th.Tensor, targets: th.Tensor) -> th.Tensor:
    """Quantile regression with κ = 1 (Dabney et al., 2018, eq. 10), for two tensors of shape (batch, quantiles).

    With c = clip(δ, -1, 1), Huber's loss is c·(δ - c/2), and holding c fixed gives its exact gradient.
    So autograd never sees the (batch, quantiles, quantiles) tensors that take nearly all the time.
    """
    with th.no_grad():
        count = quantiles.shape[1]
        centred_levels = (th.arange(count, device=quantiles.device) + 0.5) / count - 0.5
        clipped = (targets.unsqueeze(1) - quantiles.unsqueeze(2)).clamp_(-1, 1)
        # Twice |τ - 1{δ < 0}|·c
        slopes = clipped.abs().mul_(2 * centred_levels.unsqueeze(1)).add_(clipped)
        slope = slopes.sum(dim=2)
        offset = clipped.mul_(-0.5).add_(targets.unsqueeze(1)).mul_(slopes).sum(dim=2)
    return (offset - slope * quantiles).sum(dim=1) / (2 * count)


def project_distribution(values: th.Tensor, probabilities: th.Tensor, support: th.Tensor) -> th.Tensor:
    """Share each value's probability between the two nearest atoms (Bellemare et al., 2017, eq. 7).

    :param values: Shape (batch, atoms), like ``probabilities`` and the result.
    :param support: Evenly spaced atoms.
    """
    distances = values.clamp(support[0], support[-1]).unsqueeze(2) - support
    shares = distances.abs_().div_(support[0] - support[1]).add_(1).clamp_(min=0)
    return shares.mul_(probabilities.unsqueeze(2)).sum(dim=1)


def categorical_cross_entropy(logits: th.Tensor, target_probabilities: th.Tensor) -> th.Tensor:
    return -(target_probabilities * logits.log_softmax(dim=1)).sum(dim=1)
