import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from commands import in_background, run, summary, wait_for, write_config
from stable_baselines3.common.monitor import load_results
from toys import assert_same_weights

from sb3_incremental.resume import checkpoints
from sb3_incremental.resume.checkpoints import latest_checkpoint
from sb3_incremental.zoo.algorithms import ALGORITHMS

pytestmark = pytest.mark.usefixtures("scratch")
GROWING = [
    "n_timesteps: 4000",
    "n_envs: 2",
    "learning_rate: lin_1e-3",
    "exploration_fraction: 0.8",
    "env_wrapper: [{sb3_incremental.ExpandingObservations: {groups: [[2], [3], [0, 1]]}}]",
    "expand_at: [0.3, 0.6]",
]


def command(algo, extra, *flags, env="CartPole-v1"):
    shared = (
        "--seed",
        1,
        "--device",
        "cpu",
        "--num-threads",
        1,
        "--verbose",
        0,
        "--eval-freq",
        1000,
        "--eval-episodes",
        1,
    )
    return "train", "--algo", algo, "--env", env, "-conf", write_config(env, extra), *shared, *flags


def checkpoint_step(folder):
    path = latest_checkpoint(folder)
    return -1 if path is None else int(path.name)


def assert_same_run(algo, folder):
    (whole,), env = Path("whole", algo).iterdir(), summary(folder)["env"]
    assert_same_weights(*(ALGORITHMS[algo].load(run / f"{env}.zip") for run in (folder, whole)))
    # The curve orders the episodes of parallel envs by the clock.
    assert summary(folder) | {"curve": None} == summary(whole) | {"curve": None}
    np.testing.assert_array_equal(*(np.load(run / "evaluations.npz")["results"] for run in (folder, whole)))
    assert sorted(load_results(str(folder))["r"]) == sorted(load_results(str(whole))["r"])


def test_twenty_kills_at_random_moments_end_with_the_same_weights():
    flags, folder = (
        command("dae_rainbow", [*GROWING, "normalize: true"], "-n", 12000),
        Path("logs/dae_rainbow/CartPole-v1_1"),
    )
    run(*flags, "-f", "whole")
    moments, steps = random.Random(0), [-1]
    for _ in range(20):
        process = in_background(run, *flags, "--checkpoint-freq", 40, "--resume")
        wait_for(lambda: checkpoint_step(folder) > steps[-1] + 100)
        time.sleep(moments.random() * 0.05)
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        steps.append(checkpoint_step(folder))
    run("train", "--resume", folder)
    assert_same_run("dae_rainbow", folder)
    assert [path.name for path in folder.parent.iterdir()] == [folder.name]
    assert latest_checkpoint(folder) is None


@pytest.mark.parametrize(
    ("algo", "number", "env", "extra", "flags"),
    [
        ("mstage_qrdqn", signal.SIGINT, "CartPole-v1", [*GROWING, "frame_stack: 2"], []),
        ("incremental_dqn", signal.SIGTERM, "CartPole-v1", GROWING, ["--vec-env", "subproc"]),
        (
            "dae_dqn",
            signal.SIGTERM,
            "ExpandingWorld-v0",
            ["n_timesteps: 5000", "gamma: 0.7", "expand_on_success: {eval_freq: 100, epsilon: 0.9}"],
            [],
        ),
    ],
)
def test_a_signal_leaves_a_checkpoint_that_loses_nothing(algo, number, env, extra, flags, capsys):
    flags, folder = command(algo, extra, *flags, env=env), Path("logs", algo, f"{env}_1")
    process = in_background(run, *flags, "--checkpoint-freq", 1300)
    wait_for(lambda: checkpoint_step(folder) >= 1300)
    os.kill(process.pid, signal.SIGSTOP)
    with pytest.raises(SystemExit, match="Another process is training"):
        run(*flags, "--resume")
    os.kill(process.pid, number)
    os.kill(process.pid, signal.SIGCONT)
    process.join()
    assert process.exitcode == 128 + number
    assert checkpoint_step(folder) == summary(folder)["steps"] < 4000

    run(*flags, "--resume")
    run(*flags, "-f", "whole")
    assert_same_run(algo, folder)
    run(*flags, "--resume")
    assert "nothing to resume" in capsys.readouterr().out


def test_a_full_disk_leaves_the_last_checkpoint_whole(monkeypatch):
    flags, folder, write = command("dae_dqn", GROWING), Path("logs/dae_dqn/CartPole-v1_1"), checkpoints._flush

    def fill_the_disk(path):
        if checkpoint_step(folder) >= 1000 and path.is_file():
            raise OSError("No space left on device")
        write(path)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space"):
        patch.setattr(checkpoints, "_flush", fill_the_disk)
        run(*flags, "--checkpoint-freq", 1000)
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["1000"]
    run("train", "--resume", folder)
    run(*flags, "-f", "whole")
    assert_same_run("dae_dqn", folder)


def test_atari_resumes_with_its_replay_and_new_episodes(capsys):
    flags = (
        "train",
        "--env",
        "IncrementalAtari-v0",
        "-n",
        3000,
        "--eval-freq",
        -1,
        "--save-replay-buffer",
        "--device",
        "cpu",
        "-params",
        "buffer_size:4000",
    )
    folder, process = Path("logs/dae_dqn/IncrementalAtari-v0_1"), in_background(run, *flags, "--checkpoint-freq", 800)
    wait_for(lambda: checkpoint_step(folder) >= 800)
    process.kill()
    process.join()
    step = checkpoint_step(folder)
    run(*flags, "--resume")
    model = ALGORITHMS["dae_dqn"].load(folder / "IncrementalAtari-v0.zip")
    model.load_replay_buffer(folder / "replay_buffer.pkl")
    assert "start again" in capsys.readouterr().out
    assert (model.grown_at, model.replay_buffer.size(), model.replay_buffer.timeouts[step - 1, 0]) == (
        [750, 1500, 2250],
        3000,
        1,
    )
