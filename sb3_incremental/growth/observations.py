"""Moving stored observations, and the statistics that normalise them, into a larger space."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.view import View
from sb3_incremental.spaces import entries, unit_shape


def pad_entry(growth: Growth, key: str, old: np.ndarray | None, shape: tuple[int, ...], filled: int) -> np.ndarray:
    """One entry of many old observations, as the new env would show it with its new features at zero.

    :param old: None if the entry is new.
    :param shape: The leading axes, along which the observations lie.
    :param filled: How many rows hold data. The others are not touched, so they take no memory.
    """
    space = entries(growth.new_space)[key]
    if old is not None and not growth.changes_entry(key):
        return old
    new = np.zeros((*shape, *get_obs_shape(space)), space.dtype)
    if old is None:
        return new
    index = growth.features[key].index
    if isinstance(space, spaces.Discrete):
        new[:filled] = index[old[:filled]]
    else:
        by_unit = new.reshape(*shape, *unit_shape(space))[:filled]
        where = (slice(None),) * len(shape) + (index if growth.features[key].moves else slice(len(index)),)
        by_unit[where] = old.reshape(*shape, *unit_shape(entries(growth.old_space)[key]))[:filled]
    return new


def probe_observations(observation_space: spaces.Space, known: View, count: int) -> dict[str, np.ndarray]:
    """The entries of some arbitrary observations, as replay would hold them. No shared generator is used."""
    rng, probes = np.random.default_rng(0), {}
    for key, space in entries(observation_space).items():
        shape: Any = (count, *get_obs_shape(space))
        if isinstance(space, spaces.Discrete):
            values = rng.choice(known.features.get(key, [0]), shape)
        elif isinstance(space, spaces.MultiDiscrete):
            values = rng.integers(space.nvec, size=shape)
        else:
            values = rng.uniform(0, 255 if is_image_space(space) else 2, shape)
        probes[key] = values.astype(space.dtype)
    return probes


def carry_statistics(old: VecNormalize, new: VecNormalize, growth: Growth, known: View) -> None:
    """Give ``new`` the running statistics of the features in ``known``, and start the others afresh.

    Counts become one per feature: under the old count, a new feature's scale would take as
    many steps to settle as have gone before.
    """
    new.ret_rms = copy.deepcopy(old.ret_rms)
    if not (old.norm_obs and new.norm_obs):
        return
    before = dict(entries(old.obs_rms))
    grown: dict[str, Any] = {}
    for key in entries(new.obs_rms):
        space = entries(growth.new_space)[key]
        # One imagined sample of variance 1 keeps the first real ones from being blown up.
        grown[key] = fresh = RunningMeanStd(shape=space.shape)
        fresh.count = np.ones(space.shape)  # type: ignore[assignment]
        if key in before and key in known.features:
            old_space, units = entries(growth.old_space)[key], known.features[key]
            for name in ("mean", "var", "count"):
                values = np.broadcast_to(getattr(before[key], name), old_space.shape).reshape(unit_shape(old_space))
                getattr(fresh, name).reshape(unit_shape(space))[growth.features[key].index[units]] = values[units]
    new.obs_rms = grown if isinstance(new.obs_rms, dict) else next(iter(grown.values()))
