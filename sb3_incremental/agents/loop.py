"""The training loop: collect some env steps, make some updates, and again. It calls SB3's hooks on the agent."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from sb3_incremental.acting.step import Step, check_observations
from sb3_incremental.agents import building, steady
from sb3_incremental.agents.fitting import evaluation_envs
from sb3_incremental.envs.stages import check_spaces_unchanged, read_time_limit
from sb3_incremental.exploration import Setting
from sb3_incremental.learning.learner import Rule, Sampler
from sb3_incremental.learning.old_replay import tend_old_replay
from sb3_incremental.replay import Replay, as_replay

if TYPE_CHECKING:
    from sb3_incremental.agents.base import IncrementalAgent as Agent

#: The averaged weights never reach back further than about this share of all updates so far.
LONGEST_AVERAGE = 0.1


@dataclass
class Loop:
    """Holds how far a run has come. Each method takes the agent, whose counters SB3 and its callbacks read.

    :param schedule_start: The value of ``num_timesteps`` at which ε's schedule began.
    :param schedule_steps: The steps that the schedule was laid out for. Training on does not stretch it.
    """

    schedule_start: int = 0
    schedule_steps: int = 0
    #: None unless ``learn`` is running.
    callback: BaseCallback | None = None
    #: The step that callbacks are being shown, which is not yet stored, and the buffer that it is for.
    open_step: tuple[Step, ReplayBuffer] | None = None
    #: Whether the updates of the round under way are still to be made.
    owes_updates: bool = False

    def to_json(self) -> dict[str, int]:
        return {"schedule_start": self.schedule_start, "schedule_steps": self.schedule_steps}

    def run(self, model: Agent, total_timesteps: int, callback: BaseCallback, log_interval: int | None) -> None:
        while model.num_timesteps < total_timesteps:
            assert model.env is not None and model.replay_buffer is not None and isinstance(model.train_freq, TrainFreq)
            self.owes_updates = True
            rollout = model.collect_rollouts(
                model.env,
                callback=callback,
                train_freq=model.train_freq,
                replay_buffer=model.replay_buffer,
                action_noise=model.action_noise,
                learning_starts=model.learning_starts,
                log_interval=log_interval,
            )
            if not rollout.continue_training:
                break
            self._pay_updates(model, rollout.episode_timesteps)

    def _pay_updates(self, model: Agent, n_collected: int) -> None:
        gradient_steps = model.gradient_steps if model.gradient_steps >= 0 else n_collected
        if self.owes_updates and gradient_steps > 0 and _is_warm(model):
            _train_rounds(model, gradient_steps, n_collected)
        self.owes_updates = False

    # Env steps

    def collect(
        self,
        model: Agent,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        action_noise: ActionNoise | None,
        learning_starts: int,
        log_interval: int | None,
    ) -> RolloutReturn:
        """The locals have SB3's names, because callbacks read them."""
        counts_steps = train_freq.unit == TrainFrequencyUnit.STEP
        if not counts_steps and env.num_envs > 1:
            raise ValueError("You must use only one env when doing episodic training. Give train_freq in steps.")
        # A callback may grow the model, which then has another env and another buffer.
        follows_model = env is model.env and replay_buffer is model.replay_buffer
        num_collected_steps = 0
        num_collected_episodes = 0
        continue_training = True
        callback.on_rollout_start()
        model._follow_policy()
        if model.policy.training:
            model.policy.set_training_mode(False)
        while (num_collected_steps if counts_steps else num_collected_episodes) < train_freq.frequency:
            if follows_model:
                env = model.env  # type: ignore[assignment]
                replay_buffer = model.replay_buffer  # type: ignore[assignment]
            actions, buffer_actions = model._sample_action(learning_starts, action_noise, env.num_envs)
            num_collected_steps += 1
            if model.overlap and counts_steps and num_collected_steps == train_freq.frequency:
                results = self._step_during_updates(model, env, actions, num_collected_steps * env.num_envs)
            else:
                results = env.step(actions)
            new_obs, rewards, dones, infos = results
            model.num_timesteps += env.num_envs
            step = Step(buffer_actions, new_obs, rewards, dones, infos)
            self.open_step = step, replay_buffer
            callback.update_locals(locals() | {"self": model})
            continue_training = callback.on_step()
            self.finish_step(model)
            num_collected_episodes += len(step.ended)
            if not continue_training:
                return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, False)
            if len(step.ended) and log_interval and model._episode_num % log_interval < len(step.ended):
                model.dump_logs()
        callback.on_rollout_end()
        return RolloutReturn(num_collected_steps * env.num_envs, num_collected_episodes, True)

    def _step_during_updates(
        self, model: Agent, env: VecEnv, actions: np.ndarray, n_collected: int
    ) -> VecEnvStepReturn:
        """Nothing is under way once this returns, so callbacks and checkpoints see what they would without it."""
        if getattr(env.step, "__func__", None) is not VecEnv.step:
            # Taking the step in two halves would skip whatever the user's own step() does.
            self._pay_updates(model, n_collected)
            return env.step(actions)
        env.step_async(actions)
        try:
            self._pay_updates(model, n_collected)
        except Exception:
            # Workers would answer the next reset with this step's results.
            env.step_wait()
            raise
        return env.step_wait()

    def finish_step(self, model: Agent) -> None:
        """Store the open step and show it to the strategy. Growing or saving inside a callback calls this early."""
        if self.open_step is None:
            return
        step, buffer = self.open_step
        self.open_step = None
        step.check_finite(model.num_timesteps)
        if len(step.ended):
            assert model.env is not None
            check_spaces_unchanged(model.env, ["action_space"], step.ended.tolist())
            model._episode_num += len(step.ended)
            model._update_info_buffer(step.infos, step.dones)
        model._store_transition(buffer, step.actions, step.observations, step.rewards, step.dones, step.infos)
        model._actor.observe(step, model.exploration, as_replay(buffer), model.gamma, model.advantage_learning)
        if model.settling is not None and model.settling.count(step.rewards):
            # The old policy earns nothing here, so the agent must search as a new one would.
            self._start_schedule(model, model.num_timesteps)
            model.learner.reopen_scalers()
        model._update_current_progress_remaining(model.num_timesteps, model._total_timesteps)
        model._on_step()

    def scheduled_epsilon(self, model: Agent) -> float:
        steps = model.num_timesteps - self.schedule_start
        return model.exploration_schedule(1 - steps / max(self.schedule_steps, 1))

    # Starting and stopping

    def begin(self, model: Agent, callback: BaseCallback, steps_before: int, from_scratch: bool) -> None:
        """Call this once SB3 has set a run up. ``steps_before`` is what ``num_timesteps`` was until then."""
        self.callback = callback
        if is_grown(model) and self.schedule_steps > 0:
            # A grown agent goes on along its schedule, even if its count of steps starts anew.
            self.schedule_start += model.num_timesteps - steps_before
        elif from_scratch or not self.schedule_steps:
            self._start_schedule(model, 0)
        model.exploration_rate = self.scheduled_epsilon(model)
        self.sync_evaluation_envs(model)
        self.start_acting(model, from_scratch)

    def _start_schedule(self, model: Agent, start: int) -> None:
        """Lay ε's schedule out from this step to the end of the run."""
        self.schedule_start = start
        self.schedule_steps = model._total_timesteps - start
        if model.exploration_fraction is None:
            model.exploration_schedule = building.make_epsilon_schedule(model, self.schedule_steps)

    def sync_evaluation_envs(self, model: Agent) -> None:
        for env in evaluation_envs(self.callback):
            model.sync_stage(env)

    def start_acting(self, model: Agent, from_scratch: bool = False) -> None:
        assert model.env is not None and model._last_obs is not None
        check_observations(model._last_obs, model.num_timesteps)
        model._actor.start(model.env, model._last_obs)
        _keep_pace(model)
        steps_left = model._total_timesteps - model.num_timesteps
        setting = Setting(
            model.exploration_initial_eps,
            model.exploration_final_eps,
            building.anneal_fraction(model, steps_left),
            steps_left=steps_left,
            time_limit=read_time_limit(model.env),
        )
        model.exploration.start(setting, from_scratch)

    def restart_episodes(self, model: Agent) -> None:
        """Reset the env in mid-training, or have the next ``learn`` do it."""
        model._last_obs = None
        model._actor.episode_steps = np.zeros(model.n_envs, int)
        if model.replay_buffer is not None:
            as_replay(model.replay_buffer).cut_episodes()
        if self.callback is None:
            return
        assert model.env is not None
        model._last_obs = model.env.reset()  # type: ignore[assignment]
        if model._vec_normalize_env is not None:
            model._last_original_obs = model._vec_normalize_env.get_original_obs()
        self.start_acting(model)

    def abandon(self, model: Agent, error: BaseException) -> None:
        """The env may be a step ahead of the model, so training on must start a new episode."""
        model._last_obs = None
        self.open_step = None
        # A worker process may be dead by now, and asking it would hang.
        if isinstance(error, ValueError) and model.env is not None and isinstance(model.env.unwrapped, DummyVecEnv):
            check_spaces_unchanged(model.env)


