"""The shell of every agent: SB3's API and its training loop, around a learner, an actor, replay and a strategy."""

import copy
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import maybe_make_env
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import (
    GymEnv,
    MaybeCallback,
    RolloutReturn,
    Schedule,
    TrainFreq,
    TrainFrequencyUnit,
)
from stable_baselines3.common.utils import get_parameters_by_name
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize
from typing_extensions import Self

from sb3_incremental.acting.actor import Actor
from sb3_incremental.acting.step import Step, check_observations, last_observations
from sb3_incremental.agents import building, growing, saving, steady
from sb3_incremental.agents.fitting import Expectations, evaluation_envs, set_stage
from sb3_incremental.agents.options import AgentOptions, checked
from sb3_incremental.agents.policies import COUNTERPARTS
from sb3_incremental.envs.quick_infos import copy_infos_quickly
from sb3_incremental.envs.stages import check_spaces_unchanged, mark_stage, read_plan, read_time_limit
from sb3_incremental.exploration import Exploration, ExplorationSpec, Setting, make_exploration
from sb3_incremental.exploration.base import as_options
from sb3_incremental.files import File, reading, writing
from sb3_incremental.growth.change import IndexMap, ObservationMap
from sb3_incremental.growth.interface import Interface, read_interface
from sb3_incremental.growth.normalization import Normalization
from sb3_incremental.growth.record import GrowthRecord
from sb3_incremental.growth.samples import Summary
from sb3_incremental.growth.vec_envs import envs_have
from sb3_incremental.growth.view import Unlocked, View
from sb3_incremental.learning.learner import Learner, Rule, Sampler
from sb3_incremental.learning.loss import Loss
from sb3_incremental.learning.old_replay import tend_old_replay
from sb3_incremental.learning.settling import Settling
from sb3_incremental.names import unknown
from sb3_incremental.replay import as_replay
from sb3_incremental.replay.files import read_buffer, write_buffer
from sb3_incremental.replay.identity import Identity
from sb3_incremental.spaces import Observation, check_action_space


