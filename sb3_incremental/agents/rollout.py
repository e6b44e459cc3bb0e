"""The training loop's walk through the env."""

from collections.abc import Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import MaybeCallback, RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_incremental.agents.learning import LearningAgent
from sb3_incremental.envs.quick_infos import copy_infos_quickly
from sb3_incremental.envs.stages import check_spaces_unchanged, envs_have, read_time_limit
from sb3_incremental.exploration import Outcome, Setting
from sb3_incremental.exploration.base import random_actions
from sb3_incremental.fast import Captured
from sb3_incremental.replay import IncrementalReplayBuffer
from sb3_incremental.replay.any_buffer import cut_episodes
from sb3_incremental.spaces import describe, entries, from_entries

SelfAgent = TypeVar("SelfAgent", bound="CollectingAgent")


class _Situation:
    """Implements :class:`Situation`, running the network at most once and only on demand."""

    def __init__(
        self, network: Captured, observations: Any, episode_steps: np.ndarray, masks: np.ndarray | None, epsilon: float
    ) -> None:
        self.episode_steps, self.masks, self.scheduled_epsilon = episode_steps, masks, epsilon
        self._network, self._observations = network, observations
        self._tensors: tuple = ()
        self._arrays: list[Any] = [None, None]

    def _output(self, which: int) -> np.ndarray:
        if self._arrays[which] is None:
            self._tensors = self._tensors or self._network(self._observations)
            self._arrays[which] = self._tensors[which].cpu().numpy()
        return self._arrays[which]

    @property
    def q_values(self) -> np.ndarray:
        return self._output(0)

    @property
    def features(self) -> np.ndarray:
        return self._output(1)


