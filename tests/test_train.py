"""The train and enjoy commands."""

import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from commands import STAGED_ACROBOT, run, summary, write_config
from moviepy import VideoFileClip
from toys import assert_same_weights

from sb3_incremental import DAEDQN
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.config import load_hyperparameters, read_yaml
from sb3_incremental.zoo.folders import claim_folder

pytestmark = pytest.mark.usefixtures("scratch")
SHIPPED_ENVS = [
    "CartPole-v1",
    "Acrobot-v1",
    "MountainCar-v0",
    "ExpandingWorld-v0",
    "LavaWorld-v0",
    "AsymmetricChain-v0",
    "SymmetricChain-v0",
]


@pytest.mark.parametrize("env", [*SHIPPED_ENVS, "IncrementalAtari-v0", "ALE/Pong-v5"])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_agent_trains_with_its_shipped_config(algo, env):
    changes = ["buffer_size:300", "learning_starts:4", "train_freq:4", "gradient_steps:1", "batch_size:4"]
    run("train", "--algo", algo, "--env", env, "-n", 16, "--eval-freq", -1, "--checkpoint-freq", 0, "-params", *changes)
    model = ALGORITHMS[algo].load(next(Path("logs").rglob("*.zip")))
    assert (model.num_timesteps, model._n_updates, model.stage) == (16, 3, 3 * (env == "IncrementalAtari-v0"))


