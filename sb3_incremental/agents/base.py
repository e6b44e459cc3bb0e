"""The shell of every agent: SB3's API and hooks, around a learner, an actor, replay, a strategy and a loop."""

import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import (
    GymEnv,
    MaybeCallback,
    RolloutReturn,
    Schedule,
    TrainFreq,
)
from stable_baselines3.common.utils import get_parameters_by_name
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.acting.actor import Actor
from sb3_incremental.acting.predictor import Predictor
from sb3_incremental.acting.step import last_observations
from sb3_incremental.agents import building, growing, loop, saving, storing
from sb3_incremental.agents.fitting import Expectations, check_normalized, set_stage
from sb3_incremental.agents.lineage import Lineage
from sb3_incremental.agents.loop import Loop
from sb3_incremental.agents.options import AgentOptions, checked
from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.envs.quick_vec_env import quicken
from sb3_incremental.envs.stages import mark_stage, read_plan
from sb3_incremental.exploration import Exploration, ExplorationSpec
from sb3_incremental.files import File
from sb3_incremental.growth.change import IndexMap, ObservationMap
from sb3_incremental.growth.interface import Interface
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.record import GrowthRecord
from sb3_incremental.growth.view import View
from sb3_incremental.learning.learner import Learner
from sb3_incremental.learning.loss import Loss
from sb3_incremental.learning.settling import Settling
from sb3_incremental.replay import as_replay
from sb3_incremental.spaces import Observation, check_action_space


