"""Recognising the configs that the fast Atari env can stand in for."""

from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.envs import make_atari_vec_env, make_incremental_atari_env
from sb3_incremental.envs.atari_vector import FRAME_STACK

INCREMENTAL_ATARI = "IncrementalAtari-v0"
ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"


def _wrappers(hyperparams: dict[str, Any]) -> list[Any]:
    wrappers = hyperparams.get("env_wrapper") or []
    return wrappers if isinstance(wrappers, list) else [wrappers]


def without_second_wrapper(env_id: str, hyperparams: dict[str, Any]) -> dict[str, Any]:
    """Incremental Atari has SB3's wrapper inside it, and the zoo's ``atari`` entries would add it again."""
    if env_id != INCREMENTAL_ATARI or ATARI_WRAPPER not in _wrappers(hyperparams):
        return hyperparams
    return hyperparams | {
        "env_wrapper": [wrapper for wrapper in _wrappers(hyperparams) if wrapper != ATARI_WRAPPER] or None
    }


def fast_atari_env(
    env_id: str, hyperparams: dict[str, Any], env_kwargs: dict[str, Any], **options: Any
) -> VecEnv | None:
    """None unless the config asks for just the standard preprocessing."""
    if (
        hyperparams.get("frame_stack") != FRAME_STACK
        or hyperparams.get("normalize")
        or hyperparams.get("vec_env_wrapper")
    ):
        return None
    if env_id == INCREMENTAL_ATARI:
        arguments: dict[str, Any] = {"game": "Boxing"} | options | env_kwargs
        return None if _wrappers(hyperparams) else make_incremental_atari_env(**arguments)
    is_standard = ExperimentManager.is_atari(env_id) and _wrappers(hyperparams) == [ATARI_WRAPPER]
    return (
        make_atari_vec_env(env_id, **options, **env_kwargs)
        if is_standard and set(env_kwargs) <= {"render_mode"}
        else None
    )
