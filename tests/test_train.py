"""The train and enjoy commands."""

import io
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import pytest
import yaml
from commands import STAGED_ACROBOT, refusal, run, summary, write_config
from moviepy import VideoFileClip
from toys import assert_same_weights

from sb3_incremental import DAEDQN
from sb3_incremental.cli import COMMANDS
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.config import load_hyperparameters, read_yaml
from sb3_incremental.zoo.enjoy import enjoy_parser
from sb3_incremental.zoo.folders import claim_folder
from sb3_incremental.zoo.train_options import train_parser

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
    stage = 3 if env == "IncrementalAtari-v0" else 0
    assert (model.num_timesteps, model.stage) == (16, stage)
    # Growth adds updates of its own.
    assert model._n_updates >= 3 if stage else model._n_updates == 3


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
        (["-params", "gamma:1.5"], "gamma must be"),
        (["-params", "batch_size:32.5"], "batch_size must be a whole number"),
        (["-params", "batch_size:true"], "batch_size must be a whole number"),
        (["-params", "n_timesteps:-5"], "n_timesteps must be a whole number of at least 1"),
        (["-params", "n_envs:0"], "n_envs must be a whole number of at least 1"),
        (["-params", "min_epsilon:'0.1'"], "without quotes"),
        (["-params", "learning_rate:exp_0.1"], "such as lin_1e-3"),
        (["-params", "policy_kwargs:{'activation_fn':'nn.ReLU'}"], "write policy_kwargs as Python"),
        (["-params", "policy_kwargs:'dict(activation_fn=ReLU)'"], "name 'ReLU' is not defined"),
        (["-params", "policy_kwargs:{'net_arch':64}"], "net_arch must list"),
        (["-params", "normalize:{'norm_ob':True}"], "Did you mean 'norm_obs'"),
        (["-params", "expand_at:[1.5]"], "expand_at must be"),
        (["-params", "seed:1"], "Give it as a flag: --seed"),
        (["-params", "gamma=0.9"], "as name:value"),
        (["-params", "n_timesteps:9", "-n", 8], "Give only one"),
        (["-n", 0], "must be at least 1"),
        (["--seed", -2], "--seed: must be from 0"),
        (["--eval-episodes", 0], "must be at least 1"),
        (["--eval-env-kwargs", "max_dims:3"], "Did you mean 'max_dim'"),
        (["--device", "cuda:99"], "no device 'cuda:99'"),
        (["--optimize"], "sb3-incremental tune"),
        (["--n-trials", 5], "sb3-incremental tune"),
        (["--study-name", "a"], "--study-name needs --trial-id"),
        (["--expand"], "--expand needs --trained-agent"),
        (["-i", "missing.zip"], "no saved agent at missing.zip"),
        (["--algo", "ppo", "--save-replay-buffer"], "ppo has no replay"),
        (["--algo", "sac", "--env", "CartPole-v1"], "SAC cannot train with this env"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_run(flags, message):
    assert message in refusal("train", *flags)


def test_a_key_that_stands_twice_is_refused():
    config = write_config("CartPole-v1", ["n_timesteps: 10", "batch_size: 16"])
    assert "line 9 repeats the key batch_size" in refusal("train", "--env", "CartPole-v1", "-conf", config)


@pytest.mark.parametrize(("command", "parser"), [("train", train_parser), ("enjoy", enjoy_parser)])
def test_every_flag_of_the_zoo_is_known(command, parser):
    source = (Path(sys.modules["rl_zoo3"].__file__).parent / f"{command}.py").read_text()
    zoo_flags = set(re.findall(r'"(--?[a-zA-Z][\w-]*)"', source))
    assert len(zoo_flags) > 15
    assert zoo_flags <= parser()._option_string_actions.keys()


def test_flags_are_read_as_typed():
    flags = "--alg a2c --log-f wanted -n 1e3 -params gamma:0.9 -params use_sde:false --truncate-last-trajectory False"
    words = ["--env-kwargs", "game:Boxing", "data:/my files/run [1].csv", "mode:max", "size:(2,3)", "name:'1'"]
    assert vars(train_parser().parse_args([*flags.split(), *words])) == {
        "algo": "a2c",
        "log_folder": "wanted",
        "n_timesteps": 1000,
        "hyperparams": {"gamma": 0.9, "use_sde": False},
        "truncate_last_trajectory": False,
        "env_kwargs": {"game": "Boxing", "data": "/my files/run [1].csv", "mode": "max", "size": (2, 3), "name": "1"},
    }


def test_any_folder_and_a_narrow_console_will_do(monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    folder, config = "my τ's [1] *logs", write_config("Gauges-v0", ["n_timesteps: 20"])
    for _ in range(2):
        run("train", "--env", "Gauges-v0", "-conf", config, "-f", folder, "--save-freq", 10, "--uuid")
    run("enjoy", "--env", "Gauges-v0", "-f", folder, "--load-last-checkpoint", "-n", 25, "--reward-log", folder)
    for command in COMMANDS:
        with pytest.raises(SystemExit, match="0"):
            run(command, "--help")
    (latest,) = Path(folder, "dae_dqn").glob("Gauges-v0_2_*")
    assert summary(latest)["curve"]["steps"] == [10, 20]
    assert len(Path(folder, "0.monitor.csv").read_text().splitlines()) == 4
    output = console.buffer.getvalue().decode("cp1252")
    assert f"Loading {latest / 'rl_model_20_steps.zip'}".replace("τ", "\\u03c4") in output
    assert "2 Episodes" in output


def test_tracking_starts_with_the_runs_settings_and_logs_for_tensorboard(monkeypatch):
    started = {}
    monkeypatch.setitem(sys.modules, "wandb", SimpleNamespace(init=started.update))
    config = write_config("Gauges-v0", ["n_timesteps: 4"])
    run("train", "--env", "Gauges-v0", "-conf", config, "--track", "--wandb-group", "first", "--eval-freq", -1)
    assert (started["group"], started["config"]["saved_hyperparams"]["batch_size"]) == ("first", 8)
    assert len(list(Path("runs", started["name"], "Gauges-v0", "DQN_1").iterdir())) == 1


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