class IncrementalAgent(AgentOptions, OffPolicyAlgorithm):
    """The base of all agents. A subclass mixes in its SB3 parent, and chooses a loss."""

    #: ``"dqn"``, ``"qrdqn"`` or ``"rainbow"``. An agent loads the zips of its own family.
    family: ClassVar[str]
    #: The strategy that this class always has, and the options of it that the constructor takes directly.
    strategy: ClassVar[type[Exploration] | None] = None
    shortcuts: ClassVar[tuple[str, ...]] = ()

    # Arguments that set-up turns into objects.
    policy: BasePolicy  # type: ignore[assignment]
    env: VecEnv | None
    device: th.device
    exploration: Exploration
    policy_kwargs: dict[str, Any]
    replay_buffer_kwargs: dict[str, Any]

    # The parts. Replay is SB3's ``replay_buffer``, and the strategy is ``exploration``.
    learner: Learner
    lineage: Lineage
    #: How far the agent has come since its last growth. None before any, and with ``old_replay="keep"``.
    settling: Settling | None
    _actor: Actor
    _loop: Loop
    _expectations: Expectations

    exploration_schedule: Schedule
    exploration_rate: float
    #: The σ₀ of a head that was made noisy for its first strategy.
    exploration_noise: float | None
    #: The number of envs for which ``train_freq`` and ``gradient_steps`` were chosen.
    _paced_envs: int
    _n_calls: int

    # Setting up

    def _construct(self, given: dict[str, Any]) -> None:
        building.take_arguments(self, checked(given))
        if given.get("_init_setup_model", True):
            self._setup_model()

    def _complete(self, given: dict[str, Any]) -> None:
        """Settle the defaults that depend on other arguments."""

    @abstractmethod
    def _make_loss(self) -> Loss: ...

    def head_options(self) -> dict[str, Any]:
        """How the networks differ from SB3's."""
        names = ("dueling", "layer_norm", "scale_observations", "scale_values", "weight_averaging")
        options = {name: getattr(self, name) for name in names} | {"noise_sigma": self.exploration_noise}
        return {name: value for name, value in options.items() if value}

    def _setup_model(self) -> None:
        check_action_space(self.action_space)
        is_loading = saving.ENTRY in vars(self)
        state = vars(self).pop(saving.ENTRY, saving.FIRST_STATE)
        self.lineage = Lineage.from_json(state["lineage"])
        self.settling = state["settling"] and Settling(**state["settling"])
        self._loop = Loop(**state["loop"])
        self._expectations = Expectations.from_json(state["expectations"], self.observation_space, self.action_space)
        if self.env is not None:
            if not is_loading:
                self.lineage = Lineage.starting_in(self.env, self.first_stage)
            self._use_env(self.env)
        if self.n_envs > max(self.target_update_interval, 1) and self.preset is None:
            warnings.warn(
                f"The number of environments used is greater than target_update_interval ({self.n_envs} > "
                f"{self.target_update_interval}), so the target network is updated after every step of them.",
                stacklevel=1,
            )

        self._setup_lr_schedule()
        self._convert_train_freq()
        self.exploration_schedule = building.make_epsilon_schedule(self, self._loop.schedule_steps)
        self.set_random_seed(self.seed)
        self.policy_class = COUNTERPARTS.get(self.policy_class, self.policy_class)
        unlocked = self.lineage.unlocked
        policy = building.make_policy(self, self.observation_space, self.action_space, unlocked, self.policy_kwargs)
        self._use_policy(policy, np.array(state["episode_steps"] or [0] * self.n_envs))
        self.exploration = building.make_strategy(self, state["exploration"] if is_loading else self.exploration)
        if state["exploration_counters"] is not None:
            self.exploration.set_counters(state["exploration_counters"])
        # A zip has a buffer if it was saved with include=["replay_buffer"].
        if self.replay_buffer is None and (self.env is not None or building.uses_our_buffer(self)):
            self._setup_buffer(may_wait=is_loading)

    def _setup_buffer(self, may_wait: bool = False) -> None:
        try:
            self.replay_buffer = building.make_buffer(self)
        except MemoryError:
            # A model that is loaded only to play needs no buffer. learn() tries again, and raises.
            if not may_wait:
                raise

    def _use_policy(self, policy: BasePolicy, episode_steps: np.ndarray) -> None:
        """Build all that refers to the networks."""
        self.policy = policy
        view = View(self.observation_space, self.action_space, self.lineage.unlocked)
        self.learner = Learner(policy, self._make_loss(), view, building.records(self))
        self._built_on = policy.device
        self._actor = Actor(self.learner, episode_steps)
        self._create_aliases()  # type: ignore[attr-defined]
        self.batch_norm_stats = get_parameters_by_name(self.learner.online, ["running_"])
        self.batch_norm_stats_target = get_parameters_by_name(self.learner.target, ["running_"])

    def _follow_policy(self) -> None:
        """Users may replace the policy, its networks or its optimiser at any time."""
        if not self.learner.serves(self.policy):
            self._finish_step()
            self._use_policy(self.policy, self._actor.episode_steps)
            if self.env is not None and self._last_obs is not None:
                self._actor.start(self.env, self._last_obs)

    def set_exploration(self, exploration: ExplorationSpec, keep_state: bool = False) -> None:
        """Explore with a new strategy from the next ``learn`` on.

        :param keep_state: Carry over what the old strategy has learned and counted, if it is of the same kind.
        """
        self._finish_step()
        strategy = building.make_strategy(self, exploration)
        if keep_state and type(strategy) is type(self.exploration):
            strategy.load_state_dict(self.exploration.state_dict())
            strategy.set_counters(self.exploration.get_counters())
        self.exploration = strategy
        if self._loop.callback is not None and self._last_obs is not None:
            self._loop.start_acting(self)

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._predict_rng = building.make_generator(seed, building.PREDICT_STREAM)
        if seed is not None and hasattr(self.exploration, "rng"):
            # In place, because the parts of a combined strategy share it.
            fresh = building.generator_for(self.exploration, seed)
            self.exploration.rng.bit_generator.state = fresh.bit_generator.state

    # The env

    @property
    def interface(self) -> Interface:
        """The spaces, their names, and how observations are stacked."""
        return self._expectations.interface

    @property
    def normalization(self) -> Normalization | None:
        """The settings and statistics of the ``VecNormalize`` that the model learned under, if it did."""
        return self._expectations.normalization if self.env is None else Normalization.read(self.env)

    @property
    def expectations(self) -> Expectations:
        """What an env must be like for the weights to mean what they meant in training."""
        if self.env is None:
            return self._expectations
        has_masks = self.replay_buffer is not None and as_replay(self.replay_buffer).has_masks
        return replace(
            self._expectations,
            normalization=self.normalization,
            knows_normalization=self.num_timesteps > 0 or self._n_updates > 0,
            uses_masks=self._expectations.uses_masks or has_masks,
        )

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. The env gets the model's stage, and its statistics if it learned under ``VecNormalize``."""
        self._switch_env(self.expectations.fit(self._wrap_env(env, self.verbose)), force_reset)

    def _switch_env(self, env: VecEnv, force_reset: bool) -> None:
        self._finish_step()
        self.sync_stage(env)
        super().set_env(env, force_reset)
        self._use_env(env)
        if force_reset:
            self._loop.restart_episodes(self)

    def _use_env(self, env: VecEnv) -> None:
        self.env = env
        quicken(env)
        self._vec_normalize_env = unwrap_vec_normalize(env)
        self._expectations = self._expectations.completed_by(env)
        self.sync_stage(env)

    def sync_stage(self, env: GymEnv) -> None:
        """Put a staged env at the model's stage, as evaluation needs. Other envs are left alone."""
        vec_env = self._wrap_env(env, monitor_wrapper=False)
        set_stage(vec_env, self.lineage.env_stage, self.lineage.unlocked, self.action_space)

    # Training

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for this many more steps. The arguments are SB3's, and the log's name defaults to the parent's."""
        tb_log_name = tb_log_name or ("QRDQN" if self.family == "qrdqn" else "DQN")
        try:
            total_timesteps, callback = self._setup_learn(
                total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
            )
            callback.on_training_start(locals(), globals())
            self._loop.run(self, total_timesteps, callback, log_interval)
            callback.on_training_end()
        except BaseException as error:
            self._loop.abandon(self, error)
            raise
        finally:
            self._loop.callback = None
            self._loop.owes_updates = False
        if not self.exploration.predicts_with_training_epsilon and self._actor.epsilon is not None:
            self.exploration_rate = self._actor.epsilon
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise ValueError("The model has no env to learn in. Pass env= to load(), or call set_env() or expand().")
        quicken(self.env)
        self.sync_stage(self.env)
        if self.replay_buffer is None:
            self._setup_buffer()
        if self._built_on != self.policy.device or self.learner.records != building.records(self):
            self._use_policy(self.policy, self._actor.episode_steps)
        self._follow_policy()
        # Users may have patched the policy's methods since the last run.
        self._actor.predictor = Predictor(self.learner)
        if reset_num_timesteps or self._last_obs is None:
            self._loop.callback = None
            self._loop.restart_episodes(self)
        steps_before = self.num_timesteps
        total_timesteps, callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        self._loop.begin(self, callback, steps_before, from_scratch=reset_num_timesteps)
        return total_timesteps, callback

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None = None,
        learning_starts: int = 0,
        log_interval: int | None = None,
    ) -> RolloutReturn:
        return self._loop.collect(
            self, env, callback, train_freq, replay_buffer, action_noise, learning_starts, log_interval
        )

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts and not loop.is_grown(self):
            actions = self._actor.warm_up(self.exploration)
            return actions, actions
        actions = self._actor.choose(
            self.exploration, self._last_obs, self.exploration_rate, self.advantage_learning, self.settling
        )
        self.exploration_rate = self.exploration.mean_epsilon
        if getattr(self.predict, "__func__", None) is not IncrementalAgent.predict:
            # SB3 trains through predict(), so a user's own has the last word. Ours answers it with that choice.
            actions, _ = self.predict(self._last_obs, deterministic=False)  # type: ignore[arg-type]
        return actions, actions

    def _finish_step(self) -> None:
        self._loop.finish_step(self)

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        if self._vec_normalize_env is not None:
            super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
            return
        # As SB3's, without its deep copy of every observation.
        reached = last_observations(new_obs, dones.nonzero()[0], infos)
        replay_buffer.add(self._last_obs, reached, buffer_action, reward, dones, infos)  # type: ignore[arg-type]
        self._last_obs = new_obs

    def _on_step(self) -> None:
        loop.advance_target(self, 1)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
        self.exploration_rate = self._loop.scheduled_epsilon(self)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._follow_policy()
        self._update_learning_rate(self.policy.optimizer)
        loss = loop.update(self, gradient_steps, batch_size)
        if loss is not None:
            self.logger.record("train/loss", loss)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def dump_logs(self) -> None:
        self.logger.record("rollout/stage", self.stage)
        epsilon = self.exploration_rate if self._actor.epsilon is None else self._actor.epsilon
        self.logger.record("exploration/epsilon", epsilon)
        for name, value in self.exploration.metrics().items():
            self.logger.record(f"exploration/{name}", value)
        super().dump_logs()

    # Predicting

    def predict(
        self,
        observation: Observation,
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """The greedy action. Unless ``deterministic``, each observation has its own small chance of a random one.

        :param action_masks: True for each legal action of the env, for one observation or for each.
            An ``action_mask`` entry of the observation is obeyed without this.
        """
        choice = self._actor.choice
        if deterministic:
            epsilon = 0.0
        elif choice is not None and observation is choice.observations and action_masks is None:
            return choice.actions.copy(), state
        elif self.exploration.predicts_with_training_epsilon:
            epsilon = self.exploration_rate
        else:
            epsilon = self.exploration_final_eps
        return self.epsilon_greedy(observation, epsilon, self._predict_rng, action_masks), state

    def epsilon_greedy(
        self, observation: Observation, epsilon: float, rng: np.random.Generator, action_masks: np.ndarray | None = None
    ) -> np.ndarray:
        """As :meth:`predict`, with a given chance of a random action."""
        self._follow_policy()
        actions = self._actor.predictor.actions(observation, epsilon, rng, action_masks)
        normalizer = self._expectations.normalization if self.env is None else self._vec_normalize_env
        check_normalized(observation, normalizer)
        return mark_stage(actions, self.lineage.env_stage)

    def q_values(self, observation: Observation) -> np.ndarray:
        """Expected action values with noise off, of shape ``(batch, unlocked actions)``, in the env's order."""
        self._follow_policy()
        return self._actor.predictor.q_values(observation)

    # Growing

    @property
    def stage(self) -> int:
        """How many times the model has grown."""
        return len(self.grown_at)

    @property
    def grown_at(self) -> list[int]:
        """The value of ``num_timesteps`` at each growth."""
        return self.lineage.grown_at

    @property
    def env_stage(self) -> int:
        """The stage of the current env, which differs from ``stage`` after ``expand``."""
        return self.lineage.env_stage

    @property
    def last_growth(self) -> GrowthRecord | None:
        """What the last growth kept, moved, added and retired. Printing it gives a table."""
        return self.lineage.last_growth

    @property
    def stages_left(self) -> int:
        """How many more stages the env can unlock."""
        return 0 if self.env is None else max(read_plan(self.env).n_stages - 1 - self.env_stage, 0)

    def expand(
        self,
        env: GymEnv | str,
        *,
        action_map: IndexMap | None = None,
        observation_map: ObservationMap | None = None,
        copy_actions: Mapping[int, int] | Mapping[str, str] | None = None,
        renamed: Mapping[str, str] | None = None,
        retired: Iterable[str] | None = None,
        net_arch: Sequence[int] | None = None,
        old_replay: str | None = None,
    ) -> Self:
        """Grow to the next release of the env, and switch to it. If that fails, the model is as it was.

        Actions and features are matched by name if both envs have names, and otherwise keep their places.

        :param action_map: The new index of each old action, or None for one that retires. It wins over names.
        :param observation_map: The same for features (elements, image channels or Discrete values).
            For a Dict, a dict of such lists. For stacked frames, the list for one frame will do.
        :param copy_actions: ``{new action: old action}``, by their new names or indices, to start as a copy.
        :param renamed: ``{old name: new name}`` for actions, features and Dict keys.
        :param retired: The names of those that the new env no longer has.
        :param net_arch: Wider hidden layers, which compute the same values.
        :param old_replay: For this growth only, in the place of the agent's own.
        """
        self._finish_step()
        self._follow_policy()
        maps = {"action_map": action_map, "observation_map": observation_map, "copy_actions": copy_actions}
        self._become(growing.to_env(self, env, net_arch, old_replay, renamed=renamed, retired=retired, **maps))
        return self

    def next_stage(self, old_replay: str | None = None) -> None:
        """Grow to the next stage of a staged env. Episodes under way are cut short."""
        self._finish_step()
        self._follow_policy()
        self._become(growing.to_next_stage(self, old_replay))

    def _become(self, grown: growing.Grown) -> None:
        """Swap in parts that are ready. Nothing here can fail."""
        env = grown.env
        is_new_env = env is not self.env
        if grown.expectations.normalization is not None:
            grown.expectations.normalization.applied_to(env)
        if grown.buffer is not None and grown.just_unlocked is not None:
            as_replay(grown.buffer).mark_old(grown.just_unlocked)
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.policy_kwargs = grown.policy_kwargs
        self.lineage = grown.lineage
        self.replay_buffer = grown.buffer
        self.exploration = grown.exploration
        self.settling = grown.settling
        self._expectations = grown.expectations
        self._last_obs = None
        self._use_env(env)
        self._use_policy(grown.policy, np.zeros(env.num_envs, int))
        if env.num_envs != self.n_envs:
            self.n_envs = env.num_envs
            self.set_exploration(self.exploration, keep_state=True)
        if self.replay_buffer is None:
            self._setup_buffer(may_wait=self._loop.callback is None)
        if not is_new_env:
            self._loop.sync_evaluation_envs(self)
        elif self.seed is not None:
            env.seed(self.seed + self.stage * self.n_envs)
        self._loop.restart_episodes(self)
        growing.free_old_parts()

    # Saving and loading

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save as SB3 does, with the stage, the statistics and the strategy. A file is replaced only when complete."""
        self._finish_step()
        storing.write_model(self, path, exclude, include)

    @classmethod
    def load(
        cls,
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **options: Any,
    ) -> Self:
        """Load a model of ours, or one saved by the SB3 parent.

        :param env: It gets the model's stage, and its statistics if it learned under ``VecNormalize``.
        :param options: Arguments of the constructor, to replace saved ones as in SB3. One that would change
            what the weights mean is refused.
        """
        options = checked(options)
        custom_objects = custom_objects or {}
        saved = saving.read_saved(path, custom_objects)
        saved.check_loadable(path, cls, custom_objects | options)
        custom_objects = saved.foreign_code.completed(custom_objects, options)
        if env is not None:
            env = saved.expectations.fit(cls._wrap_env(maybe_make_env(env, 0)))
        state = saved.exploring_with(building.exploration_options(cls, options))
        options = saved.corrections() | options | {saving.ENTRY: state}
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **options)

    def set_parameters(
        self, load_path_or_dict: File | dict[str, Any], exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """As in SB3. A file's statistics come along. If its strategy is another, this one's stays as it is."""
        if isinstance(load_path_or_dict, dict):
            parameters = dict(load_path_or_dict)
        else:
            parameters = storing.take_parameters(self, load_path_or_dict, device)
        strategy_state = parameters.pop(storing.STRATEGY_ENTRY, None)
        super().set_parameters(parameters, exact_match, device)
        if strategy_state and strategy_state.keys() == self.exploration.state_dict().keys():
            self.exploration.load_state_dict(strategy_state)

    def save_replay_buffer(self, path: File) -> None:
        self._finish_step()
        storing.write_replay(self, path)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Load a replay file of ours or of SB3's. One that does not fit is refused, and the old buffer stays."""
        self._finish_step()
        self.replay_buffer = storing.read_replay(self, path, truncate_last_traj)
        if truncate_last_traj and self._loop.callback is None:
            # The env is not where the file's episodes stopped, so the next learn() must cut them.
            self._last_obs = None

    def _excluded_save_params(self) -> list[str]:
        parts = ["learner", "lineage", "settling", "exploration", "_actor", "_loop", "_expectations"]
        return [*super()._excluded_save_params(), *parts, "_predict_rng", "_built_on"]
