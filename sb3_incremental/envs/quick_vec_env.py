"""``DummyVecEnv`` without its general deep copies, which cost more than a step of a small env."""

from collections import OrderedDict
from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn
from stable_baselines3.common.vec_env.util import dict_to_obs

IMMUTABLE = frozenset((bool, int, float, str, type(None), np.bool_, np.int64, np.float32, np.float64))


class QuickDummyVecEnv(DummyVecEnv):
    """Gives the same results and keeps the same buffers. Whatever could change in place is still copied."""

    #: Unless observations are Dicts or Tuples, the only key is None.
    buf_obs: OrderedDict[Any, np.ndarray]

    def step_wait(self) -> VecEnvStepReturn:
        observations = self.buf_obs.get(None)
        for index, env in enumerate(self.envs):
            observation, reward, terminated, truncated, info = env.step(self.actions[index])
            info["TimeLimit.truncated"] = truncated and not terminated
            self.buf_rews[index] = reward
            self.buf_dones[index] = terminated or truncated
            self.buf_infos[index] = info
            if terminated or truncated:
                info["terminal_observation"] = observation
                observation, self.reset_infos[index] = env.reset()
            if observations is None:
                self._save_obs(index, observation)
            else:
                observations[index] = observation
        infos = list(map(_copy_info, self.buf_infos))
        return self._obs_from_buf(), self.buf_rews.copy(), self.buf_dones.copy(), infos

    def _obs_from_buf(self) -> VecEnvObs:
        if None in self.buf_obs:
            return self.buf_obs[None].copy()
        copies = {key: buffer.copy() for key, buffer in self.buf_obs.items()}
        return dict_to_obs(self.observation_space, copies)


def _copy_info(info: Any) -> Any:
    if type(info) is not dict:
        return deepcopy(info)
    copy = info.copy()
    for key, part in info.items():
        if type(part) not in IMMUTABLE:
            copy[key] = _copy_part(part)
    return copy


def _copy_part(part: Any) -> Any:
    if type(part) is np.ndarray and not part.dtype.hasobject:
        return part.copy("K")
    if type(part) is dict and IMMUTABLE.issuperset(map(type, part.values())):
        return part.copy()
    return deepcopy(part)


def quicken(env: VecEnv) -> None:
    """Make a plain ``DummyVecEnv`` a quick one, under whatever wrappers it has. A subclass is left as it is."""
    inner = env.unwrapped
    if type(inner) is DummyVecEnv:
        inner.__class__ = QuickDummyVecEnv
