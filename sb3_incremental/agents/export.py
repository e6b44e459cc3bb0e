"""The way back to plain SB3."""

from pathlib import Path
from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN

from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.agents.saving import IncrementalAgent
from sb3_incremental.files import writing
from sb3_incremental.growth.change import find_growth
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.view import View
from sb3_incremental.overriding import overriding

# Far enough below the mean of the unlocked actions that rounding can never make a locked one the best.
LOCKED_VALUE_SHIFT = -1e6


def export_to_sb3(model: IncrementalAgent, path: str | Path) -> None:
    """Save a zip that SB3's ``DQN`` or contrib's ``QRDQN`` loads without this package.

    It has the same action values, the optimiser's state and the counters, and explores with ε-greedy.
    Features that are still locked are ignored, and locked actions are never the greedy choice.
    """
    plain_policies = {ours: theirs for theirs, ours in COUNTERPARTS.items()}
    policy_class = plain_policies.get(model.policy_class, model.policy_class)
    if model._head_options() or issubclass(policy_class, tuple(plain_policies)):
        what = ", ".join(model._head_options()) or policy_class.__name__
        raise ValueError(f"SB3 has no network with {what}. Export the policy with torch.export instead.")
    parent: Any = DQN if isinstance(model, DQN) else QRDQN
    plain = parent(policy_class, None, device=model.device, _init_setup_model=False)
    shared = {*vars(plain), "observation_space", "n_envs"} - {"policy_class", "env", "replay_buffer"}
    vars(plain).update({name: getattr(model, name) for name in shared})
    plain.action_space, plain.replay_buffer_kwargs = (
        spaces.Discrete(model.action_space.n),
        dict(model.replay_buffer_kwargs),
    )
    if isinstance(model.observation_space, spaces.Dict):
        plain.n_steps = 1  # SB3 has no n-step returns for these.
    with th.random.fork_rng(devices=[]), overriding(plain, seed=None, replay_buffer=()):
        plain._setup_model()
    growth = find_growth(model, plain).seen_through(model._view, View(plain.observation_space, plain.action_space))
    model._transplant_into(plain.policy, growth, NewRows(bias_shift=LOCKED_VALUE_SHIFT), "safe")
    with writing(path, ".zip") as file:
        plain.save(file)
