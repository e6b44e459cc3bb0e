"""Growing against retraining, on twelve changes to well-known tasks. It is the compare command, with our own agents."""

import tempfile
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.comparison.measures import GROWN, RETRAINED, Comparison
from sb3_incremental.comparison.runs import Trial
from sb3_incremental.envs.stages import read_time_limit
from sb3_incremental.experiments import transfer_envs  # noqa: F401
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.report import Report, require, run_all, where
from sb3_incremental.experiments.transfer_report import figure, tables
from sb3_incremental.experiments.transfer_tasks import TASKS, Task
from sb3_incremental.jobs import Job
from sb3_incremental.learning.settling import Settling, settling_length, slow_fading_length
from sb3_incremental.spaces import count_actions
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.flags import StoreKeywords
from sb3_incremental.zoo.folders import REPLAY_FILE
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.trained import SavedAgent

#: Earlier seeds were looked at while growth was being worked on.
SEEDS = range(112, 122)
RETRAINED_WITH_MORE_UPDATES = "retrained with extra updates"
#: Keeps the old agent's episodes apart from those that it meets after growing.
OLD_SEED_SHIFT = 500_000
#: What someone who knows SB3's DQN might write for a small task.
SB3_STYLE = {
    "normalize": {"norm_reward": False},
    "learning_rate": 1e-3,
    "buffer_size": 100_000,
    "learning_starts": 500,
    "batch_size": 64,
    "train_freq": 4,
    "target_update_interval": 250,
    "exploration_fraction": 0.3,
    "exploration_final_eps": 0.03,
}


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--tasks", TASKS)
    add_budget(parser, "the steps on either release; by default each task's own")
    add = parser.add_argument
    add(
        "--algo",
        choices=ALGORITHMS,
        default="dae_dqn",
        metavar="ALGO",
        help="incremental_dqn is ε-greedy; dae_dqn by default",
    )
    add("--sb3-style", action="store_true", help="use settings typical of SB3's DQN, in the place of the preset")
    add("--without-old-replay", action="store_true", help="grow from the zip alone")
    add(
        "-params",
        "--hyperparams",
        nargs="+",
        action=StoreKeywords,
        default={},
        help="for all agents, such as gamma:0.9",
    )


def hyperparameters(task: Task, options: Namespace) -> Config:
    if task.settings is not None:
        config = task.settings
    elif options.sb3_style:
        config = SB3_STYLE | {"gamma": task.gamma}
    else:
        config = {"preset": "steady"}
    return config | options.hyperparams | {"n_timesteps": options.budget or task.steps}


def jobs_of(name: str, seed: int, options: Namespace) -> list[Job]:
    task = TASKS[name]
    shared = dict(task=name, algo=task.algo or options.algo, hyperparams=hyperparameters(task, options), seed=seed)
    old_steps = options.budget or task.old_steps
    jobs = [
        dict(shared, method=GROWN, old_steps=old_steps, has_old_replay=not options.without_old_replay),
        dict(shared, method=RETRAINED),
    ]
    # A stock model makes no more updates for having grown.
    if task.algo is None:
        jobs.append(dict(shared, method=RETRAINED_WITH_MORE_UPDATES, old_steps=old_steps))
    return jobs


class ExtraUpdates(BaseCallback):
    """Gives a new agent, from its first update on, the extra updates and short returns of a grown one on this task."""

    model: IncrementalAgent

    def __init__(self, task: Task, old_steps: int) -> None:
        super().__init__()
        self._old_steps = old_steps
        with gym.make(task.env, release=1) as old, gym.make(task.env, release=2) as new:
            self._n_new_actions = count_actions(new.action_space) - count_actions(old.action_space)

    def _on_step(self) -> bool:
        model = self.model
        if model.settling is None and model.num_timesteps >= model.learning_starts:
            model.settling = self._settling()
        return True

    def _settling(self) -> Settling:
        model = self.model
        experience = min(self._old_steps, model.buffer_size)
        n_inputs = gym.spaces.flatdim(model.observation_space)
        # No old agent's episodes are longer, so none has extra updates for longer.
        longest_episode = read_time_limit(self.training_env) or 0
        return Settling(
            model.settling_steps or settling_length(experience, self._n_new_actions),
            n_inputs=n_inputs,
            slow_fading=slow_fading_length(experience, n_inputs, longest_episode),
            shortens_returns=self._n_new_actions > 0,
        )


def run(
    task: str, algo: str, hyperparams: Config, seed: int, method: str, old_steps: int = 0, has_old_replay: bool = False
) -> Job:
    """Each seed that grows has an old agent of its own, which goes through files as a user's would."""
    episodes = TASKS[task].episodes
    n_eval_envs = 1 if TASKS[task].is_slow else episodes
    trial = Trial(algo, TASKS[task].env, hyperparams | {"env_kwargs": {"release": 2}}, episodes, n_eval_envs)
    if method == RETRAINED:
        return trial.retrain(None, seed)
    if method == RETRAINED_WITH_MORE_UPDATES:
        return trial.retrain(None, seed, [ExtraUpdates(TASKS[task], old_steps)])
    old_config = hyperparams | {"env_kwargs": {"release": 1}, "n_timesteps": old_steps}
    with tempfile.TemporaryDirectory() as folder:
        old = _train_old_agent(replace(trial, config=old_config), seed + OLD_SEED_SHIFT, Path(folder), has_old_replay)
        return trial.grow(old, seed)


def _train_old_agent(trial: Trial, seed: int, folder: Path, saves_replay: bool) -> SavedAgent:
    with trial.build(seed, None, "retrain") as old:
        old.learn()
        old.model.save(folder / "old.zip")
        if saves_replay and isinstance(old.model, OffPolicyAlgorithm):
            old.model.save_replay_buffer(folder / REPLAY_FILE)
    return SavedAgent(folder / "old.zip")


def measure(options: Namespace) -> Report:
    if not options.redraw:
        for name in options.tasks:
            require(TASKS[name].needs, name)
    # Seed by seed, so that a run that is cut short has as many seeds of each task.
    jobs = [job for seed in options.seeds for name in options.tasks for job in jobs_of(name, seed, options)]
    runs = run_all(run, jobs, options)
    comparisons = {name: Comparison(where(runs, task=name)) for name in TASKS if name in options.tasks}
    return Report(tables(comparisons), {"curves": figure(comparisons)})
