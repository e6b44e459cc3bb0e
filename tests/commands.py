"""Running the command line from tests."""

import json
import multiprocessing
import time
from pathlib import Path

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