class IncrementalAgent(AgentOptions, OffPolicyAlgorithm):  # type: ignore[misc]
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

    learner: Learner
    exploration_schedule: Schedule
    _actor: Actor
    #: The step that callbacks are being shown, which is not yet stored, and the buffer that it is for.
    _open_step: tuple[Step, ReplayBuffer] | None = None
    #: None unless ``learn`` is running.
    _callback: BaseCallback | None = None

    # Setting up

    def _construct(self, given: dict[str, Any]) -> None:
        given = checked(given)
        policy = given.pop("policy")
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise unknown("policy", policy, self.policy_aliases)
        self.exploration = make_exploration(self._exploration_options(given))
        options = {option.name: option.default for option in fields(self)} | given
        # The SB3 parent's own constructor would refuse MultiDiscrete actions.
        OffPolicyAlgorithm.__init__(
            self,
            policy,
            options["env"],
            options["learning_rate"],
            stats_window_size=options["stats_window_size"],
            verbose=options["verbose"],
            device=options["device"],
            sde_support=False,
            support_multi_env=True,
        )
        if options["preset"] is not None:
            given = steady.steady_arguments(self.policy_class, getattr(self, "n_envs", 1), given)
            options |= given
        for name in options.keys() - {"policy", "env", "device", "exploration", "_init_setup_model", *self.shortcuts}:
            setattr(self, name, options[name])
        self.policy_kwargs = dict(self.policy_kwargs or {})
        self.replay_buffer_kwargs = dict(self.replay_buffer_kwargs or {})
        self._complete(given)
        wanted_noise = self.exploration.network_noise()
        #: The σ₀ of a head that was made noisy for its first strategy.
        self.exploration_noise = wanted_noise.sigma if wanted_noise else None
        self.exploration_rate = 0.0
        self._n_calls = 0
        #: The number of envs for which the preset chose ``train_freq`` and ``gradient_steps``.
        self._paced_envs = getattr(self, "n_envs", 1)
        if options["_init_setup_model"]:
            self._setup_model()

    def _complete(self, given: dict[str, Any]) -> None:
        """Settle the defaults that depend on other arguments."""

    @classmethod
    def _exploration_options(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        """Take all that concerns exploration out of these arguments."""
        options = as_options(arguments.pop("exploration", None))
        if cls.strategy is None:
            return options
        options.setdefault("name", cls.strategy.name)
        options |= {name: arguments.pop(name) for name in cls.shortcuts if name in arguments}
        if not isinstance(make_exploration(options), cls.strategy):
            raise ValueError(
                f"{cls.__name__} explores with {cls.strategy.name}. For {options['name']}, use an Incremental agent."
            )
        return options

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
        state = vars(self).pop(saving.ENTRY) if is_loading else saving.first_state(self.env, self.first_stage)
        #: The value of ``num_timesteps`` at each growth.
        self.grown_at: list[int] = state["grown_at"]
        #: The stage of the current env, which differs from ``stage`` after ``expand``.
        self.env_stage: int = state["env_stage"]
        #: The part of a staged env that the networks hold, or None if they hold all of it.
        self.unlocked: Unlocked | None = state["unlocked"]
        #: What each growth did to stored transitions, by which a replay file is recognised.
        self.replay_changes: list[Any] = state["replay_changes"]
        #: The ``total_timesteps`` that ε's schedule was laid out for. Training on does not stretch it.
        self._schedule_steps: int = state["schedule_steps"]
        #: The value of ``num_timesteps`` at which that schedule began.
        self._schedule_start: int = state["schedule_start"]
        #: How far the agent has come since its last growth. None before any, and with ``old_replay="keep"``.
        self.settling: Settling | None = state["settling"] and Settling(**state["settling"])
        self._has_env_masks: bool = state["uses_masks"]
        record = state.get("last_growth")
        #: What the last growth kept, moved, added and retired. Printing it gives a table.
        self.last_growth: GrowthRecord | None = record and GrowthRecord.from_json(record)
        self._summary: Summary = state.get("feature_summary", {})
        self._expectations = saving.expectations_in(state, self.observation_space, self.action_space)
        if self.env is not None:
            self._use_env(self.env)

        self._setup_lr_schedule()
        self._convert_train_freq()
        self.exploration_schedule = building.make_epsilon_schedule(self, self._schedule_steps)
        self.set_random_seed(self.seed)
        self.policy_class = COUNTERPARTS.get(self.policy_class, self.policy_class)
        policy = building.make_policy(
            self, self.observation_space, self.action_space, self.unlocked, self.policy_kwargs
        )
        self._use_policy(policy, np.array(state["episode_steps"] or [0] * self.n_envs))
        self.exploration = building.make_strategy(self, state["exploration"] if is_loading else self.exploration)
        if state["exploration_counters"] is not None:
            self.exploration.set_counters(state["exploration_counters"])
        if self.env is not None:
            self._setup_buffer(may_wait=is_loading)
        elif building.uses_our_buffer(self):
            self._setup_buffer(may_wait=True)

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
        view = View(self.observation_space, self.action_space, self.unlocked)
        records = self.fast and (self.device.type == "cpu" or self.cuda_graphs)
        self.learner = Learner(policy, self._make_loss(), view, records)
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
        if self._callback is not None and self._last_obs is not None:
            self._start_acting()

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        self._predict_rng = building.make_generator(seed, building.PREDICT_STREAM)
        if seed is not None and hasattr(self.exploration, "rng"):
            # In place, because the parts of a combined strategy share it.
            fresh = building.make_generator(seed, building.STRATEGY_STREAM)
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
        has_learned = self.num_timesteps > 0 or self._n_updates > 0
        return Expectations(self.interface, self.normalization, knows_normalization=has_learned)

    @property
    def uses_masks(self) -> bool:
        """Whether the env's ``action_masks()`` forbids more than the locked actions."""
        return self._has_env_masks or (self.replay_buffer is not None and as_replay(self.replay_buffer).has_masks)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """As in SB3. The env gets the model's stage, and its statistics if it learned under ``VecNormalize``."""
        self._finish_step()
        env = self.expectations.fit(self._wrap_env(env, self.verbose))
        self.sync_stage(env)
        super().set_env(env, force_reset)
        self._use_env(env)
        if force_reset:
            self._restart_episodes()

    def _use_env(self, env: VecEnv) -> None:
        self.env = env
        self._vec_normalize_env = unwrap_vec_normalize(env)
        self._expectations = self._expectations.completed_by(read_interface(env))
        if not envs_have(env, "stage_plan"):
            self._has_env_masks = self._has_env_masks or envs_have(env, "action_masks")
        self.sync_stage(env)

    def sync_stage(self, env: GymEnv) -> None:
        """Put a staged env at the model's stage, as evaluation needs. Other envs are left alone."""
        set_stage(self._wrap_env(env, monitor_wrapper=False), self.env_stage, self.unlocked, self.action_space)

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
            while self.num_timesteps < total_timesteps:
                if not self._collect_and_train(callback, log_interval):
                    break
            callback.on_training_end()
        except BaseException as error:
            # The env may be a step ahead of the model, so training on must start a new episode.
            self._last_obs = None
            self._open_step = None
            # A worker process may be dead by now, and asking it would hang.
            if isinstance(error, ValueError) and self.env is not None and isinstance(self.env.unwrapped, DummyVecEnv):
                check_spaces_unchanged(self.env)
            raise
        finally:
            self._callback = None
        if not self.exploration.predicts_with_training_epsilon and self._actor.epsilon is not None:
            self.exploration_rate = self._actor.epsilon
        self._log_loss(self.learner.unread_loss())
        return self

    def _collect_and_train(self, callback: BaseCallback, log_interval: int | None) -> bool:
        """One round of env steps and updates. Returns whether to go on."""
        assert self.env is not None and self.replay_buffer is not None and isinstance(self.train_freq, TrainFreq)
        rollout = self.collect_rollouts(
            self.env,
            callback=callback,
            train_freq=self.train_freq,
            replay_buffer=self.replay_buffer,
            action_noise=self.action_noise,
            learning_starts=self.learning_starts,
            log_interval=log_interval,
        )
        gradient_steps = self.gradient_steps if self.gradient_steps >= 0 else rollout.episode_timesteps
        if rollout.continue_training and gradient_steps > 0 and self._is_warm():
            self._train_rounds(gradient_steps, rollout.episode_timesteps)
        return rollout.continue_training

    def _train_rounds(self, gradient_steps: int, n_collected: int) -> None:
        """One round of updates, or several while the agent settles after a growth."""
        assert self.replay_buffer is not None
        n_rounds = 1
        if self.settling is not None:
            tend_old_replay(self.settling, as_replay(self.replay_buffer), self._mean_error)
            n_rounds = self.settling.rounds(self.settling_updates, gradient_steps * self.batch_size / n_collected)
        self.train(batch_size=self.batch_size, gradient_steps=gradient_steps)
        for _ in range(n_rounds - 1):
            # The target network keeps pace with the updates, as if the steps had been taken again.
            self._advance_target(n_collected // self.n_envs)
            self.train(batch_size=self.batch_size, gradient_steps=gradient_steps)

    @property
    def _is_grown(self) -> bool:
        """Such an agent goes on with its policy, and never needs the random warm-up."""
        return bool(self.grown_at) and self._n_updates > 0

    def _is_warm(self) -> bool:
        """A trained agent that goes on without its replay must refill it too, or it would overfit a few steps."""
        buffer = self.replay_buffer
        assert buffer is not None
        if self._is_grown and self.settling is not None and building.uses_our_buffer(self):
            replay = as_replay(buffer)
            least = min(self.learning_starts, self.settling.least_new(replay.n_old), buffer.buffer_size)
            return replay.n_new >= max(least, 1)
        has_enough = buffer.full or buffer.size() * buffer.n_envs >= max(self.learning_starts, 1)
        return has_enough and (self._is_grown or self.num_timesteps > self.learning_starts)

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
        self.sync_stage(self.env)
        if self.replay_buffer is None:
            self._setup_buffer()
        episode_steps = self._actor.episode_steps
        if reset_num_timesteps or self._last_obs is None:
            as_replay(self.replay_buffer).cut_episodes()
            episode_steps = np.zeros(self.n_envs, int)
        # Users may have changed layers or options since the last run.
        self._use_policy(self.policy, episode_steps)
        keeps_schedule = self._is_grown and self._schedule_steps > 0
        if reset_num_timesteps and keeps_schedule:
            self._schedule_start -= self.num_timesteps
        total_timesteps, self._callback = super()._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar
        )
        if not keeps_schedule and (reset_num_timesteps or not self._schedule_steps):
            self._start_schedule(0)
        self.exploration_rate = self._scheduled_epsilon()
        self._sync_evaluation_envs()
        self._start_acting(from_scratch=reset_num_timesteps)
        return total_timesteps, self._callback

    def _start_schedule(self, start: int) -> None:
        """Lay ε's schedule out from this step to the end of the run."""
        self._schedule_start = start
        self._schedule_steps = self._total_timesteps - start
        if self.exploration_fraction is None:
            self.exploration_schedule = building.make_epsilon_schedule(self, self._schedule_steps)

    def _sync_evaluation_envs(self) -> None:
        for env in evaluation_envs(self._callback):
            self.sync_stage(env)

    def _start_acting(self, from_scratch: bool = False) -> None:
        assert self.env is not None and self._last_obs is not None
        check_observations(self._last_obs, self.num_timesteps)
        copy_infos_quickly(self.env)
        self._actor.start(self.env, self._last_obs)
        self._keep_pace()
        steps_left = self._total_timesteps - self.num_timesteps
        setting = Setting(
            self.exploration_initial_eps,
            self.exploration_final_eps,
            building.anneal_fraction(self, steps_left),
            steps_left=steps_left,
            time_limit=read_time_limit(self.env),
        )
        self.exploration.start(setting, from_scratch)

    def _keep_pace(self) -> None:
        """With another number of envs, the preset still makes as many updates for each transition."""
        if self.preset is None or self.n_envs == self._paced_envs:
            return
        frequency, gradient_steps = steady.steady_pace(self.policy_class, self._paced_envs)
        if self.train_freq == (frequency, TrainFrequencyUnit.STEP) and self.gradient_steps == gradient_steps:
            self.train_freq, self.gradient_steps = steady.steady_pace(self.policy_class, self.n_envs)
            self._convert_train_freq()
        self._paced_envs = self.n_envs

    def _restart_episodes(self) -> None:
        """Reset the env in mid-training, or have the next ``learn`` do it."""
        self._last_obs = None
        if self.replay_buffer is not None:
            as_replay(self.replay_buffer).cut_episodes()
        if self._callback is None:
            return
        assert self.env is not None
        self._last_obs = self.env.reset()  # type: ignore[assignment]
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()
        self._actor.episode_steps = np.zeros(self.n_envs, int)
        self._start_acting()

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
        """SB3's loop, with its names for the locals that callbacks read. A callback may grow the model."""
        counts_steps = train_freq.unit == TrainFrequencyUnit.STEP
        if not counts_steps and env.num_envs > 1:
            raise ValueError("You must use only one env when doing episodic training. Give train_freq in steps.")
        follows_model = env is self.env and replay_buffer is self.replay_buffer
        num_collected_steps = 0
        num_collected_episodes = 0
        continue_training = True
        callback.on_rollout_start()
        self._follow_policy()
        if self.policy.training:
            self.policy.set_training_mode(False)
        while (num_collected_steps if counts_steps else num_collected_episodes) < train_freq.frequency:
            if follows_model:
                env = self.env  # type: ignore[assignment]
                replay_buffer = self.replay_buffer  # type: ignore[assignment]
            actions, buffer_actions = self._sample_action(learning_starts, action_noise, env.num_envs)
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            num_collected_steps += 1
            step = Step(buffer_actions, new_obs, rewards, dones, infos)
            self._open_step = step, replay_buffer
            callback.update_locals(locals())
            continue_training = callback.on_step()
            self._finish_step()
            num_collected_episodes += len(step.ended)
            if not continue_training:
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
            if len(step.ended) and log_interval and self._episode_num % log_interval < len(step.ended):
                self.dump_logs()
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, True)

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts and not self._is_grown:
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
        """Store the open step and show it to the strategy. Growing or saving inside a callback calls this early."""
        if self._open_step is None:
            return
        step, buffer = self._open_step
        self._open_step = None
        step.check_finite(self.num_timesteps)
        if len(step.ended):
            assert self.env is not None
            check_spaces_unchanged(self.env, ["action_space"])
            self._episode_num += len(step.ended)
            self._update_info_buffer(step.infos, step.dones)
        self._store_transition(buffer, step.actions, step.observations, step.rewards, step.dones, step.infos)
        self._actor.observe(step, self.exploration, as_replay(buffer), self.gamma, self.advantage_learning)
        if self.settling is not None and self.settling.count(step.rewards):
            # The old policy earns nothing here, so the agent must search as a new one would.
            self._start_schedule(self.num_timesteps)
            self.learner.reopen_scalers()
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self._on_step()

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
        self._advance_target(1)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
        self.exploration_rate = self._scheduled_epsilon()

    def _advance_target(self, n_calls: int) -> None:
        """Count steps of the vectorised env, and update the target network as often as falls due in them."""
        interval = max(self.target_update_interval // self.n_envs, 1)
        n_due = (self._n_calls + n_calls) // interval - self._n_calls // interval
        self._n_calls += n_calls
        if n_due:
            self.learner.copy_to_target(self.tau if n_due == 1 else 1 - (1 - self.tau) ** n_due)

    def _scheduled_epsilon(self) -> float:
        steps = self.num_timesteps - self._schedule_start
        return self.exploration_schedule(1 - steps / max(self._schedule_steps, 1))

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self._follow_policy()
        self._update_learning_rate(self.policy.optimizer)
        assert self.replay_buffer is not None
        replay = as_replay(self.replay_buffer)
        sample = self._sampler(self.settling.old_share(replay.n_old, replay.n_new) if self.settling else None)
        rule = Rule(self.double_q, self.advantage_learning, self.bfloat16, self.max_grad_norm)
        if self.learner.must_measure(self._n_updates, gradient_steps):
            self.learner.measure(self._sampler(old_share=0.0))
        self._log_loss(self.learner.train(replay, sample, gradient_steps, batch_size, rule))
        self._n_updates += gradient_steps
        self.learner.update_average(self.weight_averaging, gradient_steps, self._n_updates)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")

    def _sampler(self, old_share: float | None) -> Sampler:
        assert self.replay_buffer is not None
        beta = 1 - (1 - self.priority_beta) * max(self._current_progress_remaining, 0)
        batch = as_replay(self.replay_buffer).batch
        return partial(batch, gamma=self.gamma, beta=beta, normalizer=self._vec_normalize_env, old_share=old_share)

    def _mean_error(self, old_share: float) -> float:
        return self.learner.mean_error(self._sampler(old_share))

    def _log_loss(self, loss: float | None) -> None:
        if loss is not None:
            self.logger.record("train/loss", loss)

    def dump_logs(self) -> None:
        self._log_loss(self.learner.unread_loss())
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
        return mark_stage(self._actor.predictor.actions(observation, epsilon, rng, action_masks), self.env_stage)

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
        if grown.normalization is not None:
            grown.normalization.applied_to(env)
        self.grown_at = [*self.grown_at, self.num_timesteps]
        self.replay_changes = grown.replay_changes
        self.env_stage = grown.env_stage
        self.unlocked = grown.unlocked
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.policy_kwargs = grown.policy_kwargs
        self.last_growth = grown.record
        self._summary = grown.summary
        self.replay_buffer = grown.buffer
        if grown.buffer is not None and grown.just_unlocked is not None:
            as_replay(grown.buffer).mark_old(grown.just_unlocked)
        self.exploration = grown.exploration
        self.settling = grown.settling
        self._expectations = Expectations(grown.interface, grown.normalization, knows_normalization=True)
        self._has_env_masks = self._has_env_masks and not is_new_env
        self._use_env(env)
        self._use_policy(grown.policy, np.zeros(env.num_envs, int))
        self._last_obs = None
        if env.num_envs != self.n_envs:
            self.n_envs = env.num_envs
            self.set_exploration(self.exploration, keep_state=True)
        if self.replay_buffer is None:
            self._setup_buffer(may_wait=self._callback is None)
        if not is_new_env:
            self._sync_evaluation_envs()
        elif self.seed is not None:
            env.seed(self.seed + self.stage * self.n_envs)
        self._restart_episodes()
        growing.free_old_parts()

    # Saving and loading

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save as SB3 does, with the stage, the statistics and the strategy. A file is replaced only when complete."""
        self._finish_step()
        expectations = self.expectations
        state = {
            "grown_at": self.grown_at,
            "env_stage": self.env_stage,
            "unlocked": self.unlocked,
            "replay_changes": self.replay_changes,
            "schedule_start": self._schedule_start,
            "schedule_steps": self._schedule_steps,
            "settling": self.settling and asdict(self.settling),
            "interface": expectations.interface.to_json(),
            "normalization": expectations.normalization and expectations.normalization.to_json(),
            "knows_normalization": expectations.knows_normalization,
            "uses_masks": self.uses_masks,
            "last_growth": self.last_growth and self.last_growth.to_json(),
            "feature_summary": growing.summary_to_save(self),
            "exploration": self.exploration.options(),
            "exploration_counters": self.exploration.get_counters(),
            "episode_steps": self._actor.episode_steps,
        }
        # SB3 saves an object's attributes, so a copy gets those that only the file should have.
        twin = copy.copy(self)
        setattr(twin, saving.ENTRY, saving.as_json(state))
        twin.action_space = saving.plain_space(self.action_space)
        with writing(path, ".zip") as file:
            OffPolicyAlgorithm.save(twin, file, exclude, include)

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
        saved = saving.read_saved(path, custom_objects)
        saved.check_loadable(path, cls, (custom_objects or {}) | options)
        if env is not None:
            env = saved.expectations.fit(cls._wrap_env(maybe_make_env(env, 0)))
        state = saved.exploring_with(cls._exploration_options(options))
        options = saved.corrections() | options | {saving.ENTRY: state}
        return super().load(path, env, device, custom_objects, print_system_info, force_reset, **options)

    def set_parameters(
        self, load_path_or_dict: File | dict[str, Any], exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """As in SB3. A file's statistics come along. If its strategy is another, this one's stays as it is."""
        if isinstance(load_path_or_dict, dict):
            parameters = dict(load_path_or_dict)
        else:
            parameters = self._take_from_file(load_path_or_dict, device)
        own = self.exploration.state_dict()
        if parameters.get("exploration", {}).keys() != own.keys():
            parameters["exploration"] = own
        if not own:
            parameters.pop("exploration", None)
        super().set_parameters(parameters, exact_match, device)

    def _take_from_file(self, path: File, device: th.device | str) -> dict[str, Any]:
        """A zip's parameters. The env, if there is one, gets the statistics that go with them."""
        expectations = saving.read_saved(path).expectations
        expectations.interface.check_same(self.interface)
        if self.env is not None:
            fitted = expectations.fit(self.env)
            if fitted is not self.env:
                self.set_env(fitted)
        elif expectations.knows_normalization:
            self._expectations = expectations
        return dict(load_from_zip_file(path, device=device, load_data=False)[1])

    def save_replay_buffer(self, path: File) -> None:
        self._finish_step()
        if self.replay_buffer is None:
            raise ValueError("The model has no replay buffer to save. Call learn() first.")
        with writing(path, ".pkl") as file:
            write_buffer(self.replay_buffer, file, Identity.of(self.interface, self.replay_changes))

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Load a replay file of ours or of SB3's. One that does not fit is refused, and the old buffer stays."""
        self._finish_step()
        with reading(path, "pkl") as file:
            buffer = read_buffer(
                file,
                self.observation_space,
                self.action_space,
                n_envs=self.n_envs,
                buffer_size=self.buffer_size,
                make_empty=partial(building.make_our_buffer, self),
                identity=Identity.of(self.interface, self.replay_changes),
            )
        if (self.learner.view.rows[as_replay(buffer).actions_taken()] < 0).any():
            raise ValueError(
                "The replay file is from a later stage: it holds actions that are still locked. "
                "Load the model saved with it."
            )
        if isinstance(buffer, HerReplayBuffer):
            if self.env is None:
                raise ValueError("A HerReplayBuffer needs the env. Pass env= to load().")
            buffer.set_env(self.env)
            if truncate_last_traj:
                buffer.truncate_last_trajectory()
        buffer.device = self.device
        self.replay_buffer = buffer
        if truncate_last_traj and self._callback is None:
            # The env is not where the file's episodes stopped, so the next learn() must cut them.
            self._last_obs = None

    def _excluded_save_params(self) -> list[str]:
        parts = ["learner", "exploration", "_actor", "_expectations", "_predict_rng", "_open_step", "_callback"]
        in_our_entry = ["grown_at", "env_stage", "unlocked", "replay_changes", "_schedule_steps", "_has_env_masks"]
        in_our_entry += ["last_growth", "_summary", "_schedule_start", "settling"]
        return [*super()._excluded_save_params(), *parts, *in_our_entry]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        if self.exploration.state_dict():
            state_dicts = [*state_dicts, "exploration"]
        return state_dicts, variables
