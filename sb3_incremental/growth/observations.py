"""Moving stored observations, and the statistics that normalise them, into a larger space."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.view import View
from sb3_incremental.spaces import entries


def pad_entry(growth: Growth, key: str, old: np.ndarray | None, shape: tuple[int, ...], filled: int) -> np.ndarray:
    """One entry of many old observations, as the new env would show it with its new features at zero.

    :param old: None if the entry is new.
    :param shape: The leading axes, along which the observations lie.
    :param filled: How many rows hold data. The others are not touched, so they take no memory.
    """
    space = entries(growth.new_space)[key]
    if old is not None and not growth.entries[key].changes:
        return old
    new = np.zeros((*shape, *get_obs_shape(space)), space.dtype)
    if old is not None:
        growth.entries[key].carry(old[:filled], out=new[:filled])
    return new


def probe_observations(observation_space: spaces.Space, known: View, count: int) -> dict[str, np.ndarray]:
    """The entries of some arbitrary observations, as replay would hold them. No shared generator is used."""
    rng, probes = np.random.default_rng(0), {}
    for key, space in entries(observation_space).items():
        shape: Any = (count, *get_obs_shape(space))
        if isinstance(space, spaces.Discrete):
            values = rng.choice(known.elements.get(key, [0]), shape) + space.start
        elif isinstance(space, spaces.MultiDiscrete):
            values = rng.integers(space.nvec, size=shape) + space.start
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
    Normalization.from_json(old).grown(growth, known, new).applied_to(new)