def test_train_reports_stages_and_saves_the_model_and_a_plot(capsys):
    run(
        "train",
        "--env",
        "ExpandingWorld-v0",
        "--env-kwargs",
        "max_dim:2",
        "--seed",
        0,
        "--verbose",
        0,
        "--device",
        "cpu",
    )
    folder, output = Path("logs/dae_dqn/ExpandingWorld-v0_1"), capsys.readouterr().out
    first, last = summary(folder)["passed_at"]
    assert f"Passed stage 1 of 2 at step {first:,}" in output
    assert f"Passed stage 2 of 2 at step {last:,}" in output
    assert DAEDQN.load(folder / "ExpandingWorld-v0.zip").grown_at == [first]
    assert (folder / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_best_model_is_kept_and_played_for_each_stage(capsys):
    task = "--algo", "mstage_dqn", "--env", "Acrobot-v1"
    run("train", *task, "-conf", write_config("Acrobot-v1", STAGED_ACROBOT), "--eval-freq", 500, "--eval-episodes", 1)
    for flags, stage in [([], 1), (["--load-best"], 1), (["--stage", 0], 0), (["--stage", 1], 1)]:
        run("enjoy", *task, "--no-render", "--stochastic", "-n", 200, *flags)
        assert f"Playing at stage {stage}" in capsys.readouterr().out


@pytest.mark.parametrize(("env", "size"), [("ExpandingWorld-v0", [480, 144]), ("IncrementalAtari-v0", [160, 210])])
def test_enjoy_records_a_video(env, size):
    run("train", "--env", env, "-n", 20, "--eval-freq", -1, "-params", "buffer_size:50", "expand_at:[5,10]")
    run("enjoy", "--env", env, "-n", 12, "--video-folder", "videos")
    with VideoFileClip(next(Path("videos").glob("*.mp4"))) as clip:
        assert (clip.size, clip.n_frames >= 12) == (size, True)


def test_a_trained_agent_goes_on_counting_and_can_expand():
    flags = "--env", "LavaWorld-v0", "-n", 200, "--save-replay-buffer"
    run("train", *flags, "--env-kwargs", "n_rooms:2")
    larger = "train", *flags, "--env-kwargs", "n_rooms:3", "-i", "logs/dae_dqn/LavaWorld-v0_1/LavaWorld-v0.zip"
    with pytest.raises(SystemExit, match="expand"):
        run(*larger)
    run(*larger, "--expand")
    model = DAEDQN.load("logs/dae_dqn/LavaWorld-v0_2/LavaWorld-v0.zip")
    model.load_replay_buffer("logs/dae_dqn/LavaWorld-v0_2/replay_buffer.pkl")
    assert (model.num_timesteps, model.grown_at, model.observation_space.n, model.replay_buffer.size()) == (
        400,
        [200],
        75,
        400,
    )


def test_a_file_as_people_type_it_gives_the_same_run():
    clean = "CartPole-v1:\n  policy: MlpPolicy\n  n_timesteps: 300\n"
    clean += "  learning_rate: 0.001\n  buffer_size: 1000\n  train_freq: 2\n"
    typed = "cartpole-v1:\n  policy: MlpPolicy\n  n_timesteps: 3e2\n"
    typed += "  learning_rate: 1e-3\n  buffer_size: !!float 1e3\n  train_freq: 2\n"
    Path("clean.yml").write_text(clean)
    Path("typed.YAML").write_bytes(typed.replace("\n", "\r\n").encode("utf-8-sig"))
    for name in ("clean.yml", "typed.YAML"):
        run("train", "--algo", "DAE-DQN", "--env", "CartPole-v1", "-conf", name, "--seed", 3)
    assert_same_weights(*(DAEDQN.load(f"logs/dae_dqn/CartPole-v1_{number}/CartPole-v1.zip") for number in (1, 2)))


def test_classic_control_uses_the_zoos_own_hyperparameters():
    zoo = read_yaml(Path(sys.modules["rl_zoo3"].__file__).parent / "hyperparams" / "dqn.yml")
    assert load_hyperparameters("dae_dqn", "Acrobot-v1", None, {}, {}) == zoo["Acrobot-v1"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--algo", "dea_dqn"], "'dea_dqn'. Did you mean 'dae_dqn'"),
        (["--env", "CartPol-v1"], "'CartPol-v1'. Did you mean 'CartPole-v1'"),
        (["-params", "gama:0.9"], "'gama'. Did you mean 'gamma'"),
        (["-params", "gamma:'0,9'"], "gamma must be a number"),
        (["-params", "policy:'MLPPolicy'"], "Did you mean 'MlpPolicy'"),
        (["-params", "exploration:{'lerning_rate':1}"], "Did you mean 'learning_rate'"),
        (["-params", "policy_kwargs:{'net_ach':[4]}"], "Did you mean 'net_arch'"),
        (["-params", "expand_on_success:{'eval_frq':5}"], "Did you mean 'eval_freq'"),
        (["-params", "env_wrapper:'sb3_incremental.ExpandingAction'"], "Did you mean 'ExpandingActions'"),
        (["--env-kwargs", "max_dims:3"], "Did you mean 'max_dim'"),
        (["--env", "CartPole-v1", "-params", "expand_at:[5]"], "0 more stages"),
        (["-conf", "missing.yml"], "No such file"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(flags, message):
    with pytest.raises(SystemExit, match=message) as error:
        run("train", *flags)
    assert "\n" not in error.value.code
    assert not list(Path().glob("logs/*/*"))


def test_two_runs_never_share_a_folder():
    assert [claim_folder(Path("logs"), "env").name for _ in range(3)] == ["env_1", "env_2", "env_3"]


def test_an_unmodified_zoo_takes_our_algorithms_and_keeps_its_own():
    script = """
import sys
from sb3_incremental.zoo import register_in_zoo
register_in_zoo()
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train
for command, flags in [
    (train, "--algo dae_dqn --env ExpandingWorld-v0 -n 300 -params expand_at:[100]"),
    (enjoy, "--algo dae_dqn --env ExpandingWorld-v0 -n 10 -f logs --no-render"),
    (train, "--algo dae_dqn --env CartPole-v1 -n 40 -optimize --n-trials 1 --no-optim-plots"),
    (train, "--algo dqn --env CartPole-v1 -n 10"),
]:
    sys.argv = ["zoo", *flags.split()]
    command()
"""
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert "Playing at stage 1" in output
    assert "Number of finished trials:  1" in output
    assert Path("logs/dqn/CartPole-v1_1/CartPole-v1.zip").exists()


def test_yaml_env_kwargs_reach_the_evaluation_env():
    config = write_config("AsymmetricChain-v0", ["n_timesteps: 100", "env_kwargs: {n_tasks: 1}"])
    run("train", "--env", "AsymmetricChain-v0", "-conf", config, "--eval-freq", 50)
    model = DAEDQN.load("logs/dae_dqn/AsymmetricChain-v0_1/best_model.zip")
    assert model.observation_space == gym.spaces.Discrete(7)
    saved = yaml.unsafe_load(Path("logs/dae_dqn/AsymmetricChain-v0_1/AsymmetricChain-v0/config.yml").read_text())
    assert saved["env_kwargs"] == {"n_tasks": 1}
