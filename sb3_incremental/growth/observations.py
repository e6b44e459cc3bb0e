"""Moving stored observations, and the statistics that normalise them, into a larger space."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space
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


def read_statistics(env: VecNormalize | None) -> dict[str, Any] | None:
    """The running statistics of returns and of each observation entry, as plain dicts."""
    if env is None:
        return None
    observations = entries(env.obs_rms) if env.norm_obs else {}
    return copy.deepcopy(
        {"returns": vars(env.ret_rms), "observations": {key: vars(rms) for key, rms in observations.items()}}
    )


def carry_statistics(old: dict[str, Any], new: VecNormalize, growth: Growth, known: View) -> None:
    """Give ``new`` the old statistics of the features in ``known``, and start the others afresh.

    Counts become one per feature: under the old count, a new feature's scale would take as
    many steps to settle as have gone before.
    """
    vars(new.ret_rms).update({name: np.float64(value) for name, value in old["returns"].items()})
    for key, rms in entries(new.obs_rms).items() if new.norm_obs else ():
        space = entries(growth.new_space)[key]
        # One imagined sample of variance 1 keeps the first real ones from being blown up.
        rms.mean, rms.var, rms.count = np.zeros(space.shape), np.ones(space.shape), np.ones(space.shape)
        if key in known.features:
            old_space, units = entries(growth.old_space)[key], known.features[key]
            for name, values in old["observations"].get(key, {}).items():
                by_unit = np.broadcast_to(values, old_space.shape).reshape(unit_shape(old_space))
                getattr(rms, name).reshape(unit_shape(space))[growth.features[key].index[units]] = by_unit[units]
