"""The first steps of growing any model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Integral

import gymnasium as gym
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.growth.change import GrowthError
from sb3_incremental.growth.normalization import Normalization

#: The sizes of the hidden layers. An actor-critic may have a dict of them, as in SB3.
NetArch = Sequence[int] | Mapping[str, Sequence[int]]


def env_to_grow_to(env: GymEnv | str, normalization: Normalization | None, verbose: int) -> VecEnv:
    """The env as the grown model will hold it. A ``VecNormalize`` is added if the model needs one, but not filled."""
    vec_env = BaseAlgorithm._wrap_env(gym.make(env) if isinstance(env, str) else env, verbose)
    if normalization is not None:
        return normalization.around(vec_env)
    normalizer = unwrap_vec_normalize(vec_env)
    if normalizer is not None and normalizer.norm_obs:
        raise GrowthError(
            "The new env is under VecNormalize, and the model has no statistics. If it was trained without, leave "
            "the wrapper out. Otherwise load SB3's zip with env=VecNormalize.load(path, old_env)."
        )
    return vec_env


def checked_net_arch(net_arch: NetArch | None) -> NetArch | None:
    """The same sizes in the plain lists that SB3 takes."""
    if net_arch is None:
        return None
    if isinstance(net_arch, Mapping):
        return {name: _checked_sizes(sizes) for name, sizes in net_arch.items()}
    return _checked_sizes(net_arch)


def _checked_sizes(sizes: Sequence[int]) -> list[int]:
    if not isinstance(sizes, Sequence) or not all(isinstance(size, Integral) and size > 0 for size in sizes):
        raise GrowthError(f"net_arch must list the size of each hidden layer, as in [256, 256]; got {sizes!r}.")
    return [int(size) for size in sizes]


@contextmanager
def refusing() -> Iterator[None]:
    """Report as a ``GrowthError`` what SB3, torch or a check refuses about the new env."""
    try:
        yield
    except GrowthError:
        raise
    except (ValueError, AssertionError, LookupError, RuntimeError) as error:
        raise GrowthError(
            str(error) if isinstance(error, ValueError) else f"{type(error).__name__}: {error}"
        ) from error


@contextmanager
def seeded_torch(offset: int) -> Iterator[None]:
    """Draw new weights from a stream of their own, so that a growth, even a failed one, shifts nothing else."""
    with th.random.fork_rng(devices=[]):
        th.default_generator.manual_seed((th.initial_seed() + offset + 1) % 2**63)
        yield
