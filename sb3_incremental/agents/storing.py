"""Writing an agent and its replay to files, and taking weights or replay from a file into an agent."""

import copy
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_zip_file
from torch import nn

from sb3_incremental.agents import building, saving
from sb3_incremental.agents.growing import summary_to_save
from sb3_incremental.envs.stages import Unlockable
from sb3_incremental.files import File, reading, writing
from sb3_incremental.replay import as_replay
from sb3_incremental.replay.files import read_buffer, write_buffer
from sb3_incremental.replay.identity import Identity

if TYPE_CHECKING:
    from sb3_incremental.agents.base import IncrementalAgent as Agent

#: A zip has the strategy's tensors under this name. ``get_parameters`` leaves them out, and so gives what SB3's does.
STRATEGY_ENTRY = "exploration"


def write_model(model: Agent, path: File, exclude: Iterable[str] | None, include: Iterable[str] | None) -> None:
    state = {
        "lineage": replace(model.lineage, feature_summary=summary_to_save(model)).to_json(),
        "expectations": model.expectations.to_json(),
        "loop": model._loop.to_json(),
        "settling": model.settling and asdict(model.settling),
        "exploration": model.exploration.options(),
        "exploration_counters": model.exploration.get_counters(),
        "episode_steps": model._actor.episode_steps,
    }
    parameters = model.get_parameters()
    if strategy_state := model.exploration.state_dict():
        parameters[STRATEGY_ENTRY] = strategy_state
    # SB3 saves an object's attributes, so a copy gets those that only the file should have.
    twin = copy.copy(model)
    setattr(twin, saving.ENTRY, saving.as_json(state))
    twin.action_space = plain_space(model.action_space)
    twin.get_parameters = lambda: parameters  # type: ignore[method-assign]
    with writing(path, ".zip") as file:
        BaseAlgorithm.save(twin, file, [*(exclude or ()), "get_parameters"], include)


def plain_space(space: spaces.Space) -> spaces.Space:
    """A staged env's own kind of Discrete would be one more class that the file depends on."""
    return spaces.Discrete(space.n, start=space.start) if isinstance(space, Unlockable) else space


def take_parameters(model: Agent, path: File, device: th.device | str) -> dict[str, Any]:
    """A zip's parameters. The model's env, if it has one, gets the statistics that go with them."""
    saved = saving.read_saved(path)
    saved.check_architecture(path, {name: value for name, value in vars(model).items() if name != "preset"})
    for name, default in (("activation_fn", nn.ReLU), ("normalize_images", True)):
        found = saved.value("policy_kwargs").get(name, default)
        if found != model.policy_kwargs.get(name, default):
            raise ValueError(f"{path} was trained with {name}={found}. Give this model the same, or use load().")
    expectations = saved.expectations
    expectations.interface.check_same(model.interface)
    if model.env is not None:
        fitted = expectations.fit(model.env)
        if fitted is not model.env:
            model._switch_env(fitted, force_reset=True)
    elif expectations.knows_normalization:
        model._expectations = expectations
    return dict(load_from_zip_file(path, device=device, load_data=False)[1])


def write_replay(model: Agent, path: File) -> None:
    if model.replay_buffer is None:
        raise ValueError("The model has no replay buffer to save. Call learn() first.")
    with writing(path, ".pkl") as file:
        write_buffer(model.replay_buffer, file, _identity(model))


def read_replay(model: Agent, path: File, truncate_last_traj: bool) -> ReplayBuffer:
    """A buffer that is ready for the model. A file that does not fit it is refused."""
    with reading(path, "pkl") as file:
        buffer = read_buffer(
            file,
            model.observation_space,
            model.action_space,
            n_envs=model.n_envs,
            buffer_size=model.buffer_size,
            make_empty=partial(building.make_our_buffer, model),
            identity=_identity(model),
        )
    if (model.learner.view.rows[as_replay(buffer).actions_taken()] < 0).any():
        raise ValueError(
            "The replay file is from a later stage: it holds actions that are still locked. "
            "Load the model saved with it."
        )
    if isinstance(buffer, HerReplayBuffer):
        if model.env is None:
            raise ValueError("A HerReplayBuffer needs the env. Pass env= to load().")
        buffer.set_env(model.env)
        if truncate_last_traj:
            buffer.truncate_last_trajectory()
    buffer.device = model.device
    return buffer


def _identity(model: Agent) -> Identity:
    return Identity.of(model.interface, model.lineage.replay_changes)
