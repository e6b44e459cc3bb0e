"""The arguments of every agent, declared once as dataclass fields so that ``help()`` and editors show them."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import wraps
from numbers import Integral
from typing import Any, dataclass_transform

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_incremental.agents.steady import PRESETS
from sb3_incremental.bounds import check_between, check_flags, check_positive, check_whole
from sb3_incremental.exploration import ExplorationSpec
from sb3_incremental.growth.layers import NEW_WEIGHTS
from sb3_incremental.learning.settling import OLD_REPLAY
from sb3_incremental.names import unknown
from sb3_incremental.signatures import signature_of

#: The least value of each argument that must be whole.
COUNTS = {
    "buffer_size": 1,
    "batch_size": 1,
    "n_steps": 1,
    "n_atoms": 2,
    "gradient_steps": -1,
    "first_stage": 0,
    "settling_steps": 1,
    "settling_updates": 1,
}
SHARES = (
    "tau",
    "gamma",
    "exploration_initial_eps",
    "exploration_final_eps",
    "priority_beta",
    "advantage_learning",
    "weight_averaging",
)
AMOUNTS = ("learning_rate", "learning_starts", "target_update_interval", "exploration_fraction", "priority_exponent")
FLAGS = (
    "double_q",
    "dueling",
    "prioritized_replay",
    "noisy",
    "categorical",
    "overlap",
    "fast",
    "cuda_graphs",
    "bfloat16",
    "layer_norm",
    "scale_observations",
    "scale_values",
)


@dataclass_transform(eq_default=False)
def agent_class[Class: type](cls: Class) -> Class:
    """Give a class a constructor with a parameter for each of its fields, and for each of its parents'.

    The constructor hands ``_construct`` only the arguments that the caller gave, so that a default
    may depend on the others.
    """
    made: Any = dataclass(cls, eq=False, repr=False)
    signature = signature_of(made.__init__)

    @wraps(made.__init__)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        for name in kwargs.keys() - signature.parameters.keys():
            raise TypeError(str(unknown(f"argument of {cls.__name__}", name, signature.parameters)))
        given = signature.bind(self, *args, **kwargs).arguments
        del given["self"]
        self._construct(given)

    made.__init__ = __init__
    return cls


@agent_class
class AgentOptions:
    """Every agent takes the arguments of SB3's ``DQN`` in their order, and then these by name.

    :param preset: ``"steady"`` gives every argument that is left out a value that suits most tasks untuned.
    :param exploration_fraction: As in SB3. With None, the share of the run shrinks as the run gets longer.
    :param exploration: A strategy object, a name such as ``"dae"``, a dict with a ``name`` and options, or a
        list of these to combine. The agent works on its own copy, ``model.exploration``. By default, ε-greedy.
    :param double_q: Choose the next action with the online network (van Hasselt et al., 2016).
    :param dueling: Split the head into state value and advantages.
    :param advantage_learning: Lower each target by this share of the action's gap to the best one (Bellemare et
        al., 2016). The best policy stays the same, and is easier to tell from the others.
    :param layer_norm: Normalise each hidden layer of the head.
    :param scale_observations: Standardise Box observations inside the network, by statistics from replay.
    :param scale_values: Learn in a unit that suits the task's returns. Action values stay in the rewards' units.
    :param weight_averaging: Predict with an average of the weights, which each update moves by this share.
    :param prioritized_replay: Sample transitions in proportion to their error.
    :param priority_exponent: The α of prioritised replay.
    :param priority_beta: Where the importance-sampling exponent starts. It rises to 1 over training.
    :param new_weights: How weights start after growth. ``"safe"`` keeps the growth guarantees;
        ``"paper"`` and ``"authors"`` reproduce the DAE paper's text and code.
    :param old_replay: What part the transitions from before a growth play after it. ``"fade"`` phases them out,
        ``"auto"`` also keeps them if they prove true, and ``"drop"`` forgets them at once. ``"keep"`` is the papers'
        rule: they stay as they are, and the agent neither tries new actions on purpose nor makes extra updates.
    :param settling_steps: Over how many steps they fade. By default this suits the agent's experience.
    :param settling_updates: At most how many times the usual updates the agent makes just after a growth.
    :param first_stage: The stage of a staged env to start in, as retraining from scratch does.
    :param overlap: Make each round's updates while the envs take its last step, which those updates then cannot see.
        That saves time if the envs run in threads or processes of their own.
    :param fast: Record PyTorch's calls and repeat them, and fuse Adam. False runs plain PyTorch, for debugging.
    :param cuda_graphs: Do that on an NVIDIA GPU too, as CUDA graphs.
    :param bfloat16: Run the features extractor in bfloat16 during updates. Weights, the head and acting stay float32.
    """

    policy: str | type[BasePolicy]
    env: GymEnv | str | None
    learning_rate: float | Schedule = 1e-4
    buffer_size: int = 1_000_000
    learning_starts: int = 100
    batch_size: int = 32
    tau: float = 1.0
    gamma: float = 0.99
    train_freq: int | tuple[int, str] = 4
    gradient_steps: int = 1
    replay_buffer_class: type[ReplayBuffer] | None = None
    replay_buffer_kwargs: dict[str, Any] | None = None
    optimize_memory_usage: bool = False
    n_steps: int = 1
    target_update_interval: int = 10_000
    exploration_fraction: float | None = 0.1
    exploration_initial_eps: float = 1.0
    exploration_final_eps: float = 0.05
    max_grad_norm: float | None = 10
    stats_window_size: int = 100
    tensorboard_log: str | None = None
    policy_kwargs: dict[str, Any] | None = None
    verbose: int = 0
    seed: int | None = None
    device: th.device | str = "auto"
    _init_setup_model: bool = True
    _: KW_ONLY
    preset: str | None = None
    exploration: ExplorationSpec = None
    double_q: bool = False
    dueling: bool = False
    advantage_learning: float = 0.0
    layer_norm: bool = False
    scale_observations: bool = False
    scale_values: bool = False
    weight_averaging: float = 0.0
    prioritized_replay: bool = False
    priority_exponent: float = 0.5
    priority_beta: float = 0.4
    new_weights: str = "safe"
    old_replay: str = "auto"
    settling_steps: int | None = None
    settling_updates: int = 16
    first_stage: int = 0
    overlap: bool = False
    fast: bool = True
    cuda_graphs: bool = True
    bfloat16: bool = False


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """These arguments of an agent, with counts such as ``1e5`` as integers. A value out of range is refused."""
    return {name: _checked(name, value) for name, value in options.items()}


def _checked(name: str, value: Any) -> Any:
    named = {name: value}
    if name in ("preset", "exploration_fraction", "settling_steps") and value is None:
        return None
    if name in COUNTS:
        return _whole(name, value, COUNTS[name])
    if name == "train_freq":
        is_pair = isinstance(value, tuple | list) and len(value) == 2
        return (_whole(name, value[0], 1), value[1]) if is_pair else _whole(name, value, 1)
    if name in SHARES:
        check_between(0, 1, **named)
    elif name in AMOUNTS and not (name == "learning_rate" and callable(value)):
        check_between(0, math.inf, **named)
    elif name in FLAGS:
        check_flags(**named)
    elif name == "noise_sigma" or (name == "max_grad_norm" and value is not None):
        check_positive(**named)
    elif name == "preset" and value not in PRESETS:
        raise unknown(name, value, PRESETS)
    elif name == "old_replay" and value not in OLD_REPLAY:
        raise unknown(name, value, OLD_REPLAY)
    elif name == "new_weights" and value not in NEW_WEIGHTS:
        raise unknown(name, value, NEW_WEIGHTS)
    elif name in ("policy_kwargs", "replay_buffer_kwargs") and not isinstance(value, Mapping | None):
        raise ValueError(f"{name} must be a dict, not {value!r}.")
    if name == "advantage_learning" and value == 1:
        raise ValueError("advantage_learning must be below 1, or the gaps between actions grow without end.")
    return value


def _whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    check_whole(least, **{name: value})
    assert isinstance(value, Integral)
    return int(value)
