"""An agent's parts, as its arguments describe them."""

import math
import warnings
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule

from sb3_incremental.agents.policies import ViewingPolicy
from sb3_incremental.agents.steady import steady_arguments
from sb3_incremental.exploration import Exploration, ExplorationSpec, make_exploration
from sb3_incremental.exploration.base import as_options
from sb3_incremental.growth.view import Unlocked
from sb3_incremental.names import unknown
from sb3_incremental.replay import IncrementalReplayBuffer
from sb3_incremental.replay.files import REPLACED_BUFFERS

if TYPE_CHECKING:
    from sb3_incremental.agents.base import IncrementalAgent

TURNED_INTO_OBJECTS = ("policy", "env", "device", "exploration", "_init_setup_model")
# The strategy and predict() each have a generator of their own, so that evaluating never changes what is learned.
STRATEGY_STREAM = 0
PREDICT_STREAM = 1
# With exploration_fraction=None, ε falls over this many times the square root of the run's steps.
ANNEAL_FACTOR = 30


def make_generator(seed: int | None, stream: int | None) -> np.random.Generator:
    """Without a stream, it draws what a gymnasium space with this seed would."""
    entropy = int(np.random.randint(2**31)) if seed is None else seed
    return np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=() if stream is None else (stream,)))


def generator_for(strategy: Exploration, seed: int | None) -> np.random.Generator:
    return make_generator(seed, None if strategy.draws_as_sb3 else STRATEGY_STREAM)


def take_arguments(model: IncrementalAgent, given: dict[str, Any]) -> None:
    """Make attributes of the constructor's arguments. The preset, and then the defaults, fill in for those left out."""
    policy = given.pop("policy")
    if isinstance(policy, str) and policy not in model.policy_aliases:
        raise unknown("policy", policy, model.policy_aliases)
    model.exploration = make_exploration(exploration_options(type(model), given))
    options: dict[str, Any] = {option.name: option.default for option in fields(model)} | given
    # The SB3 parent's own constructor would refuse MultiDiscrete actions.
    OffPolicyAlgorithm.__init__(
        model,
        policy,
        options["env"],
        options["learning_rate"],
        stats_window_size=options["stats_window_size"],
        verbose=options["verbose"],
        device=options["device"],
        sde_support=False,
        support_multi_env=True,
    )
    model._paced_envs = 1 if model.env is None else model.n_envs
    if options["preset"] is not None:
        observation_space = None if model.env is None else model.observation_space
        given = steady_arguments(model.policy_class, observation_space, model._paced_envs, given)
        options |= given
    for name, value in options.items():
        if name not in (*TURNED_INTO_OBJECTS, *model.shortcuts):
            setattr(model, name, value)
    model.policy_kwargs = dict(model.policy_kwargs or {})
    model.replay_buffer_kwargs = dict(model.replay_buffer_kwargs or {})
    model._complete(given)
    wanted_noise = model.exploration.network_noise()
    model.exploration_noise = wanted_noise.sigma if wanted_noise else None
    model.exploration_rate = 0.0
    model._n_calls = 0


def exploration_options(agent: type[IncrementalAgent], arguments: dict[str, Any]) -> dict[str, Any]:
    """Take all that concerns exploration out of these arguments of an agent."""
    options = as_options(arguments.pop("exploration", None))
    if agent.strategy is None:
        return options
    options.setdefault("name", agent.strategy.name)
    options |= {name: arguments.pop(name) for name in agent.shortcuts if name in arguments}
    if not isinstance(make_exploration(options), agent.strategy):
        raise ValueError(
            f"{agent.__name__} explores with {agent.strategy.name}. For {options['name']}, use an Incremental agent."
        )
    return options


