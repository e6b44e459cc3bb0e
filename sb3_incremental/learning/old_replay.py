"""What becomes of the transitions from before a growth, while they fade out and afterwards."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_incremental.learning.settling import Settling
from sb3_incremental.replay import Replay
from sb3_incremental.spaces import MASK_KEY, entries

#: Padding is worked out again whenever the new transitions have grown by this factor.
REPADDING_FACTOR = 4
#: A new feature is a flag or a small count if it has only these values, in so many observations.
SMALL_COUNTS = (0, 1, 2, 3)
JUDGED_OBSERVATIONS = 256
#: Old transitions count as true if their mean TD error is at most this many times that of the new ones.
TRUE_ERROR_RATIO = 1.5
#: The env's rules have changed if the old network errs this many times as much on new transitions as on old ones.
CHANGED_ERROR_RATIO = 6


def tend_old_replay(settling: Settling, replay: Replay, mean_error: Callable[[float], float]) -> None:
    """Pad old transitions while they fade, and then keep or drop them. Call this before a round of updates.

    :param mean_error: Gives the network's mean TD error for old actions, on a batch with this share of old transitions.
    """
    if settling.old_replay == "keep" or replay.n_old == 0 or replay.n_new == 0:
        return
    is_first_round = settling.padded_at == 0
    if is_first_round and settling.slow_fading and mean_error(0.0) > CHANGED_ERROR_RATIO * mean_error(1.0):
        settling.slow_fading = 0
    if settling.old_replay == "drop":
        replay.drop_old()
    elif settling.steps >= settling.fading:
        # The network has stopped learning from them, so it explains them only if they agree with the new ones.
        is_true = settling.old_replay == "auto" and mean_error(1.0) <= TRUE_ERROR_RATIO * mean_error(0.0)
        settling.old_replay = "keep" if is_true else "drop"
    elif replay.n_new >= REPADDING_FACTOR * settling.padded_at:
        _pad(settling, replay)


def _pad(settling: Settling, replay: Replay) -> None:
    settling.padded_at = replay.n_new
    padding = padding_for(replay)
    replay.set_padding(padding)
    if settling.old_replay != "auto":
        return
    if any(values[replay.padded[key]].any() for key, values in padding.items()):
        # With a guess in them, they cannot be true.
        settling.old_replay = "fade"
    elif settling.is_same_env:
        settling.old_replay = "keep"


def padding_for(replay: Replay) -> dict[str, np.ndarray]:
    """What the new features should read in old transitions.

    The old world had some value of a new sensor, and the best guess is its mean. But a flag or a small count
    stands for something that the old world lacked, so it stays at zero.
    """
    keys = replay.padded.keys() - {MASK_KEY}
    if not keys:
        return {}
    parts = entries(replay.buffer.observation_space)
    means = replay.feature_means("new")
    seen = entries(replay.some_observations(JUDGED_OBSERVATIONS, "new"))
    padding = {}
    for key in keys:
        if isinstance(parts[key], spaces.Discrete | spaces.MultiDiscrete):
            padding[key] = means[key]
            continue
        is_flag = np.isin(seen[key], SMALL_COUNTS).all(axis=0)
        padding[key] = np.where(is_flag, 0, means[key])
    return padding
