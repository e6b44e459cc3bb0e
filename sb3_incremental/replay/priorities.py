"""Proportional prioritised sampling (Schaul et al., 2016)."""

import math
from itertools import pairwise

import numpy as np

# A wide tree has few levels, and NumPy's cost is per level, not per element.
FAN_OUT = 32
# The top level is one row of up to this many nodes, which all searches share.
MAX_TOP = 1024
# Rounding must never lead a search past the last node that has any weight.
NEARLY_ALL = 1 - 1e-12
MIN_PRIORITY = 1e-6
DIVERGED = "The loss is no longer finite, so training has diverged. Lower the learning rate."


class SumTree:
    """Non-negative weights that can be changed, and searched by their running sum, in logarithmic time."""

    def __init__(self, size: int) -> None:
        #: From the leaves up. Each level has a row for each node of the level above.
        self._levels: list[np.ndarray] = []
        while size > MAX_TOP:
            size = math.ceil(size / FAN_OUT)
            self._levels.append(np.zeros((size, FAN_OUT)))
        self._levels.append(np.zeros((1, size)))

    @property
    def weights(self) -> np.ndarray:
        return self._levels[0].ravel()

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, index: np.ndarray, weights: np.ndarray | float) -> None:
        self.weights[index] = weights
        for below, above in pairwise(self._levels):
            index = index // FAN_OUT
            if len(index) > len(below):
                index = np.arange(index.min(), index.max() + 1)
            # Summing afresh, instead of adding differences, lets no rounding error build up.
            above.put(index, below.take(index, axis=0).sum(axis=1))

    def sum_before(self, index: int) -> float:
        """The sum of the weights at all lower indices."""
        total = 0.0
        for level in self._levels[:-1]:
            index, child = divmod(index, FAN_OUT)
            total += level[index, :child].sum()
        return float(total + self._levels[-1][0, :index].sum())

    def find(self, masses: np.ndarray) -> np.ndarray:
        """For each mass below the total, the first index at which the running sum exceeds it."""
        nodes = self._levels[-1][0]
        running = nodes.cumsum()
        masses = np.minimum(masses, running[-1] * NEARLY_ALL)
        index = running.searchsorted(masses, side="right")
        chosen = index
        row_starts = np.arange(0, len(masses) * FAN_OUT, FAN_OUT)
        for level in reversed(self._levels[:-1]):
            within_node = masses - running.take(chosen) + nodes.take(chosen)
            nodes = level.take(index, axis=0)
            running = nodes.cumsum(axis=1)
            masses = np.minimum(np.maximum(within_node, 0), running[:, -1] * NEARLY_ALL)
            child = (running > masses[:, None]).argmax(axis=1)
            chosen = row_starts + child
            index = index * FAN_OUT + child
        return index


class Priorities:
    """Draws slots in proportion to ``error ** exponent``. A new slot gets the highest priority seen so far."""

    def __init__(self, size: int, exponent: float) -> None:
        self.exponent = exponent
        self.highest = 1.0
        self._tree = SumTree(size)
        self._new_slots: list[int] = []
        #: The slots below this one have a priority.
        self._n_slots = 0

    @property
    def tree(self) -> SumTree:
        self._enter_new_slots()
        return self._tree

    def _enter_new_slots(self) -> None:
        # New slots enter together: one update of the tree costs the same for one slot as for dozens.
        if self._new_slots:
            self._tree.set(np.array(self._new_slots), self.highest)
            self._new_slots = []

    def add(self, slots: range) -> None:
        if len(self._new_slots) > FAN_OUT**2:
            self._enter_new_slots()
        self._new_slots += slots
        if slots.start == self._n_slots:
            self._n_slots = slots.stop

    def weights(self, n_slots: int) -> np.ndarray:
        """The priorities of a buffer that holds so many transitions."""
        self.cover(n_slots)
        return self.tree.weights[:n_slots]

    def restore(self, weights: np.ndarray, highest: float) -> None:
        """Give the first slots of a new tree these priorities."""
        self._tree.set(np.arange(len(weights)), weights)
        self.highest = highest
        self._n_slots = len(weights)

    def cover(self, n_slots: int) -> None:
        """Have priorities for just the first slots. This catches up with a buffer that was filled without ``add``."""
        if n_slots > self._n_slots:
            self.tree.set(np.arange(self._n_slots, n_slots), self.highest)
        elif n_slots < self._n_slots:
            self.tree.set(np.arange(n_slots, self._n_slots), 0.0)
        self._n_slots = n_slots

    def sample(self, batch_size: int, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """One slot from each of ``batch_size`` equal shares of the total, and importance weights whose largest is 1."""
        tree = self.tree
        slots = tree.find(_stratified(batch_size, tree.total))
        return slots, importance_weights(tree.weights[slots], beta)

    def sample_between(self, count: int, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Slots from a part of the ring, and their priorities as multiples of the mean in that part."""
        tree = self.tree
        lowest = tree.sum_before(start)
        mass = (tree.sum_before(stop) - lowest) % tree.total
        slots = tree.find((lowest + _stratified(count, mass)) % tree.total)
        mean = mass / ((stop - start) % self._n_slots)
        return slots, tree.weights[slots] / mean

    def update(self, slots: np.ndarray, errors: np.ndarray) -> None:
        priorities = (np.abs(errors, dtype=np.float64) + MIN_PRIORITY) ** self.exponent
        highest = float(priorities.max())
        if not math.isfinite(highest):
            raise FloatingPointError(DIVERGED)
        self.tree.set(slots, priorities)
        self.highest = max(self.highest, highest)


def importance_weights(priorities: np.ndarray, beta: float) -> np.ndarray:
    return ((priorities.min() / priorities) ** beta).astype(np.float32)


def _stratified(count: int, total: float) -> np.ndarray:
    """A random number from each of ``count`` equal parts of the range up to ``total``."""
    return (np.arange(count) + np.random.random(count)) * (total / max(count, 1))