class CollectingAgent(LearningAgent):
    #: The step under way: taken in the env, shown to callbacks, but not yet stored.
    _open_step: tuple | None = None
    #: The ``total_timesteps`` that ε's schedule was laid out for. Training on does not stretch it.
    _schedule_steps = 0
    _episode_steps: np.ndarray
    _is_learning = False
    _callback: BaseCallback | None = None

    def learn(self: SelfAgent, *args: Any, **kwargs: Any) -> SelfAgent:
        try:
            super().learn(*args, **kwargs)
        except BaseException as error:
            # The env may be a step ahead of the model, so training on must start a new episode.
            self._last_obs = self._open_step = None
            # A worker process may be dead by now, and asking it would hang.
            if isinstance(error, ValueError) and self.env is not None and isinstance(self.env.unwrapped, DummyVecEnv):
                check_spaces_unchanged(self.env)
            raise
        finally:
            self._is_learning, self._callback = False, None
        self._record_loss()
        return self

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise ValueError("The model has no env to learn in. Pass env= to load(), or call set_env() or expand().")
        if self.replay_buffer is None:
            self.replay_buffer = self._make_buffer(self.buffer_size)
        starts_episodes = reset_num_timesteps or self._last_obs is None
        if starts_episodes:
            cut_episodes(self.replay_buffer)
            self._episode_steps = np.zeros(self.n_envs, int)
        result = super()._setup_learn(total_timesteps, callback, reset_num_timesteps, *args, **kwargs)
        if reset_num_timesteps or not self._schedule_steps:
            self._schedule_steps = self._total_timesteps
        # Users may have changed layers or options since the last run.
        self._policy_changed()
        self._is_learning = True
        self._resume_collecting(from_scratch=reset_num_timesteps)
        return result

    def _resume_collecting(self, from_scratch: bool = False) -> None:
        assert self.env is not None
        _check_finite(np.zeros(0), entries(self._last_obs), self.num_timesteps)
        copy_infos_quickly(self.env)
        self._env_has_masks = envs_have(self.env, "action_masks")
        self._masks = self._read_masks()
        epsilons = self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction
        self.exploration.start(
            Setting(*epsilons, self._total_timesteps - self.num_timesteps, read_time_limit(self.env)), from_scratch
        )

    def _restart_episodes(self) -> None:
        """Reset the env in mid-training, or have the next ``learn`` do it."""
        self._last_obs = None
        if self.replay_buffer is not None:
            cut_episodes(self.replay_buffer)
        if self._is_learning:
            assert self.env is not None
            self._last_obs = self.env.reset()  # type: ignore[assignment]
            self._episode_steps = np.zeros(self.n_envs, int)
            if self._vec_normalize_env is not None:
                self._last_original_obs = self._vec_normalize_env.get_original_obs()
            self._resume_collecting()

    def _read_masks(self) -> np.ndarray | None:
        """The legal ones among the unlocked actions, or None if all are."""
        if not self._env_has_masks:
            return None
        masks = self._unlocked_part(self.env.env_method("action_masks"))  # type: ignore[union-attr]
        return None if np.count_nonzero(masks) == masks.size else masks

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
        if train_freq.frequency < 1 or not (counts_steps or self.n_envs == 1):
            raise ValueError(
                f"train_freq must be at least 1, and can count episodes only with one env; got {train_freq}."
            )
        num_collected_steps = num_collected_episodes = 0
        callback.on_rollout_start()
        while (num_collected_steps if counts_steps else num_collected_episodes) < train_freq.frequency:
            env = self.env  # type: ignore[assignment]
            situation, rows = self._choose(learning_starts)
            actions = buffer_actions = self._view.actions[rows]
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += env.num_envs
            num_collected_steps += 1
            self._open_step = situation, rows, buffer_actions, new_obs, rewards, dones, infos
            callback.update_locals(locals())
            continue_training = callback.on_step()
            self._finish_step()
            n_ended = int(np.count_nonzero(dones))
            num_collected_episodes += n_ended
            if not continue_training:
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
            if n_ended and log_interval and self._episode_num % log_interval < n_ended:
                self.dump_logs()
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, True)

    def _choose(self, learning_starts: int) -> tuple[_Situation | None, np.ndarray]:
        """What the strategy saw, or None during warm-up, and the network's number of each env's action."""
        epsilon = self.exploration_schedule(1 - self.num_timesteps / self._schedule_steps)
        if self.num_timesteps < learning_starts:
            self.exploration_rate = epsilon
            return None, random_actions(self.exploration.rng, self.n_envs, len(self._view.actions), self._masks)
        situation = _Situation(self._values_to_act, self._last_obs, self._episode_steps, self._masks, epsilon)
        rows = self.exploration.act(situation)
        self.exploration_rate = self.exploration.mean_epsilon
        return situation, rows

    def _finish_step(self) -> None:
        """Store the open step and learn from it. Growing or saving inside a callback calls this early."""
        if self._open_step is None:
            return
        (situation, rows, actions, new_obs, rewards, dones, infos), self._open_step = self._open_step, None
        ended = dones.nonzero()[0]
        next_observations = _with_last_observations(new_obs, ended, infos)
        _check_finite(rewards, next_observations, self.num_timesteps)
        if len(ended):
            _check_finite(rewards, entries(new_obs), self.num_timesteps)
            check_spaces_unchanged(self.env, ["action_space"])  # type: ignore[arg-type]
        self._masks = self._read_masks()
        self._store(actions, new_obs, from_entries(next_observations), rewards, dones, infos)
        next_masks = self._store_next_masks(ended, infos)
        if situation is not None:
            td_targets = partial(self._td_targets, rewards, dones, infos, next_observations, next_masks)
            self._show_strategy(
                situation, Outcome(rows, rewards, dones, td_targets, partial(self._features, next_observations))
            )
        self._last_obs = new_obs
        self._episode_steps = self._episode_steps + 1
        if len(ended):
            self._episode_steps[ended] = 0
            self._episode_num += len(ended)
            self._update_info_buffer(infos, dones)
        self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)
        self._on_step()

    def _show_strategy(self, situation: _Situation, outcome: Outcome) -> None:
        self.exploration.observe(situation, outcome)
        bonus = self.exploration.bonus(outcome)
        if bonus is not None:
            assert self.replay_buffer is not None
            self.replay_buffer.rewards[self.replay_buffer.pos - 1] += bonus

    def _store(
        self,
        actions: np.ndarray,
        new_obs: Any,
        next_observations: Any,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        assert self.replay_buffer is not None
        if self._vec_normalize_env is None and isinstance(self.replay_buffer, IncrementalReplayBuffer):
            self.replay_buffer.add(self._last_obs, next_observations, actions, rewards, dones, infos)  # type: ignore[arg-type]
        else:
            self._store_transition(self.replay_buffer, actions, new_obs, rewards, dones, infos)

    def _store_next_masks(self, ended: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray | None:
        """Once the env has restricted actions by state, replay keeps what is legal after each transition."""
        buffer = self.replay_buffer
        if not self._env_has_masks or (self._masks is None and getattr(buffer, "next_masks", None) is None):
            return None
        if not isinstance(buffer, IncrementalReplayBuffer):
            raise ValueError(
                f"{type(buffer).__name__} cannot keep the env's action masks out of the targets. "
                "Leave out replay_buffer_class."
            )
        if self.advantage_learning:
            raise ValueError(
                "advantage_learning would measure gaps to illegal actions in an env that masks them by state. "
                "Leave it at 0."
            )
        masks = np.zeros((self.n_envs, self.action_space.n), bool)
        masks[:, self._view.actions] = True if self._masks is None else self._masks
        for env in ended:
            # The env has been reset, so only its info can still tell the last state's mask.
            masks[env] = infos[env].get("action_mask", False)
        buffer.add_next_masks(masks, earlier=self._view.rows >= 0)
        return masks

    def dump_logs(self) -> None:
        self._record_loss()
        self.logger.record("rollout/stage", self.stage)
        for name, value in ({"epsilon": self.exploration_rate} | self.exploration.metrics()).items():
            self.logger.record(f"exploration/{name}", value)
        super().dump_logs()


def _with_last_observations(new_obs: Any, ended: np.ndarray, infos: list[dict[str, Any]]) -> Any:
    """The entries of the next observations, where ended episodes have their last one and not the next
    episode's first.
    """
    if len(ended) == 0:
        return entries(new_obs)
    parts = {key: part.copy() for key, part in entries(new_obs).items()}
    for env in ended:
        if infos[env].get("terminal_observation") is not None:
            for key, part in parts.items():
                part[env] = entries(infos[env]["terminal_observation"])[key]
    return parts


def _check_finite(rewards: np.ndarray, observations: Mapping[str, np.ndarray], step: int) -> None:
    for key, values in ((None, rewards), *observations.items()):
        if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
            name = "the reward" if key is None else describe(key)
            raise ValueError(f"At step {step}, {name} is NaN or infinite. Nothing was learned from it; mend the env.")
