"""Turning a config for an Atari id into an env that plays by the same rules as the library's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator
from rl_zoo3.utils import get_class_by_name, get_wrapper_class
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage

from sb3_incremental.envs.atari import (
    AtariRecipe,
    GameMaker,
    IncrementalAtariEnv,
    action_groups,
    find_game,
    for_evaluation,
    recipe_of,
)
from sb3_incremental.envs.atari_consoles import INT32_MAX
from sb3_incremental.envs.atari_rules import Rules
from sb3_incremental.envs.atari_vector import NativeAtariVecEnv
from sb3_incremental.names import unknown
from sb3_incremental.signatures import signature_of
from sb3_incremental.zoo.expressions import value_of
from sb3_incremental.zoo.keys import Config

#: The options of ALE's env that :class:`Rules` has under the same name.
EMULATOR_RULES = ("mode", "difficulty", "repeat_action_probability", "full_action_space")
#: The options of ALE's env that the preprocessing depends on.
FIXED_OPTIONS = {"obs_type": "rgb", "continuous": False, "sound_obs": False}
#: The keys of a config that need the caller's vector wrappers.
VECTOR_KEYS = ("normalize", "vec_env_wrapper")


def is_atari(env_id: str) -> bool:
    """By the RL Zoo's test, which chooses the ``atari`` entry of a config file."""
    return "AtariEnv" in str(gym.spec(env_id).entry_point)


def atari_env(
    env_id: str,
    config: Config,
    env_kwargs: dict[str, Any],
    *,
    n_envs: int,
    seed: int | None,
    evaluation: bool,
    monitor_dir: str | Path | None = None,
    vectorize: Callable[[list[GameMaker]], VecEnv],
) -> VecEnv | None:
    """The env for Incremental Atari, or for an ALE id under ``AtariWrapper``. It is None for any other config.

    :param evaluation: Play whole games for raw rewards.
    :param vectorize: Builds the env if the native one cannot serve. It gets games that have their ``Monitor`` and
        ``env_wrapper``, and adds the config's ``vec_env_wrapper``, ``normalize`` and ``frame_stack``.
    """
    recipe = read_recipe(env_id, config, env_kwargs)
    if recipe is None:
        return None
    if evaluation:
        recipe = replace(recipe, rules=for_evaluation(recipe.rules))
    native = recipe.can_run_natively() and not any(config.get(key) for key in VECTOR_KEYS)
    makers = recipe.game_makers(n_envs, native, monitor_dir)
    if native:
        env: VecEnv = NativeAtariVecEnv(makers, config.get("frame_stack") or 1)
    else:
        env = vectorize([partial(_channels_first, make_game) for make_game in makers])
    env.seed(seed)
    return env


def _channels_first(make_game: GameMaker) -> gym.Env:
    """As on the native env, so that a model records the same layout, and is exported with it, on either path."""
    game = make_game()
    space = game.observation_space
    if not isinstance(space, gym.spaces.Box) or not is_image_space(space) or is_image_space_channels_first(space):
        return game
    transposed_space = VecTransposeImage.transpose_space(space)
    return gym.wrappers.TransformObservation(game, VecTransposeImage.transpose_image, transposed_space)


def read_recipe(env_id: str, config: Config, env_kwargs: dict[str, Any]) -> AtariRecipe | None:
    """None unless this package preprocesses the env. Settings that contradict each other are refused."""
    spec = gym.spec(env_id)
    creator = _creator(spec) if is_atari(env_id) else None
    if creator not in (IncrementalAtariEnv, ale_py.AtariEnv) or spec.additional_wrappers or spec.max_episode_steps:
        return None
    inner, wrapper_kwargs, outer = _split_at_atari_wrapper(config.get("env_wrapper"))
    if creator is ale_py.AtariEnv and wrapper_kwargs is None:
        return None
    given = _own_options(env_kwargs)
    wrapper_kwargs = dict(wrapper_kwargs or {})
    if creator is IncrementalAtariEnv:
        options = _with_defaults(IncrementalAtariEnv, spec.kwargs | given)
        groups = action_groups(options.pop("group_seed"))
        recipe = recipe_of(groups=groups, **options)
        # The id is preprocessed already, so every other wrapper goes outside.
        outer = inner + outer
        inner = []
    else:
        recipe = _ale_recipe(_with_defaults(ale_py.AtariEnv, spec.kwargs | given))
        wrapper_kwargs["frame_skip"] = _frame_skip(spec, given, wrapper_kwargs)
    return replace(
        recipe,
        rules=_with_wrapper_kwargs(recipe.rules, wrapper_kwargs, given),
        wrap_emulator=get_wrapper_class({"env_wrapper": inner or None}),
        wrap_game=get_wrapper_class({"env_wrapper": outer or None}),
        monitor_kwargs=value_of(config, "monitor_kwargs") or {},
    )