# Updates


def _train_rounds(model: Agent, gradient_steps: int, n_collected: int) -> None:
    """One round of updates, or several while the agent settles after a growth."""
    n_rounds = 1
    if model.settling is not None:
        tend_old_replay(model.settling, _replay(model), partial(_mean_error, model, model.settling.new_actions))
        n_rounds = model.settling.rounds(model.settling_updates, gradient_steps * model.batch_size / n_collected)
    model.train(batch_size=model.batch_size, gradient_steps=gradient_steps)
    for _ in range(n_rounds - 1):
        # The target network keeps pace with the updates, as if the steps had been taken again.
        advance_target(model, n_collected // model.n_envs)
        model.train(batch_size=model.batch_size, gradient_steps=gradient_steps)


def update(model: Agent, gradient_steps: int, batch_size: int) -> float | None:
    """One round of updates. Returns their mean loss, if there are any."""
    learner = model.learner
    replay = _replay(model)
    if model.settling is None:
        sample = _sampler(model, old_share=None)
    else:
        sample = _sampler(model, model.settling.old_share(replay.n_old, replay.n_new), model.settling.one_step)
    rule = Rule(model.double_q, model.advantage_learning, model.bfloat16, model.max_grad_norm)
    moves_average = model.settling is None or not model.settling.holds_average
    if learner.must_measure(model._n_updates, gradient_steps):
        learner.measure(_sampler(model, old_share=0.0), moves_average)
    loss = learner.train(replay, sample, gradient_steps, batch_size, rule)
    model._n_updates += gradient_steps
    if moves_average:
        _update_average(model, gradient_steps)
    return loss


def _update_average(model: Agent, new_updates: int) -> None:
    longest_span = LONGEST_AVERAGE * model._n_updates
    if model.settling is not None and model.settling.has_old_policy:
        # Weights between the old policy's and the new one's can be far worse than either, so the average starts anew.
        longest_span = min(longest_span, model.settling.averaged_updates)
        model.settling.averaged_updates += new_updates
    model.learner.update_average(model.weight_averaging, new_updates, longest_span)


def advance_target(model: Agent, n_calls: int) -> None:
    """Count steps of the vector env, and update the target network as often as falls due in them."""
    interval = max(model.target_update_interval // model.n_envs, 1)
    n_due = (model._n_calls + n_calls) // interval - model._n_calls // interval
    model._n_calls += n_calls
    if n_due:
        model.learner.copy_to_target(model.tau if n_due == 1 else 1 - (1 - model.tau) ** n_due)


def is_grown(model: Agent) -> bool:
    """Such an agent goes on with its policy, and never needs the random warm-up."""
    return bool(model.lineage.grown_at) and model._n_updates > 0


def _is_warm(model: Agent) -> bool:
    """A trained agent that goes on without its replay must refill it too, or it would overfit a few steps."""
    buffer = model.replay_buffer
    assert buffer is not None
    if model.settling is not None and is_grown(model) and building.uses_our_buffer(model):
        replay = as_replay(buffer)
        least = min(model.learning_starts, model.settling.least_new(replay.n_old), buffer.buffer_size)
        return replay.n_new >= least and replay.n_transitions > 0
    has_enough = buffer.full or buffer.size() * buffer.n_envs >= max(model.learning_starts, 1)
    return has_enough and (model.num_timesteps > model.learning_starts or is_grown(model))


def _keep_pace(model: Agent) -> None:
    """With another number of envs, the preset still makes as many updates for each transition."""
    if model.n_envs != model._paced_envs:
        model.train_freq, model.gradient_steps = steady.pace_with(model, model.n_envs)
        model._paced_envs = model.n_envs


def _mean_error(model: Agent, new_actions: list[int], old_share: float) -> float:
    return model.learner.mean_error(_sampler(model, old_share), ignored_actions=new_actions)


def _sampler(model: Agent, old_share: float | None, one_step: bool = False) -> Sampler:
    beta = 1 - (1 - model.priority_beta) * max(model._current_progress_remaining, 0)
    return partial(
        _replay(model).batch,
        gamma=model.gamma,
        beta=beta,
        normalizer=model._vec_normalize_env,
        old_share=old_share,
        one_step=one_step,
    )


def _replay(model: Agent) -> Replay:
    if model.replay_buffer is None:
        raise ValueError("The model has no replay buffer. Call learn() or load_replay_buffer() first.")
    return as_replay(model.replay_buffer)
