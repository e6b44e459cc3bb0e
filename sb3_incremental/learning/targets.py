"""What a value is trained towards, as pure functions of one batch. Actions lie along the last axis."""

import torch as th


def pick(outputs: th.Tensor, actions: th.Tensor) -> th.Tensor:
    """The outputs for one action in each row: (batch, ..., actions) to (batch, ...)."""
    ones = [1] * (outputs.ndim - 1)
    index = actions.view(-1, *ones).expand(*outputs.shape[:-1], 1)
    return outputs.gather(-1, index).squeeze(-1)


def best_next(outputs: th.Tensor, scores: th.Tensor, masks: th.Tensor | None = None) -> th.Tensor:
    """The target network's ``outputs`` for the legal action with the highest score.

    Q-learning scores actions by those same outputs. Double Q-learning scores them by the online
    network (van Hasselt et al., 2016).
    """
    if masks is not None:
        scores = scores.masked_fill(~masks, -th.inf)
    return pick(outputs, scores.argmax(dim=1))


def bootstrapped(rewards: th.Tensor, discounts: th.Tensor, following: th.Tensor) -> th.Tensor:
    """r + γⁿ·v for a value in each row, or for each quantile or atom in it. A termination has a discount of 0."""
    if following.ndim == 2:
        rewards = rewards.unsqueeze(1)
        discounts = discounts.unsqueeze(1)
    return th.addcmul(rewards, discounts, following)


def advantage_rewards(rewards: th.Tensor, values: th.Tensor, actions: th.Tensor, share: float) -> th.Tensor:
    """Rewards less a share of each action's gap to the best in its state (Bellemare et al., 2016)."""
    gaps = values.amax(dim=1) - pick(values, actions)
    return rewards - share * gaps


def weighted_mean(losses: th.Tensor, weights: th.Tensor | None) -> th.Tensor:
    """The mean of ``weights * losses``, in fewer operations."""
    shares = th.full_like(losses, 1 / len(losses))
    if weights is not None:
        shares = shares * weights
    return th.dot(losses, shares)
