"""Sparing ``DummyVecEnv`` the deep copy of its infos, which costs more than a step of a small env."""

from copy import deepcopy
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

IMMUTABLE = frozenset((bool, int, float, str, type(None)))


class _Infos(list):
    def __deepcopy__(self, memo: dict[int, Any]) -> list[Any]:
        return [
            info.copy()
            if type(info) is dict and IMMUTABLE.issuperset(map(type, info.values()))
            else deepcopy(info, memo)
            for info in self
        ]


def copy_infos_quickly(env: VecEnv) -> None:
    """The env's results stay as they were: an info is still copied deeply if it holds anything that could change."""
    if isinstance(env.unwrapped, DummyVecEnv):
        env.unwrapped.buf_infos = _Infos(env.unwrapped.buf_infos)
