"""What a learner gets from replay."""

from typing import Any, NamedTuple


class Batch(NamedTuple):
    """Transitions to learn from, each with the target ``rewards + discounts * value(next_observations)``.

    The columns are NumPy arrays when they leave replay, and tensors by the time that a loss sees them.

    :param actions: Flat action indices, from 0.
    :param discounts: γ to the power of the steps taken, or 0 after a termination.
    :param weights: Each transition's factor in the loss, or None if all are 1.
    :param next_masks: The legal actions in the next state, or None if all are.
    """

    observations: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_observations: Any
    weights: Any = None
    next_masks: Any = None
