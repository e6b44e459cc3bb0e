"""The way back to plain SB3."""

from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN

from sb3_incremental.agents.base import IncrementalAgent
from sb3_incremental.agents.building import anneal_fraction
from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.agents.storing import plain_space
from sb3_incremental.files import writing
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.growth.q_networks import transplant_q_networks
from sb3_incremental.growth.view import View
from sb3_incremental.spaces import entries

# Far enough below the mean of the unlocked actions that rounding can never make a locked one the best.
LOCKED_VALUE_SHIFT = -1e6
PLAIN_POLICIES = {ours: theirs for theirs, ours in COUNTERPARTS.items()}


def export_to_sb3(model: IncrementalAgent, path: str | Path) -> None:
    """Save a zip that SB3's ``DQN`` or contrib's ``QRDQN`` loads without this package.

    It has the same action values, the optimiser's state and the counters, and explores with ε-greedy.
    Features that are still locked are ignored, and locked actions are never the greedy choice.
    As with any zip of SB3's, the statistics of a ``VecNormalize`` stay outside it, and no mask is obeyed.
    """
    policy_class = PLAIN_POLICIES.get(model.policy_class, model.policy_class)
    _check_plain(model, policy_class)
    parent: Any = DQN if isinstance(model, DQN) else QRDQN
    plain = parent(policy_class, None, device=model.device, _init_setup_model=False)
    for name in {*vars(plain), "observation_space", "n_envs"} - {"policy_class", "env", "replay_buffer", "seed"}:
        setattr(plain, name, getattr(model, name))
    plain.action_space = plain_space(model.action_space)
    plain.exploration_fraction = anneal_fraction(model, model._total_timesteps)
    plain.replay_buffer_kwargs = dict(model.replay_buffer_kwargs)
    if isinstance(model.observation_space, spaces.Dict):
        plain.n_steps = 1  # SB3 has no n-step returns for these.
    # With a buffer in place and no seed yet, SB3 allocates no memory and reseeds no generator.
    plain.replay_buffer = ()
    with th.random.fork_rng(devices=[]):
        plain._setup_model()
    plain.seed = model.seed
    everything = View(plain.observation_space, plain.action_space)
    transplant_q_networks(
        model.policy,
        plain.policy,
        find_growth(model.interface, model.interface),
        NewRows(bias_shift=LOCKED_VALUE_SHIFT),
        views=(model.learner.view, everything),
        corrects_young=False,
    )
    with writing(path, ".zip") as file:
        plain.save(file)


def _check_plain(model: IncrementalAgent, policy_class: type) -> None:
    lacking = list(model.head_options())
    if issubclass(policy_class, tuple(PLAIN_POLICIES)):
        lacking.append(policy_class.__name__)
    if not isinstance(model.action_space, spaces.Discrete) or model.action_space.start:
        lacking.append(f"{model.action_space} actions")
    if any(np.any(getattr(space, "start", 0)) for space in entries(model.observation_space).values()):
        lacking.append("discrete observations that do not start at 0")
    if lacking:
        raise ValueError(f"SB3 has no network with {', '.join(lacking)}. Use export_policy instead.")
