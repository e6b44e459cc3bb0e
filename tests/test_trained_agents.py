"""Going on with a trained agent, growing it and playing it, from the command line."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch as th
import yaml
from commands import TINY, Gauges, refusal, run, summary, write_config
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_incremental import DAEDQN, IncrementalDQN, IncrementalRainbow
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS
from sb3_incremental.zoo.folders import RunFolder
from sb3_incremental.zoo.run import build_run
from sb3_incremental.zoo.trained import SavedAgent, files_of

pytestmark = pytest.mark.usefixtures("scratch")
QUIET = "--env", "Gauges-v0", "--eval-freq", -1, "--checkpoint-freq", 0, "--verbose", 0, "--device", "cpu"
#: No episode ends and no update is made, so the saved model is the grown one.
ONE_STEP = "-n", 1, "-params", "learning_rate:1e-30"
READINGS = np.array([[12, 25], [19, 38]], np.float32)
SMALL = {
    "ppo": {"n_steps": 8, "batch_size": 8, "n_epochs": 1},
    "a2c": {"n_steps": 8},
    "sac": {"buffer_size": 100, "learning_starts": 4, "batch_size": 4},
    "td3": {"buffer_size": 100, "learning_starts": 4, "batch_size": 4, "noise_type": "normal", "noise_std": 0.1},
}


def zip_of(number, algo="dae_dqn"):
    return f"logs/{algo}/Gauges-v0_{number}/Gauges-v0.zip"


def train_first(*extra, flags=(), algo="dae_dqn"):
    run("train", *QUIET, "--algo", algo, "-conf", write_config("Gauges-v0", ["n_timesteps: 40", *extra]), *flags)
    return zip_of(1, algo)


def values(path, readings=READINGS):
    return DAEDQN.load(path).q_values(readings)


def statistics(number, algo):
    return pickle.loads(Path(f"logs/{algo}/Gauges-v0_{number}/Gauges-v0/vecnormalize.pkl").read_bytes()).obs_rms


def test_without_a_config_a_grown_agent_keeps_its_own_settings(capsys):
    old = train_first("gamma: 0.7", "n_envs: 2", "normalize: {clip_obs: 3}", "frame_stack: 2", "min_epsilon: 0.15")
    run("train", *QUIET, "-i", old, "--expand", "--env-kwargs", "features:abc")
    model, folder = DAEDQN.load(zip_of(2)), RunFolder.at(Path(zip_of(2)).parent)
    assert (model.gamma, model.n_envs, model.min_epsilon, model.policy.net_arch) == (0.7, 2, 0.15, [16])
    assert (model.observation_space.shape, model.num_timesteps) == ((6,), 80)
    assert folder.read_config()["normalize"]["clip_obs"] == 3
    assert statistics(2, "dae_dqn").count.round().tolist() == [84, 84, 43] * 2
    assert summary(folder.path)["grew_from"] == {"path": old, "mode": "grow", "env": "Gauges-v0"}
    assert (folder.path / "growth.txt").read_text().strip() == str(model.last_growth)
    assert str(model.last_growth) in capsys.readouterr().out


def test_four_releases_are_followed_by_name_and_a_dry_run_leaves_nothing(capsys):
    train_first(flags=["--env-kwargs", "named:true"])
    assert "use --renamed or --retired" in refusal("train", "-i", zip_of(1), "--expand", "--env-kwargs", "features:bc")
    releases = [
        (["features:abc", "actions:xyzw"], []),
        (["features:cba", "actions:wzyx"], []),
        (["features:bd", "actions:zyv"], ["--retired", "c", "w", "--renamed", "a=d", "x=v"]),
        (["features:bd", "actions:zyv"], ["--net-arch", 32]),
    ]
    for number, (env_kwargs, flags) in enumerate(releases, 1):
        grow = "train", *QUIET, "-i", zip_of(number), "--expand", *ONE_STEP, "--env-kwargs", *env_kwargs, *flags
        capsys.readouterr()
        run(*grow, "--dry-run")
        shown = capsys.readouterr().out
        assert len(list(Path("logs/dae_dqn").iterdir())) == number
        run(*grow)
        assert str(DAEDQN.load(zip_of(number + 1)).last_growth) in shown
    assert DAEDQN.load(zip_of(5)).policy.net_arch == [32]
    np.testing.assert_allclose(values(zip_of(5), READINGS[:, ::-1])[:, ::-1], values(zip_of(1)), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        (["--action-map", 2, "none", 0, "--observation-map", "[2,0]", "--copy-actions", "1=2", "--net-arch", 24], []),
        ([], ["action_map: [2, None, 0]", "observation_map: [2, 0]", "copy_actions: {1: 2}", "net_arch: [24]"]),
    ],
)
def test_maps_come_from_flags_or_from_yaml(flags, keys):
    old = train_first()
    config = write_config("Gauges-v0", keys, "new.yml")
    run("train", *QUIET, "-i", old, "--expand", "-conf", config, *ONE_STEP, "--env-kwargs", "features:bca", *flags)
    grown = values(zip_of(2), np.insert(READINGS[:, ::-1], 1, 33, axis=1))
    np.testing.assert_allclose(grown, values(old)[:, [2, 0, 0]], atol=1e-5)
    assert DAEDQN.load(zip_of(2)).policy.net_arch == [24]


@pytest.fixture(scope="module")
def zips(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("trained"))
        train_first("normalize: {clip_obs: 3}", "frame_stack: 2")
        train_first("v_min: 0", "v_max: 100", algo="incremental_rainbow")
        return {"wrapped": Path(zip_of(1)).resolve(), "plain": Path(zip_of(1, "incremental_rainbow")).resolve()}


@pytest.mark.parametrize(
    ("agent", "flags", "message"),
    [
        ("plain", ["-params", "normalize:true"], "learned from raw observations"),
        ("plain", ["-params", "policy:MultiInputPolicy"], "Leave policy out"),
        ("plain", ["-params", "policy_kwargs:dict(activation_fn=nn.Tanh)"], "Leave activation_fn out"),
        ("plain", ["-params", "policy_kwargs:dict(net_arch=[32])"], "Add --expand to widen it"),
        ("plain", ["--expand", "--net-arch", 8], "net_arch"),
        ("plain", ["--expand", "-params", "v_min:-100", "v_max:0"], "v_m"),
        ("plain", ["-params", "frame_stack:2"], "Add --expand to deepen"),
        ("plain", ["--env-kwargs", "features:abc"], "use train --expand"),
        ("plain", ["--algo", "ppo"], "Use --algo incremental_rainbow"),
        ("plain", ["--retired", "a"], "--retired needs --expand"),
        ("plain", ["-params", "batch_size:0"], "batch_size"),
        ("wrapped", ["--vecnormalize", __file__], "holds its own statistics"),
        ("wrapped", ["--expand", "-params", "normalize:false"], "turns normalize off"),
        ("wrapped", ["--expand", "-params", "normalize:{'clip_obs':5}"], "has learned with 3"),
        ("wrapped", ["--expand", "-params", "frame_stack:1"], "cannot shrink"),
    ],
)
def test_a_config_never_reinterprets_a_trained_agent(zips, agent, flags, message):
    assert message in refusal("train", *QUIET, "-i", zips[agent], *flags)


@pytest.mark.parametrize(("flags", "kept"), [([], 40), (["--old-replay", "drop"], 0)])
def test_an_env_without_an_entry_trains_with_the_preset_and_grows_with_its_replay(flags, kept):
    run("train", *QUIET, "-n", 40, "--save-replay-buffer")
    run("train", *QUIET, "-i", zip_of(1), "--expand", "--env-kwargs", "actions:xyzw", "--save-replay-buffer", *flags)
    model = DAEDQN.load(zip_of(2))
    model.load_replay_buffer(Path(zip_of(2)).with_name("replay_buffer.pkl"))
    assert (model.preset, model.replay_buffer.size()) == ("steady", kept + 40)


def test_a_map_in_the_config_needs_expand(zips):
    config = write_config("Gauges-v0", ["n_timesteps: 1", "action_map: [2, 1, 0]"])
    assert "Add --expand" in refusal("train", *QUIET, "-i", zips["plain"], "-conf", config)


def test_a_zip_on_its_own_gets_the_wrappers_that_it_was_trained_under(zips):
    shutil.copy(zips["wrapped"], "alone.zip")
    run("train", *QUIET, "-i", "alone.zip", *ONE_STEP)
    config = RunFolder.at(Path(zip_of(1)).parent).read_config()
    assert (config["frame_stack"], config["normalize"]["clip_obs"]) == (2, 3)


def test_a_config_with_wider_layers_and_more_frames_grows_the_agent(zips):
    changes = "policy_kwargs:dict(net_arch=[32])", "frame_stack:2"
    run("train", *QUIET, "-i", zips["plain"], "--expand", *ONE_STEP, *changes)
    old, new = IncrementalRainbow.load(zips["plain"]), IncrementalRainbow.load(zip_of(1, "incremental_rainbow"))
    assert new.policy.net_arch == [32]
    np.testing.assert_allclose(new.q_values(np.hstack([0 * READINGS + 7, READINGS])), old.q_values(READINGS), atol=1e-4)


def test_a_normalised_dqn_of_the_zoos_own_grows_with_its_statistics_and_replay(monkeypatch):
    from rl_zoo3.train import train

    config = write_config("Gauges-v0", ["n_timesteps: 40", "normalize: true", "gamma: 0.7"])
    flags = f"--algo dqn --env Gauges-v0 -conf {config} --eval-freq -1 --save-replay-buffer --device cpu"
    monkeypatch.setattr(sys, "argv", ["train.py", *flags.split()])
    train()
    old = zip_of(1, "dqn")
    run("train", *QUIET, "-i", old, "--expand", "--env-kwargs", "features:abc", "--save-replay-buffer", *ONE_STEP)
    model = IncrementalDQN.load(zip_of(1, "incremental_dqn"), device="cpu")
    model.load_replay_buffer("logs/incremental_dqn/Gauges-v0_1/replay_buffer.pkl")
    assert (model.gamma, model.replay_buffer.size()) == (0.7, model.num_timesteps)
    np.testing.assert_allclose(statistics(1, "incremental_dqn").mean[:2], statistics(1, "dqn").mean, rtol=0.05)
    expected = DQN.load(old, device="cpu").q_net(th.tensor([[0.5, -1]]))
    th.testing.assert_close(model.q_net(th.tensor([[0.5, -1, 9]])), expected)


@pytest.mark.parametrize("algo", SMALL)
def test_a_stock_model_grows_by_name_and_stays_stock(algo):
    levers = algo in ("sac", "td3")
    keys = SMALL[algo] | {"n_timesteps": 8, "net_arch": [8], "normalize": True, "frame_stack": 2}
    Path("config.yml").write_text(yaml.safe_dump({"default": keys}))
    run("train", *QUIET, "--algo", algo, "-conf", "config.yml", "--env-kwargs", "named:true", f"levers:{levers}")
    changes = "--env-kwargs", "features:cbd", "actions:xyzw", "--renamed", "a=d", "--net-arch", 12
    run("train", *QUIET, "-i", zip_of(1, algo), "--expand", *changes, *ONE_STEP)
    old, new = (ALL_ALGORITHMS[algo].load(zip_of(number, algo)) for number in (1, 2))
    readings = np.random.default_rng(0).normal(size=(20, 6)).astype(np.float32)
    expected = old.predict(readings[:, [2, 1, 5, 4]], deterministic=True)[0]
    actions = new.predict(readings, deterministic=True)[0]
    np.testing.assert_allclose(actions[:, :3] if levers else actions, expected, atol=1e-5)
    assert statistics(2, algo).count[0] < statistics(2, algo).count[1]


def test_a_stock_zip_without_its_statistics_is_refused_until_they_are_named():
    env = VecNormalize(make_vec_env(Gauges))
    PPO("MlpPolicy", env, device="cpu", **SMALL["ppo"]).learn(8).save("old.zip")
    env.save("my statistics.pkl")
    assert "--vecnormalize" in refusal("train", *QUIET, "-i", "old")
    run("train", *QUIET, "-i", "old", "--vecnormalize", "my statistics.pkl")
    assert round(statistics(1, "ppo").count) == 18


def test_retraining_takes_the_settings_of_a_zip_and_none_of_its_weights():
    DAEDQN("MlpPolicy", Gauges(), gamma=0.6, max_epsilon=0.4, train_freq=3, buffer_size=10).save("a")
    arguments = {"trained": "a.zip", "mode": "retrain"}
    with build_run("dae_dqn", lambda: Gauges("abc"), {"net_arch": [12]}, seed=0, **arguments) as own:
        model = own.model
    assert (model.gamma, model.max_epsilon, model.train_freq.frequency, model.policy.net_arch) == (0.6, 0.4, 3, [12])
    assert (model.stage, model.observation_space.shape) == (0, (3,))


def test_retraining_with_more_envs_keeps_the_presets_updates_for_each_step():
    DAEDQN("MlpPolicy", Gauges(), preset="steady").save("old")
    with build_run("dae_dqn", Gauges, {"n_envs": 4}, seed=0, trained="old.zip", mode="retrain") as own:
        new = DAEDQN("MlpPolicy", make_vec_env(Gauges, 4), preset="steady")
        assert (own.model.train_freq, own.model.gradient_steps) == (new.train_freq, new.gradient_steps)


def test_copies_of_an_agents_files_make_the_same_agent(zips):
    saved = SavedAgent(zips["wrapped"])
    for name, path in files_of(saved).items():
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy(path, name)
    copy = SavedAgent("model.zip")
    assert (copy.config, copy.flags) == (saved.config, saved.flags)
    assert copy.statistics_file.read_bytes() == saved.statistics_file.read_bytes()


@pytest.mark.parametrize("algo", ["dae_dqn", "ppo"])
def test_the_best_model_is_played_with_its_own_statistics(algo, monkeypatch):
    keys = (SMALL["ppo"] if algo == "ppo" else yaml.safe_load(TINY)) | {"n_timesteps": 40, "normalize": True}
    Path("config.yml").write_text(yaml.safe_dump({"default": keys}))
    run("train", *QUIET, "--algo", algo, "-conf", "config.yml", "--eval-freq", 25, "--eval-episodes", 1)
    counts, normalize = [], VecNormalize.normalize_obs

    def note_count(env, observations):
        counts.append(round(float(np.max(env.obs_rms.count))))
        return normalize(env, observations)

    monkeypatch.setattr(VecNormalize, "normalize_obs", note_count)
    for flags, count in [(["--load-best"], 26), ([], 41)]:
        counts.clear()
        run("enjoy", "--algo", algo, "--env", "Gauges-v0", "-n", 3, "--device", "cpu", *flags)
        assert set(counts) == {count}
