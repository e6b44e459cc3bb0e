"""Proportional prioritised sampling (Schaul et al., 2016)."""

import numpy as np

# A wide tree has few levels, and NumPy's cost is per level, not per element.
FAN_OUT = 32
MIN_PRIORITY = 1e-6
DIVERGED = "The loss is no longer finite, so training has diverged. Lower the learning rate."


class SumTree:
    """Non-negative weights that can be changed, and searched by their running sum, in logarithmic time."""

    def __init__(self, size: int) -> None:
        #: From the leaves up. Each level has shape (nodes above, FAN_OUT).
        self._levels: list[np.ndarray] = []
        while size > 1 or not self._levels:
            size = -(-size // FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))

    @property
    def weights(self) -> np.ndarray:
        return self._levels[0].reshape(-1)

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, index: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[index] = weights
        for below, above in zip(self._levels, self._levels[1:], strict=False):
            index = index // FAN_OUT
            if len(index) > len(below):
                index = np.unique(index)
            # Summing afresh, instead of adding differences, lets no rounding error build up.
            above.reshape(-1)[index] = below.take(index, axis=0).sum(axis=1)

    def find(self, masses: np.ndarray) -> np.ndarray:
        """For each mass below the total, the first index at which the running sum exceeds it."""
        index, rows = np.zeros(len(masses), np.int64), np.arange(len(masses))
        for level in reversed(self._levels):
            children = level.take(index, axis=0)
            running = children.cumsum(axis=1)
            # Rounding must never lead past the last child that has any weight.
            masses = np.minimum(masses, running[:, -1] * (1 - 1e-12))
            child = (running > masses[:, None]).argmax(axis=1)
            masses = np.maximum(masses - running[rows, child] + children[rows, child], 0)
            index = index * FAN_OUT + child
        return index


class Priorities:
    """Draws slots in proportion to ``error ** exponent``. A new slot gets the highest priority seen so far."""

    def __init__(self, size: int, exponent: float) -> None:
        self.exponent = exponent
        self.highest = 1.0
        self._tree = SumTree(size)
        self._new_slots: list[int] = []

    @property
    def tree(self) -> SumTree:
        # New slots enter together: one update of the tree costs the same for one slot as for dozens.
        if self._new_slots:
            self._tree.set(np.array(self._new_slots), self.highest)
            self._new_slots = []
        return self._tree

    def add(self, slots: range) -> None:
        if len(self._new_slots) > FAN_OUT**2:
            _ = self.tree
        self._new_slots += slots

    def sample(self, batch_size: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """One slot from each of ``batch_size`` equal shares of the total, and importance weights whose largest is 1."""
        tree = self.tree
        slots = tree.find((np.arange(batch_size) + np.random.random(batch_size)) * (tree.total / batch_size))
        priorities = tree.weights[slots]
        return slots, ((priorities.min() / priorities) ** beta).astype(np.float32)

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors, dtype=np.float64) + MIN_PRIORITY) ** self.exponent
        highest = float(priorities.max())
        if not np.isfinite(highest):
            raise FloatingPointError(DIVERGED)
        self.tree.set(slots, priorities)
        self.highest = max(self.highest, highest)