def _creator(spec: EnvSpec) -> object:
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def _own_options(env_kwargs: dict[str, Any]) -> dict[str, Any]:
    """Without those that are meant for ``gym.make``."""
    if env_kwargs.get("max_episode_steps") is not None:
        raise ValueError(
            "On Atari, max_episode_steps could count frames or the agent's steps. Use the env option "
            "max_num_frames_per_episode, or list gymnasium.wrappers.TimeLimit last in env_wrapper."
        )
    return {name: value for name, value in env_kwargs.items() if name not in signature_of(gym.make).parameters}


def _split_at_atari_wrapper(entries: Any) -> tuple[list[Any], dict[str, Any] | None, list[Any]]:
    """The entries of ``env_wrapper`` before ``AtariWrapper``, its arguments (None if it is absent), and those after."""
    if not isinstance(entries, list):
        entries = [entries] if entries else []
    for index, entry in enumerate(entries):
        wrapper, arguments = next(iter(entry.items())) if isinstance(entry, dict) else (entry, {})
        if isinstance(wrapper, str):
            wrapper = get_class_by_name(wrapper)
        if wrapper is AtariWrapper:
            return entries[:index], arguments or {}, entries[index + 1 :]
    return entries, None, []


def _with_defaults(env_class: type[gym.Env], options: dict[str, Any]) -> dict[str, Any]:
    defaults = {name: one.default for name, one in signature_of(env_class).parameters.items()}
    for name in options.keys() - defaults.keys():
        raise unknown("option of the env", name, defaults)
    return defaults | options


def _ale_recipe(options: dict[str, Any]) -> AtariRecipe:
    for name, needed in FIXED_OPTIONS.items():
        if options[name] != needed:
            raise ValueError(f"AtariWrapper cannot take {name}={options[name]!r}. Remove one of the two.")
    rules = Rules(
        rom=find_game(options["game"])[0],
        # To ALE, None and 0 mean that there is no cap.
        max_num_frames_per_episode=options["max_num_frames_per_episode"] or INT32_MAX,
        **{name: options[name] for name in EMULATOR_RULES},
    )
    return AtariRecipe(rules, render_mode=options["render_mode"])


def _frame_skip(spec: EnvSpec, env_kwargs: dict[str, Any], wrapper_kwargs: dict[str, Any]) -> int:
    """The frames in a step. Both ALE and the wrapper can skip frames, but they never multiply."""
    of_env = env_kwargs.get("frameskip", 1)
    of_wrapper = wrapper_kwargs.get("frame_skip")
    if of_wrapper == 1:
        return env_kwargs.get("frameskip", spec.kwargs.get("frameskip", Rules.frame_skip))
    if of_env == 1:
        return Rules.frame_skip if of_wrapper is None else of_wrapper
    if of_wrapper not in (None, of_env):
        raise ValueError(f"The env has frameskip={of_env} and AtariWrapper has frame_skip={of_wrapper}. Give just one.")
    return of_env


def _with_wrapper_kwargs(rules: Rules, wrapper_kwargs: dict[str, Any], env_kwargs: dict[str, Any]) -> Rules:
    known = [name for name in signature_of(AtariWrapper).parameters if name != "env"]
    for name in wrapper_kwargs.keys() - known:
        raise unknown("option of AtariWrapper", name, known)
    changes = dict(wrapper_kwargs)
    stickiness = changes.pop("action_repeat_probability", 0)
    if stickiness:
        if env_kwargs.get("repeat_action_probability", 0) not in (0, stickiness):
            raise ValueError(
                "The env's repeat_action_probability and AtariWrapper's action_repeat_probability differ. "
                "Give just one."
            )
        changes["repeat_action_probability"] = stickiness
    return replace(rules, **changes)
