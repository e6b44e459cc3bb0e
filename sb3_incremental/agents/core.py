"""An agent's parts: its options, networks, buffer and strategy, and how they are built."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn

from sb3_incremental.agents.policies import COUNTERPARTS, ViewingPolicy
from sb3_incremental.envs.stages import count_stacked_frames, read_plan
from sb3_incremental.exploration import Exploration, ExplorationSpec, make_exploration
from sb3_incremental.growth.layers import NEW_WEIGHTS, NewRows
from sb3_incremental.growth.view import Unlocked, View
from sb3_incremental.names import unknown
from sb3_incremental.overriding import overriding
from sb3_incremental.replay import IncrementalReplayBuffer
from sb3_incremental.replay.files import REPLACED_BUFFERS


class AgentCore(OffPolicyAlgorithm):
    """Takes every argument of its SB3 parent, and these.

    :param exploration: A strategy object, a name such as ``"dae"``, a dict with a ``name`` and options, or a
        list of these to combine. The agent works on its own copy, ``model.exploration``. By default, ε-greedy.
    :param double_q: Choose the next action with the online network (van Hasselt et al., 2016).
    :param dueling: Split the head into state value and advantages.
    :param advantage_learning: Lower each target by this share of the action's gap to the best one (Bellemare et
        al., 2016). The best policy stays the same, and is easier to tell from the others.
    :param prioritized_replay: Sample transitions in proportion to their error.
    :param priority_exponent: The α of prioritised replay.
    :param priority_beta: Where the importance-sampling exponent starts. It rises to 1 over training.
    :param new_weights: How weights start after growth. ``"safe"`` keeps the growth guarantees;
        ``"paper"`` and ``"authors"`` reproduce the DAE paper's text and code.
    :param first_stage: The stage of a staged env to start in, as retraining from scratch does.
    :param fast: Replay recorded updates and fuse Adam. False runs plain PyTorch, for debugging.
    :param cuda_graphs: Do that on a GPU too. Off by default, because it has not yet been run on one.
    :param bfloat16: Run the features extractor in bfloat16 during updates. Weights, the head and acting stay float32.
    """

    #: The attribute of a policy that is its online network, and of that network that is its head.
    network_name: ClassVar[str]
    #: The SB3 policy class from which this agent's policies derive.
    parent_policy: ClassVar[type[BasePolicy]]

    # Set by both SB3 parents, which have no common base that declares them.
    action_space: spaces.Discrete
    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_fraction: float
    exploration_rate: float
    exploration_schedule: Schedule
    max_grad_norm: Any
    target_update_interval: int
    batch_norm_stats: list[th.Tensor]
    batch_norm_stats_target: list[th.Tensor]
    _n_calls: int

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        exploration: ExplorationSpec = None,
        double_q: bool = False,
        dueling: bool = False,
        advantage_learning: float = 0.0,
        prioritized_replay: bool = False,
        priority_exponent: float = 0.5,
        priority_beta: float = 0.4,
        new_weights: str = "safe",
        first_stage: int = 0,
        fast: bool = True,
        cuda_graphs: bool = False,
        bfloat16: bool = False,
        **kwargs: Any,
    ) -> None:
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise unknown("policy", policy, self.policy_aliases)
        action_space = getattr(env, "action_space", None)
        if isinstance(action_space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(
                f"DQN agents need Discrete actions, not {action_space}. Discretise them with a wrapper, "
                "or use SAC or PPO."
            )
        if new_weights not in NEW_WEIGHTS:
            raise unknown("new_weights", new_weights, NEW_WEIGHTS)
        if not (priority_exponent >= 0 and 0 <= priority_beta <= 1):
            raise ValueError(
                "Priorities need priority_exponent >= 0 and priority_beta in [0, 1]; "
                f"got {priority_exponent} and {priority_beta}."
            )
        if not 0 <= advantage_learning < 1:
            raise ValueError(f"advantage_learning must be in [0, 1), not {advantage_learning}.")
        self.exploration: Exploration = make_exploration(exploration)
        wanted_noise = self.exploration.network_noise()
        #: The σ₀ of a head that was made noisy for its first strategy.
        self.exploration_noise = wanted_noise.sigma if wanted_noise else None
        self.advantage_learning = advantage_learning
        self.double_q, self.dueling, self.new_weights = double_q, dueling, new_weights
        self.fast, self.cuda_graphs, self.bfloat16 = fast, cuda_graphs, bfloat16
        self.prioritized_replay, self.priority_exponent, self.priority_beta = (
            prioritized_replay,
            priority_exponent,
            priority_beta,
        )
        #: The value of ``num_timesteps`` at each growth.
        self.grown_at: list[int] = []
        #: The stage of the current env, which differs from ``stage`` after ``expand``.
        self.env_stage = first_stage
        self._unlocked: Unlocked | None = None
        self._frame_stack: int | None = None
        self._is_loading = False
        super().__init__(policy, env, *args, **kwargs)  # type: ignore[arg-type]

    @property
    def stage(self) -> int:
        """How many times the model has grown."""
        return len(self.grown_at)

    @abstractmethod
    def _errors(
        self, current: th.Tensor, following: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        """The loss and the priority of each transition, from the outputs for its action and for the best next one."""

    def _outputs(self, network: Any, observations: Any) -> th.Tensor:
        """What the loss works on, with actions along the last axis."""
        return network(observations)

    def _expected(self, outputs: th.Tensor) -> th.Tensor:
        """The action values that these outputs stand for."""
        return outputs

    def _head_options(self) -> dict[str, Any]:
        options = {"dueling": self.dueling, "noise_sigma": self.exploration_noise}
        return {name: value for name, value in options.items() if value}

    def _new_rows(self, copies: dict[int, int]) -> NewRows:
        return NewRows(copies=copies)

    @property
    def _replays(self) -> bool:
        return self.fast and (self.device.type == "cpu" or self.cuda_graphs)

    @property
    def _online(self) -> Any:
        return getattr(self.policy, self.network_name)

    @property
    def _target(self) -> nn.Module:
        return getattr(self.policy, f"{self.network_name}_target")

    def _setup_model(self) -> None:
        if self.action_space.start != 0:
            raise ValueError(
                f"Actions must start at 0, but the action space is {self.action_space}. Shift them with a wrapper."
            )
        if not (isinstance(self.n_steps, int) and self.n_steps >= 1):
            raise ValueError(f"n_steps must be a whole number of at least 1, not {self.n_steps!r}.")
        self.policy_class = COUNTERPARTS.get(self.policy_class, self.policy_class)
        if self.env is not None:
            self._frame_stack = count_stacked_frames(self.env)
            if not self._is_loading:
                plan = read_plan(self.env)
                if self.env_stage not in range(plan.n_stages):
                    raise ValueError(f"first_stage must be from 0 to {plan.n_stages - 1}, not {self.env_stage!r}.")
                self._unlocked = plan.unlocked(self.env_stage, self.observation_space)
        policy_kwargs = self._policy_kwargs(self._unlocked)
        if self.replay_buffer_class in (None, IncrementalReplayBuffer, *REPLACED_BUFFERS):
            self.replay_buffer_class = None
            # The parent would allocate its own buffer if it found none.
            with overriding(
                self, policy_kwargs=policy_kwargs, replay_buffer=(), replay_buffer_class=ReplayBuffer, n_steps=1
            ):
                super()._setup_model()
            self._setup_buffer()
        elif self.prioritized_replay:
            raise ValueError(
                f"prioritized_replay does not work with {self.replay_buffer_class.__name__}. Leave out one of the two."
            )
        else:
            with overriding(self, policy_kwargs=policy_kwargs):
                super()._setup_model()
        self._policy_changed()
        self.set_exploration(self.exploration)

    def _policy_kwargs(self, unlocked: Unlocked | None) -> dict[str, Any]:
        if issubclass(self.policy_class, ViewingPolicy):
            return self.policy_kwargs | {"unlocked": unlocked, "head": self._head_options()}
        if unlocked or self._head_options() or self.bfloat16:
            raise ValueError(
                f"{self.policy_class.__name__} cannot take a staged env, bfloat16, or a dueling, "
                "noisy or categorical head. "
                "Derive it from a policy in sb3_incremental.agents.policies."
            )
        return self.policy_kwargs

    def _setup_buffer(self) -> None:
        try:
            self.replay_buffer = self._make_buffer(self.buffer_size)
        except MemoryError:
            # A model that is loaded only to play needs no buffer. learn() tries again, and raises.
            if not self._is_loading:
                raise

    def _make_buffer(self, size: int) -> IncrementalReplayBuffer:
        options: dict[str, Any] = {
            "n_steps": self.n_steps,
            "frame_stack": self._frame_stack or 1,
        } | self.replay_buffer_kwargs
        options.update(gamma=self.gamma, priority_exponent=self.priority_exponent if self.prioritized_replay else None)
        return IncrementalReplayBuffer(
            size, self.observation_space, self.action_space, self.device, self.n_envs, **options
        )

    def _policy_changed(self) -> None:
        """Rebuild all that refers to the networks."""
        self._view = View(self.observation_space, self.action_space, self._unlocked)

    def set_exploration(self, exploration: ExplorationSpec, keep_state: bool = False) -> None:
        """Explore with a new strategy from the next ``learn`` on.

        :param keep_state: Carry over what the old strategy has learned and counted, if it is of the same kind.
        """
        strategy = make_exploration(exploration)
        if strategy.network_noise() and "noise_sigma" not in self._head_options():
            raise ValueError("This model has no noisy layers. Choose noisy_nets exploration when creating a model.")
        # Building a strategy's networks must not shift the random numbers that the agent's get.
        with th.random.fork_rng(devices=[]):
            rng = np.random.default_rng(self._seed_sequence(0))
            strategy.setup(
                len(self._view.actions), self._online.features_extractor.features_dim, self.n_envs, rng, self.fast
            )
        if keep_state and type(strategy) is type(self.exploration):
            strategy.load_state_dict(self.exploration.state_dict())
            strategy.set_counters(self.exploration.get_counters())
        self.exploration = strategy

    def _seed_sequence(self, stream: int) -> np.random.SeedSequence:
        entropy = int(np.random.randint(2**31)) if self.seed is None else self.seed
        return np.random.SeedSequence(entropy, spawn_key=(stream,))

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        with overriding(self, seed=seed):
            #: Kept apart from training's generators, so that evaluating never changes what is learned.
            self._predict_rng = np.random.default_rng(self._seed_sequence(1))
            if seed is not None and hasattr(self.exploration, "rng"):
                # In place, because the parts of a combined strategy share it.
                self.exploration.rng.bit_generator.state = np.random.PCG64(self._seed_sequence(0)).state
