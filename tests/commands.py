"""Running the command line from tests."""

import json
import multiprocessing
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.cli import main

# A model that trains in a blink.
TINY = """
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[16])"
  buffer_size: 2000
  learning_starts: 20
  batch_size: 8
  target_update_interval: 30
"""
STAGED_ACROBOT = [
    "n_timesteps: 1200",
    "env_wrapper: [{sb3_incremental.ExpandingActions: {groups: [[0, 2], [1]]}}]",
    "expand_at: [0.5]",
]


def run(*arguments):
    main([str(argument) for argument in arguments])


def in_background(function, *arguments, **options):
    """Through a fork server, which saves importing everything again."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["sb3_incremental.tuning.study", "torch._dynamo"])
    process = context.Process(target=function, args=arguments, kwargs=options)
    process.start()
    return process


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)
    return result


def write_config(env, extra, name="config.yml"):
    Path(name).write_text(f"{env}:{TINY}" + "".join(f"  {line}\n" for line in extra))
    return name


def summary(folder):
    return json.loads((Path(folder) / "summary.json").read_text())


def refusal(*arguments):
    """The one line with which a command refuses to start. It must leave no folder behind."""
    before = set(Path().rglob("*"))
    with pytest.raises(SystemExit) as error:
        run(*arguments)
    assert "\n" not in error.value.code
    assert set(Path().rglob("*")) == before
    return error.value.code


class Gauges(gym.Env):
    """Readings far from zero, each on a scale of its own. Actions are Discrete, or with ``levers`` a Box."""

    def __init__(self, features="ab", actions="xyz", levers=False, named=False):
        self.observation_space = gym.spaces.Box(0, 1000, (len(features),), np.float32)
        self.action_space = gym.spaces.Box(-1, 1, (len(actions),)) if levers else gym.spaces.Discrete(len(actions))
        self._scales = np.array([10 * (ord(name) - ord("a") + 1) for name in features])
        if named:
            self.feature_names = list(features)
            self.action_names = list(actions)

    def _read(self):
        return (self._scales * self.np_random.uniform(1, 2, len(self._scales))).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._steps = 0
        return self._read(), {}

    def step(self, action):
        self._steps += 1
        return self._read(), float(np.sum(action)), self._steps == 10, False, {}


gym.register("Gauges-v0", Gauges)


class SignalAt(BaseCallback):
    """Sends this process SIGTERM at a step, as a scheduler would."""

    def __init__(self, step):
        super().__init__()
        self._step = step

    def _on_step(self):
        if self.num_timesteps == self._step:
            signal.raise_signal(signal.SIGTERM)
        return True
