"""Incremental Atari (Ding, Jiang, Chen and Chen, AAAI 2023), and plain Atari by the same rules."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import roms
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.bounds import check_counts
from sb3_incremental.envs.atari_consoles import NativeConsole, PythonConsole, make_emulator
from sb3_incremental.envs.atari_game import Game, GameMonitor
from sb3_incremental.envs.atari_rules import Rules
from sb3_incremental.envs.atari_vector import FRAME_STACK, AtariVecEnv, NativeAtariVecEnv
from sb3_incremental.envs.wrappers import ExpandingActions
from sb3_incremental.names import unknown

N_ACTIONS = 18
N_FIRST_ACTIONS = 6
N_LATER_GROUPS = 3
V0_AND_V5_STICKINESS = 0.25
GAME_ID = re.compile(r"(?:ALE/)?(?P<title>.*?)(?:NoFrameskip|Deterministic)?(?:-v(?P<version>[045]))?", re.IGNORECASE)

GameMaker = Callable[[], gym.Env]
Wrap = Callable[[gym.Env], gym.Env]


def find_game(name: str) -> tuple[str, float]:
    """The ROM behind ``Boxing``, ``chopper_command`` or ``ALE/Boxing-v5``, and the id's chance of a sticky action."""
    titles = {rom: rom.title().replace("_", "") for rom in roms.get_all_rom_ids()}
    # ALE registers no id for a game that needs two players.
    playable = {rom: title for rom, title in titles.items() if f"ALE/{title}-v5" in gym.registry}
    parts = GAME_ID.fullmatch(str(name).strip())
    for rom, title in playable.items():
        if parts and re.sub(r"[\s_]", "", parts["title"]).lower() == title.lower():
            is_sticky = parts["version"] in ("0", "5")
            return rom, V0_AND_V5_STICKINESS if is_sticky else 0.0
    raise unknown("Atari game", name, playable.values())


def for_evaluation(rules: Rules) -> Rules:
    return replace(rules, terminal_on_life_loss=False, clip_reward=False)


def action_groups(group_seed: int = 0) -> list[list[int]]:
    """NOOP, FIRE and the four directions, then the other twelve actions in three random groups."""
    later = np.random.RandomState(group_seed).permutation(np.arange(N_FIRST_ACTIONS, N_ACTIONS))
    later_groups = [sorted(group.tolist()) for group in np.split(later, N_LATER_GROUPS)]
    return [list(range(N_FIRST_ACTIONS)), *later_groups]


@dataclass(frozen=True)
class AtariRecipe:
    """How to build a game. Every Atari env of this package is made here.

    :param groups: The actions that each stage unlocks.
    :param wrap_emulator: Wraps ALE's env, which takes one frame a step and gives colour screens.
    :param wrap_game: Wraps the preprocessed game.
    """

    rules: Rules
    groups: Sequence[Sequence[int]] | None = None
    render_mode: str | None = None
    wrap_emulator: Wrap | None = None
    wrap_game: Wrap | None = None
    monitor_kwargs: dict[str, Any] = field(default_factory=dict)

    def can_run_natively(self) -> bool:
        """A user's wrapper may change actions or reach for ``unwrapped.ale``, so it needs the Python console."""
        has_wrappers = self.wrap_emulator is not None or self.wrap_game is not None
        return NativeConsole.can_play(self.rules) and self.render_mode is None and not has_wrappers

    def make_game(self, native: bool = False, monitor_file: str | None = None) -> gym.Env:
        env: gym.Env = Game(self._make_console(native), self.rules)
        if self.groups:
            _check_groups_fit(self.rules.rom, env, self.groups)
            env = ExpandingActions(env, self.groups)
        if self.wrap_game is not None:
            env = self.wrap_game(env)
        return GameMonitor(env, monitor_file, **self.monitor_kwargs)

    def _make_console(self, native: bool) -> gym.Env:
        if native:
            return NativeConsole(self.rules)
        emulator: gym.Env = make_emulator(self.rules, self.render_mode)
        if self.wrap_emulator is not None:
            emulator = self.wrap_emulator(emulator)
        return PythonConsole(emulator, self.rules)

    def game_makers(self, n_envs: int, native: bool, monitor_dir: str | Path | None = None) -> list[GameMaker]:
        """One for each parallel env. They log to ``0.monitor.csv`` and so on, as those of ``make_vec_env`` do."""
        check_counts(n_envs=n_envs)
        makers: list[GameMaker] = []
        for rank in range(n_envs):
            monitor_file = None if monitor_dir is None else str(Path(monitor_dir) / str(rank))
            makers.append(partial(self.make_game, native, monitor_file))
        return makers


