"""What a learner gets from replay."""

from typing import Any, NamedTuple


class Batch(NamedTuple):
    """Transitions to learn from, each with the target ``rewards + discounts * value(next_observations)``.

    The columns are NumPy arrays when they leave replay, and tensors by the time that a loss sees them.

    :param actions: Flat action indices, from 0.
    :param discounts: γ to the power of the steps taken, or 0 after a termination.
    :param weights: Each transition's factor in the loss, or None if all are 1.
    :param next_masks: The legal actions in the next state, or None if all are.
    :param best_next: Stands in for ``next_observations`` once the target network has been through them.
    """

    observations: Any
    actions: Any
    rewards: Any
    discounts: Any
    next_observations: Any
    weights: Any = None
    next_masks: Any = None
    best_next: Any = None

    def rows(self, index: slice) -> "Batch":
        """The batch of just these transitions."""
        return Batch(*[_rows_of(column, index) for column in self])


def _rows_of(column: Any, index: slice) -> Any:
    if column is None:
        return None
    if isinstance(column, dict):
        return {key: part[index] for key, part in column.items()}
    return column[index]