def make_policy(
    model: IncrementalAgent,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    unlocked: Unlocked | None,
    policy_kwargs: dict[str, Any],
) -> BasePolicy:
    policy_class = model.policy_class
    head = model.head_options()
    has_plain_actions = isinstance(action_space, spaces.Discrete) and action_space.start == 0
    if issubclass(policy_class, ViewingPolicy):
        policy_kwargs = policy_kwargs | {"unlocked": unlocked, "head": head}
    elif unlocked or head or model.bfloat16 or not has_plain_actions:
        raise ValueError(
            f"{policy_class.__name__} cannot take a staged env, bfloat16, actions other than Discrete(n), "
            "or layers that SB3 lacks, such as the preset's or a dueling, noisy or categorical head. "
            "Derive it from a policy in sb3_incremental.agents.policies."
        )
    policy = policy_class(observation_space, action_space, model.lr_schedule, **policy_kwargs)
    return policy.to(model.device)


def records(model: IncrementalAgent) -> bool:
    """Whether the agent takes the fast path. A user's own loss might do anything, unless it promises otherwise."""
    loss = model._make_loss()
    is_known = getattr(loss, "replayable", type(loss).__module__.startswith("sb3_incremental."))
    return model.fast and is_known and (model.policy.device.type == "cpu" or model.cuda_graphs)


def uses_our_buffer(model: IncrementalAgent) -> bool:
    buffer_class = model.replay_buffer_class
    return buffer_class in (None, *REPLACED_BUFFERS) or issubclass(buffer_class, IncrementalReplayBuffer)


def make_buffer(model: IncrementalAgent) -> ReplayBuffer:
    if uses_our_buffer(model):
        return make_our_buffer(model)
    buffer_class = model.replay_buffer_class
    assert buffer_class is not None
    if model.prioritized_replay:
        raise ValueError(f"prioritized_replay does not work with {buffer_class.__name__}. Leave out one of the two.")
    options = dict(model.replay_buffer_kwargs)
    if model.n_steps > 1 and "n_steps" not in options:
        warnings.warn(
            f"`n_steps={model.n_steps}` is ignored, since {buffer_class.__name__} makes the batches.", stacklevel=1
        )
    if issubclass(buffer_class, HerReplayBuffer):
        options["env"] = model.env
    return buffer_class(
        model.buffer_size,
        model.observation_space,
        model.action_space,
        device=model.device,
        n_envs=model.n_envs,
        optimize_memory_usage=model.optimize_memory_usage,
        **options,
    )


def make_our_buffer(model: IncrementalAgent) -> IncrementalReplayBuffer:
    buffer_class = model.replay_buffer_class
    if buffer_class is None or not issubclass(buffer_class, IncrementalReplayBuffer):
        buffer_class = IncrementalReplayBuffer
    options: dict[str, Any] = {"n_steps": model.n_steps, "frame_stack": model.interface.frame_stack or 1}
    if uses_our_buffer(model):
        options |= model.replay_buffer_kwargs
    options["gamma"] = model.gamma
    options["priority_exponent"] = model.priority_exponent if model.prioritized_replay else None
    return buffer_class(
        model.buffer_size, model.observation_space, model.action_space, model.device, model.n_envs, **options
    )


def make_strategy(model: IncrementalAgent, spec: ExplorationSpec) -> Exploration:
    """A new strategy that is set up for the model's networks and envs."""
    strategy = make_exploration(spec)
    learner = model.learner
    if strategy.network_noise() and not learner.noise:
        raise ValueError("This model has no noisy layers. Choose noisy_nets exploration when creating a model.")
    n_features = learner.online.features_extractor.features_dim
    rng = generator_for(strategy, model.seed)
    # Building a strategy's networks must not shift the random numbers that the agent's get.
    with th.random.fork_rng(devices=[]):
        strategy.setup(len(learner.view.actions), n_features, model.n_envs, rng, model.fast)
    return strategy


def anneal_fraction(model: IncrementalAgent, steps: int) -> float:
    """The share of a run of so many steps over which ε falls."""
    if model.exploration_fraction is None:
        return min(ANNEAL_FACTOR / math.sqrt(max(steps, 1)), 1.0)
    return model.exploration_fraction


def make_epsilon_schedule(model: IncrementalAgent, steps: int) -> Schedule:
    fraction = anneal_fraction(model, steps)
    if fraction == 0:
        return ConstantSchedule(model.exploration_final_eps)
    return LinearSchedule(model.exploration_initial_eps, model.exploration_final_eps, fraction)
