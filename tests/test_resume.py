import multiprocessing
import os
import random
import shutil
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
import pytest
from commands import in_background, refusal, run, summary, wait_for, write_config
from stable_baselines3.common.monitor import load_results
from toys import assert_same_weights

from sb3_incremental.resume import checkpoints
from sb3_incremental.resume.checkpoints import latest_checkpoint
from sb3_incremental.zoo.algorithms import ALGORITHMS, ALL_ALGORITHMS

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
    assert_same_weights(*(ALL_ALGORITHMS[algo].load(run / f"{env}.zip") for run in (folder, whole)))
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
        ("dae_dqn", signal.SIGINT, "CartPole-v1", [*GROWING, "overlap: true"], ["--vec-env", "subproc"]),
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
    # A scheduler signals every process of the job, and a launcher may pass the signal on as well.
    for member in [process, *psutil.Process(process.pid).children(recursive=True), process]:
        os.kill(member.pid, number)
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


class Forwarding(gym.Wrapper):
    """Pickles, but cannot be unpickled in the usual way."""

    def __getattr__(self, name):
        return getattr(self.env, name)


class WithQueue(gym.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.queue = multiprocessing.Queue()


class Unreadable(gym.Wrapper):
    def __setstate__(self, state):
        raise KeyError("simulator")


def short(*extra, algo="dae_dqn"):
    """A command whose run is stopped at step 24 of 48."""
    keys = ["n_timesteps: 48", "callback: [{commands.SignalAt: {step: 24}}]", *extra]
    config = write_config("Gauges-v0", keys)
    return "train", "--algo", algo, "--env", "Gauges-v0", "-conf", config, "--eval-freq", -1, "--device", "cpu"


def stop(*arguments):
    with pytest.raises(SystemExit, match="143"):
        run(*arguments)


def progress():
    return {path.name[:11]: (summary(path)["seed"], summary(path)["steps"]) for path in Path().glob("logs/*/*")}


@pytest.mark.parametrize("unique", [[], ["--uuid"]])
def test_each_command_resumes_its_own_run(unique):
    flags = *short(), *unique, "--resume"
    for variant in (["--seed", 1], ["--seed", 2], ["--seed", 1, "-params", "gamma:0.5"]):
        stop(*flags, *variant)
    run(*flags, "--seed", 1)
    run(*flags, "--seed", 1)
    assert progress() == {"Gauges-v0_1": (1, 48), "Gauges-v0_2": (2, 24), "Gauges-v0_3": (1, 24)}
    stop(*short("gamma: 0.6"), *unique, "--resume", "--seed", 2)
    # A command that leaves settings out takes the latest stopped run that fits, and then stays with it.
    for _ in range(2):
        run("train", "--env", "Gauges-v0", "--seed", 2, "--resume")
    assert (progress()["Gauges-v0_2"], progress()["Gauges-v0_4"], len(progress())) == ((2, 24), (2, 48), 4)


def test_a_named_run_refuses_other_settings_and_logs_to_its_own_tensorboard_folder():
    for seed in (1, 2):
        stop(*short(), "--seed", seed, "-tb", "boards")
    resume = "train", "--resume", "logs/dae_dqn/Gauges-v0_1"
    assert "has --seed 1, not 2" in refusal(*resume, "--seed", 2)
    assert "has n_timesteps 48, not 99" in refusal(*resume, "-n", 99)
    assert "has batch_size 8, not 9" in refusal(*resume, "-params", "batch_size:9")
    run(*resume, "--seed", 1, "-n", 48, "--save-replay-buffer")
    assert Path("logs/dae_dqn/Gauges-v0_1/replay_buffer.pkl").exists()
    assert [len(list(folder.iterdir())) for folder in sorted(Path("boards/Gauges-v0").iterdir())] == [2, 1]


@pytest.mark.parametrize("wrapper", ["Forwarding", "WithQueue", "Unreadable"])
def test_an_env_that_resists_pickling_resumes(wrapper, capsys):
    flags = *short(f"env_wrapper: test_resume.{wrapper}"), "--seed", 1, "--resume"
    stop(*flags)
    run(*flags)
    assert progress() == {"Gauges-v0_1": (1, 48)}
    assert ("start again" in capsys.readouterr().out) == (wrapper != "Forwarding")


@pytest.mark.parametrize(
    ("algo", "keys"),
    [("ppo", "n_steps=8, batch_size=8, n_epochs=1"), ("sac", "learning_starts=36, batch_size=4, buffer_size=99")],
)
def test_a_stock_model_with_a_python_config_resumes_exactly(algo, keys):
    Path("config.py").write_text(
        "from torch import nn\n"
        "class Own(nn.Tanh): pass\n"
        f"entry = dict({keys}, n_timesteps=48, normalize=True, learning_rate=lambda left: left / 100)\n"
        "hyperparams = {'default': entry | {'policy_kwargs': dict(net_arch=[8], activation_fn=Own)}}\n"
    )
    task = "--algo", algo, "--env", "Gauges-v0", "--env-kwargs", "levers:true", "-conf", "config.py", "--seed", 1
    flags = "train", *task, "--eval-freq", 16, "--eval-episodes", 1, "--device", "cpu"
    stopping = *flags, "-params", "callback:{'commands.SignalAt':{'step':24}}", "--resume"
    stop(*stopping)
    run(*stopping)
    run(*flags, "-f", "whole")
    assert_same_run(algo, Path("logs", algo, "Gauges-v0_1"))


def test_a_run_that_is_stopped_soon_after_expand_resumes_exactly():
    shared = "--env", "Gauges-v0", "--seed", 1, "--eval-freq", 30, "--eval-episodes", 1, "--device", "cpu"
    small = "-params", "learning_starts:20", "batch_size:8", "--net-arch", 8
    run("train", *shared, *small, "-n", 60, "--save-replay-buffer", "-f", "old")
    growth = "-i", "old/dae_dqn/Gauges-v0_1", "--expand", "--env-kwargs", "features:abc", "actions:xyzw", "-n", 120
    stopping = "train", *shared, *growth, "-params", "callback:{'commands.SignalAt':{'step':110}}", "--resume"
    stop(*stopping)
    run(*stopping)
    run("train", *shared, *growth, "-f", "whole")
    assert_same_run("dae_dqn", Path("logs/dae_dqn/Gauges-v0_1"))


def test_a_checkpoint_of_the_first_release_resumes(capsys):
    folder = Path("logs/incremental_dqn/CartPole-v1_1")
    shutil.copytree(Path(__file__).parent / "data" / "format_1" / "stopped_run", folder)
    episodes = load_results(str(folder))["r"].tolist()
    run("train", "--resume", folder, "--save-replay-buffer", "--device", "cpu")
    model = ALGORITHMS["incremental_dqn"].load(folder / "CartPole-v1.zip")
    model.load_replay_buffer(folder / "replay_buffer.pkl")
    assert (model.num_timesteps, model.grown_at, model.replay_buffer.size()) == (400, [100, 300], 400)
    assert load_results(str(folder))["r"].tolist()[: len(episodes)] == episodes
    assert np.load(folder / "evaluations.npz")["timesteps"].tolist() == [150, 300]
    assert "start again" not in capsys.readouterr().out
