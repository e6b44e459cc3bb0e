"""Incremental Atari (Ding, Jiang, Chen and Chen, AAAI 2023), and plain Atari on the same fast env."""

import re
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import roms
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, VecTransposeImage

from sb3_incremental.envs.atari_vector import FRAME_STACK, MAX_FRAMES, NativeAtariVecEnv
from sb3_incremental.envs.wrappers import ExpandingActions
from sb3_incremental.names import unknown

N_ACTIONS = 18
N_FIRST_ACTIONS = 6
N_LATER_GROUPS = 3
V0_AND_V5_STICKINESS = 0.25


def find_game(name: str) -> tuple[str, float]:
    """The ROM behind ``Boxing``, ``chopper_command``, ``ALE/Boxing-v5`` and the like, and the id's sticky-
    action probability.
    """
    stem, version = re.fullmatch(r"(?:ALE/)?(.*?)(?:NoFrameskip|Deterministic)?(?:-v([045]))?", name).groups()  # type: ignore[union-attr]
    by_plain_name = {rom.replace("_", ""): rom for rom in roms.get_all_rom_ids()}
    rom = by_plain_name.get(re.sub(r"[\s_]", "", stem.lower()))
    if rom is None:
        raise unknown("Atari game", name, [rom.title().replace("_", "") for rom in by_plain_name.values()])
    return rom, V0_AND_V5_STICKINESS if version in ("0", "5") else 0.0


def action_groups(group_seed: int = 0) -> list[list[int]]:
    """NOOP, FIRE and the four directions, then the other twelve actions in three random groups."""
    later = np.random.RandomState(group_seed).permutation(np.arange(N_FIRST_ACTIONS, N_ACTIONS))
    return [list(range(N_FIRST_ACTIONS)), *(sorted(group.tolist()) for group in np.split(later, N_LATER_GROUPS))]


def _check_full_action_set(game: str, n_actions: int) -> None:
    if n_actions != N_ACTIONS:
        raise ValueError(
            f"Incremental Atari needs a game with all {N_ACTIONS} actions, such as Boxing, but {game} has {n_actions}."
        )


def _wrapped_game(game: str, evaluation: bool, render_mode: str | None) -> gym.Env:
    rom, stickiness = find_game(game)
    emulator = ale_py.AtariEnv(
        rom,
        frameskip=1,
        repeat_action_probability=stickiness,
        max_num_frames_per_episode=MAX_FRAMES,
        render_mode=render_mode,
    )
    return AtariWrapper(Monitor(emulator), terminal_on_life_loss=not evaluation, clip_reward=not evaluation)


class IncrementalAtariEnv(ExpandingActions):
    """``IncrementalAtari-v0``: one game behind SB3's ``AtariWrapper``, with frames not yet stacked."""

    metadata = ale_py.AtariEnv.metadata | {"render_fps": 15}

    def __init__(
        self, game: str = "Boxing", group_seed: int = 0, evaluation: bool = False, render_mode: str | None = None
    ) -> None:
        env = _wrapped_game(game, evaluation, render_mode)
        _check_full_action_set(game, int(env.action_space.n))  # type: ignore[attr-defined]
        super().__init__(env, action_groups(group_seed))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            # A seed asks for a new game, where SB3's wrapper would go on with the next life.
            self.set_wrapper_attr("was_real_done", True)
        return super().reset(seed=seed, options=options)


def make_atari_vec_env(
    game: str,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    evaluation: bool = False,
    render_mode: str | None = None,
    groups: list[list[int]] | None = None,
) -> VecEnv:
    """Any Atari game with SB3's preprocessing, as stacks of shape (4, 84, 84). One step is four frames.

    :param game: A name or a gymnasium id. v0 and v5 ids have sticky actions.
    :param evaluation: Play whole games for raw rewards. Otherwise rewards are clipped and each life is an episode.
    :param render_mode: The native emulator cannot draw, so with a render mode SB3's own wrappers run the game.
    :param groups: The actions that each stage unlocks.
    """
    if render_mode is None:
        rom, stickiness = find_game(game)
        env: VecEnv = NativeAtariVecEnv(rom, n_envs, stickiness=stickiness, evaluation=evaluation, groups=groups)
        if seed is not None:
            env.seed(seed)
        return env

    def make_env() -> gym.Env:
        env = _wrapped_game(game, evaluation, render_mode)
        return ExpandingActions(env, groups) if groups else env

    env = make_vec_env(make_env, n_envs, seed)
    return VecTransposeImage(VecFrameStack(env, FRAME_STACK))


def make_incremental_atari_env(
    game: str, n_envs: int = 1, seed: int | None = None, *, group_seed: int = 0, **options: Any
) -> VecEnv:
    """A game that starts with 6 actions and grows to 10, 14 and 18. Takes the options of :func:`make_atari_vec_env`.

    :param group_seed: Decides which actions come when. It is apart from ``seed`` so that training and evaluation agree.
    """
    _check_full_action_set(game, len(ale_py.AtariEnv(find_game(game)[0]).get_action_meanings()))
    return make_atari_vec_env(game, n_envs, seed, groups=action_groups(group_seed), **options)