def _check_groups_fit(rom: str, env: gym.Env, groups: Sequence[Sequence[int]]) -> None:
    n_actions = len(env.get_wrapper_attr("get_action_meanings")())
    if sum(map(len, groups)) == N_ACTIONS and n_actions < N_ACTIONS:
        title = rom.title().replace("_", "")
        raise ValueError(
            f"Incremental Atari needs a game with all {N_ACTIONS} actions, such as Boxing, but {title} has "
            f"{n_actions}. Give it all of them with full_action_space=True."
        )


def recipe_of(
    game: str,
    groups: Sequence[Sequence[int]] | None,
    *,
    evaluation: bool,
    render_mode: str | None,
    full_action_space: bool,
    mode: int | None,
    difficulty: int | None,
) -> AtariRecipe:
    """The recipe for these arguments of :func:`make_atari_vec_env`."""
    rom, stickiness = find_game(game)
    rules = Rules(
        rom=rom,
        repeat_action_probability=stickiness,
        full_action_space=full_action_space,
        mode=mode,
        difficulty=difficulty,
    )
    if evaluation:
        rules = for_evaluation(rules)
    return AtariRecipe(rules, groups, render_mode)


class IncrementalAtariEnv(gym.Wrapper):
    """``IncrementalAtari-v0``: one game of :func:`make_incremental_atari_env`, with its frames not yet stacked."""

    metadata = ale_py.AtariEnv.metadata | {"render_fps": 15}

    def __init__(
        self,
        game: str = "Boxing",
        group_seed: int = 0,
        evaluation: bool = False,
        render_mode: str | None = None,
        full_action_space: bool = False,
        mode: int | None = None,
        difficulty: int | None = None,
    ) -> None:
        recipe = recipe_of(
            game,
            action_groups(group_seed),
            evaluation=evaluation,
            render_mode=render_mode,
            full_action_space=full_action_space,
            mode=mode,
            difficulty=difficulty,
        )
        super().__init__(recipe.make_game())


def make_atari_vec_env(
    game: str,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    evaluation: bool = False,
    render_mode: str | None = None,
    groups: Sequence[Sequence[int]] | None = None,
    frame_stack: int = FRAME_STACK,
    full_action_space: bool = False,
    mode: int | None = None,
    difficulty: int | None = None,
) -> VecEnv:
    """Any Atari game with SB3's preprocessing, as stacks of shape (4, 84, 84). One step is four frames.

    :param game: A name or a gymnasium id. v0 and v5 ids have sticky actions.
    :param evaluation: Play whole games for raw rewards. Otherwise rewards are clipped and each life is an episode.
    :param render_mode: ``"human"`` or ``"rgb_array"``.
    :param groups: The actions that each stage unlocks.
    :param frame_stack: The number of frames in an observation.
    :param full_action_space: Offer all 18 actions, and not just those that the game uses.
    :param mode: ALE's variant of the game.
    :param difficulty: ALE's difficulty switch.
    """
    recipe = recipe_of(
        game,
        groups,
        evaluation=evaluation,
        render_mode=render_mode,
        full_action_space=full_action_space,
        mode=mode,
        difficulty=difficulty,
    )
    native = recipe.can_run_natively()
    vec_env_class = NativeAtariVecEnv if native else AtariVecEnv
    env = vec_env_class(recipe.game_makers(n_envs, native), frame_stack)
    if seed is not None:
        env.seed(seed)
    return env


def make_incremental_atari_env(
    game: str,
    n_envs: int = 1,
    seed: int | None = None,
    *,
    group_seed: int = 0,
    evaluation: bool = False,
    render_mode: str | None = None,
    frame_stack: int = FRAME_STACK,
    full_action_space: bool = False,
    mode: int | None = None,
    difficulty: int | None = None,
) -> VecEnv:
    """A game that starts with 6 actions and grows to 10, 14 and 18. Other options are as in :func:`make_atari_vec_env`.

    :param group_seed: Decides which actions come when. It is apart from ``seed`` so that training and evaluation agree.
    """
    return make_atari_vec_env(
        game,
        n_envs,
        seed,
        evaluation=evaluation,
        render_mode=render_mode,
        groups=action_groups(group_seed),
        frame_stack=frame_stack,
        full_action_space=full_action_space,
        mode=mode,
        difficulty=difficulty,
    )
