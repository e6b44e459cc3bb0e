"""Where transitions go when a buffer changes its size or its number of envs, or loses some of them."""

from dataclasses import dataclass

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_incremental.replay.arrays import ObservationArray, at_slots, rows_by_age


@dataclass(frozen=True)
class Layout:
    """The ring of a new buffer, in terms of the slots of an old one.

    :param filled: How many of the rows hold transitions.
    :param old_rows: How many of those, from the oldest on, are from before the last growth.
    :param sources: The old slot of each new one, by row and env, or None if all stay where they are.
    :param cuts: Likewise, whether the transition below is no longer the one that followed.
    :param n_lost: How many transitions found no room.
    """

    rows: int
    n_envs: int
    filled: int
    pos: int
    old_rows: int
    sources: np.ndarray | None = None
    cuts: np.ndarray | None = None
    n_lost: int = 0

    def read(self, array: ObservationArray, rows: slice, rows_later: int = 0) -> np.ndarray:
        """What an array of the old buffer holds for some of the new rows, or holds so many rows after that."""
        if self.sources is None and not rows_later:
            return np.asarray(array[rows])
        if self.sources is None:
            slots = np.arange(rows.start * self.n_envs, rows.stop * self.n_envs).reshape(-1, self.n_envs)
        else:
            slots = self.sources[rows]
        old_rows, old_envs = array.shape[:2]
        return at_slots(array, (slots + rows_later * old_envs) % (old_rows * old_envs))


def plan_layout(old: ReplayBuffer, old_rows: int, rows: int, n_envs: int, kept: np.ndarray) -> Layout:
    """Lay the newest transitions of a buffer out in a ring of ``(rows, n_envs)``.

    :param old_rows: How many of its rows are from before the last growth. These stay apart from the others.
    :param kept: Whether to keep each of its filled slots, by row and env.
    """
    if (rows, n_envs) == (old.buffer_size, old.n_envs) and kept.all():
        return Layout(rows, n_envs, old.size(), old.pos, old_rows)
    kept = kept & whole_transitions(old)
    by_age = rows_by_age(old)
    slots = by_age[:, None] * old.n_envs + np.arange(old.n_envs)
    kept = kept[by_age]
    ended = old.dones[by_age] != 0

    new_part, new_cuts, new_lost = _lay_out(slots[old_rows:], kept[old_rows:], ended[old_rows:], rows, n_envs)
    room = rows - len(new_part)
    old_part, old_cuts, old_lost = _lay_out(slots[:old_rows], kept[:old_rows], ended[:old_rows], room, n_envs)
    sources = np.concatenate([old_part, new_part])
    cuts = np.concatenate([old_cuts, new_cuts])
    filled = len(sources)
    return Layout(rows, n_envs, filled, filled % rows, len(old_part), sources, cuts, old_lost + new_lost)


def whole_transitions(buffer: ReplayBuffer) -> np.ndarray:
    """Which filled slots hold a transition, by row and env."""
    whole = np.ones((buffer.size(), buffer.n_envs), bool)
    if buffer.optimize_memory_usage and buffer.full:
        # The oldest observation has made way for the newest next observation.
        whole[buffer.pos] = False
    return whole


def _lay_out(
    slots: np.ndarray, kept: np.ndarray, ended: np.ndarray, max_rows: int, n_envs: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """The sources and cuts for some consecutive rows, and how many of their transitions are lost."""
    n_kept = int(np.count_nonzero(kept))
    n_lost = max(n_kept - max_rows * n_envs, 0)
    kept = kept & (np.cumsum(kept).reshape(kept.shape) > n_lost)
    whole_rows = np.flatnonzero(kept.all(axis=1))
    is_one_block = kept[len(kept) - len(whole_rows) :].all() and len(whole_rows) * n_envs == n_kept - n_lost
    if n_envs == slots.shape[1] and is_one_block:
        return slots[whole_rows], np.zeros((len(whole_rows), n_envs), bool), n_lost

    places = _deal_episodes(kept, ended, n_envs)
    # A row must be whole, so the last one is filled up with repeats. That loses nothing.
    rows = -(-len(places) // n_envs)
    places = np.resize(places, (n_envs, rows)).T
    cuts = np.ones(places.shape, bool)
    cuts[:-1] = places[1:] != places[:-1] + slots.shape[1]
    return slots.reshape(-1)[places], cuts, n_lost


def _deal_episodes(kept: np.ndarray, ended: np.ndarray, n_envs: int) -> np.ndarray:
    """The flat places of the kept transitions, in an order that can be cut into a column for each env.

    Episodes are dealt out in turn from the oldest on, so they stay whole and each column runs from old to new.
    """
    starts = kept.copy()
    starts[1:] &= ended[:-1] | ~kept[:-1]
    ranks = np.cumsum(starts).reshape(starts.shape) * starts
    # Ranks rise down a column, so this gives each transition the rank of its episode's start.
    episodes = np.maximum.accumulate(ranks, axis=0)[kept] - 1
    return np.flatnonzero(kept)[np.lexsort((episodes, episodes % n_envs))]
