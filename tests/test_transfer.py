"""The transfer benchmark: what its tasks gain, and how its runs are made and summed up."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv
from test_compare import FAST, SLOW, comparison_of

from sb3_incremental.comparison.actions import CountingActions
from sb3_incremental.experiments import transfer
from sb3_incremental.experiments.command import parse_options
from sb3_incremental.experiments.transfer_report import tables
from sb3_incremental.experiments.transfer_tasks import TASKS
from sb3_incremental.growth.interface import read_interface
from sb3_incremental.growth.matching import find_growth

#: The numbers of actions and of observed numbers that each task gains.
GAINS = {
    "Dispatcher": (2, 3),
    "Acrobot": (1, 0),
    "CartPole": (0, 2),
    "DoorKey": (4, 0),
    "PricedPendulum": (4, 0),
    "LavaGap": (4, 4),
    "Breakout": (4, 100),
    "LunarLander": (0, 3),
    "Highway": (2, 0),
    "RiverRaid": (12, 0),
    "Acrobot-PPO": (1, 0),
    "Pendulum-SAC": (1, 0),
}


@pytest.mark.parametrize("name", TASKS)
def test_growth_finds_what_a_task_gains_and_what_it_keeps(name):
    pytest.importorskip(TASKS[name].needs)
    old, new = (DummyVecEnv([lambda k=k: gym.make(TASKS[name].env, release=k)]) for k in (1, 2))
    growth = find_growth(read_interface(old), read_interface(new))
    (features,) = growth.entries.values()
    assert (len(growth.action_change.elements.added), len(features.elements.added)) == GAINS[name]
    if name == "DoorKey":
        # Its room changes too.
        return
    action = np.array([[0.5]], np.float32) if name == "Pendulum-SAC" else np.array([0])
    steps = []
    for env, own_action in ((old, action), (new, growth.action_change.carry(action))):
        env.seed(0)
        env.reset()
        steps.append(env.step(own_action))
    (old_observation, old_reward, *_), (new_observation, new_reward, *_) = steps
    assert np.array_equal(new_observation.ravel()[features.elements.places], old_observation.ravel())
    price = 1 if name == "PricedPendulum" else 0
    assert new_reward == pytest.approx(old_reward - price)


@pytest.mark.parametrize(("flags", "transitions"), [([], 8), (["--without-old-replay"], 0)])
def test_the_old_agent_goes_through_its_files(flags, transitions, monkeypatch):
    options = parse_options(["transfer", "--sb3-style", "--budget", "8", "-params", "buffer_size:50", *flags])
    grown, retrained = transfer.jobs_of("CartPole", 0, options)[:2]
    assert grown["hyperparams"] == retrained["hyperparams"]
    found = []

    def look(trial, old, seed):
        with trial.build(seed, old, "grow") as run:
            found.append((old.num_timesteps, run.model.replay_buffer.size(), run.model.last_growth.features.added))

    monkeypatch.setattr(transfer.Trial, "grow", look)
    transfer.run(**grown)
    assert found == [(8, transitions, ["cart_position", "cart_speed"])]


def test_retraining_can_make_as_many_updates_as_growth_does(monkeypatch):
    flags = ["--budget", "400", "-params", "learning_starts:40", "batch_size:4", "train_freq:20", "gradient_steps:1"]
    models = []

    def remember(trial, run, env):
        models.append((run.model, run.model._n_updates))
        return [0.0]

    monkeypatch.setattr(transfer.Trial, "play", remember)
    monkeypatch.setattr(CountingActions, "take_counts", lambda _: [])
    updates = []
    for job in transfer.jobs_of("DoorKey", 0, parse_options(["transfer", *flags])):
        transfer.run(**job)
        model, at_the_end = models[-1]
        at_the_start = next(count for other, count in models if other is model)
        updates.append(at_the_end - at_the_start)
        if job["method"] != "retrained":
            assert model.settling.length == 1000
    grown, plain, extra = updates
    # With DoorKey's 147 inputs, so few transitions allow two rounds.
    assert (plain, extra) == (18, 2 * 18)
    # The grown agent can begin a round sooner.
    assert 1.5 * plain < grown <= extra + 2


def test_a_task_that_is_there_already_counts_in_no_mean():
    comparisons = {
        "Dispatcher": comparison_of([10] * 6, SLOW, noise=0),
        "Breakout": comparison_of(FAST, SLOW, noise=0),
        "LavaGap": comparison_of([30] * 6, SLOW, old=30, noise=0),
    }
    text = tables(comparisons)
    assert "| Dispatcher | 4 | over 1,000 [over 1,000, over 1,000] | 720 [720, 720] | over 1.39 [1.39, 1.39] |" in text
    assert "| there already |" in text
    assert "reporting tasks (Breakout): 0.11 [0.11, 0.11]." in text
