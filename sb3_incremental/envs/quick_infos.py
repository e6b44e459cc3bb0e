"""Sparing ``DummyVecEnv`` its deep copies of observations and infos, which cost more than a step of a small env."""

from collections import OrderedDict
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

IMMUTABLE = frozenset((bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64))


class _Observations(OrderedDict):
    def __deepcopy__(self, memo: dict[int, Any]) -> OrderedDict:
        return OrderedDict([(key, _copy(array, memo)) for key, array in self.items()])


class _Infos(list):
    def __deepcopy__(self, memo: dict[int, Any]) -> list[Any]:
        return [_copy_info(info, memo) for info in self]


def _copy_info(info: Any, memo: dict[int, Any]) -> Any:
    if type(info) is not dict:
        return deepcopy(info, memo)
    copy = info.copy()
    for key, value in info.items():
        if type(value) not in IMMUTABLE:
            copy[key] = _copy(value, memo)
    return copy


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if type(value) is dict and IMMUTABLE.issuperset(map(type, value.values())):
        return value.copy()
    return deepcopy(value, memo)


def copy_infos_quickly(env: VecEnv) -> None:
    """The env's results stay as they were: whatever could change in place is still copied."""
    inner = env.unwrapped
    if isinstance(inner, DummyVecEnv):
        inner.buf_obs = _Observations(inner.buf_obs)
        inner.buf_infos = _Infos(inner.buf_infos)
