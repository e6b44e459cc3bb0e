"""Exported files choose the live agent's actions, in a process that has neither this package nor SB3."""

import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from commands import run
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from toys import Noise, box, image, small

from sb3_incremental import (
    DAEDQN,
    DAEQRDQN,
    DAERainbow,
    ExpandingActions,
    ExpandingObservations,
    IncrementalDQN,
    IncrementalRainbow,
    export_policy,
)
from sb3_incremental.agents import load_agent
from sb3_incremental.export import formats
from sb3_incremental.export.samples import sample_inputs
from sb3_incremental.export.signature import signature_of

N_STEPS = 60


class Anything(Noise):
    """Takes the actions of any space. A mask in its observations leaves an action legal."""

    def __init__(self, observation_space, action_space):
        super().__init__(observation_space)
        self.action_space = action_space

    def reset(self, **options):
        observation, info = super().reset(**options)
        return self._legal(observation), info

    def step(self, action):
        observation, *rest = super().step(0)
        return self._legal(observation), *rest

    def _legal(self, observation):
        if isinstance(observation, dict) and "action_mask" in observation:
            observation["action_mask"][self.np_random.integers(self.action_space.n)] = 1
        return observation


class MasksEachComponent(Anything):
    def action_masks(self):
        return np.array([True, self.steps % 2, self.steps % 3 != 0, self.steps % 3 != 1, self.steps % 3 != 2], bool)


def named_normalised_masked_and_grown():
    def make(release):
        return DummyVecEnv([lambda: gym.make("Dispatcher-v0", release=release, masks=True)])

    model = small(DAERainbow, VecNormalize(make(1), clip_obs=1.5)).learn(30)
    return model.expand(make(2)).learn(30, reset_num_timesteps=False)


def steady_grown_and_widened():
    model = DAEDQN("MlpPolicy", "Dispatcher-v0", preset="steady", learning_starts=30, buffer_size=200, seed=0)
    model.learn(60).expand(gym.make("Dispatcher-v0", release=2), net_arch=[160, 160])
    return model.learn(40, reset_num_timesteps=False)


def discrete_with_starts_and_locked_actions():
    env = Anything(spaces.Discrete(9, start=-3), spaces.Discrete(5, start=10))
    return small(DAEQRDQN, ExpandingActions(env, [[10, 12, 14], [11, 13]]))


def steady_on_stacked_channels_last_images():
    large_enough_to_be_halved = spaces.Box(0, 255, (65, 70, 1), np.uint8)
    env = VecFrameStack(DummyVecEnv([lambda: Noise(large_enough_to_be_halved, 6)]), 2)
    return IncrementalRainbow("CnnPolicy", env, preset="steady", buffer_size=50, seed=0)


def dict_of_everything():
    # Some of the keys are what the converter calls its inner values, or the file its output.
    parts = {
        "action": spaces.Discrete(3, start=1),
        "cat": spaces.MultiDiscrete([2, 3], start=[5, -1]),
        "relu": spaces.MultiBinary(3),
        "far": spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
        "camera": image(3, channels_last=True),
        "locked": box(2),
    }
    env = MasksEachComponent(spaces.Dict(parts), spaces.MultiDiscrete([2, 3], start=[1, -1]))
    env = ExpandingObservations(env, [[key for key in parts if key != "locked"], ["locked"]])
    normalizer = VecNormalize(DummyVecEnv([lambda: env]), norm_obs_keys=["far", "camera"])
    normalizer.obs_rms["far"].mean[:] = 1e9
    return small(DAEDQN, normalizer).learn(9)


def mask_in_the_observation():
    space = spaces.Dict({"observation": box(2, 2), "action_mask": spaces.Box(0, 1, (4,), np.int8)})
    return small(IncrementalDQN, Anything(space, spaces.Discrete(4)))


CASES = {
    make.__name__: make
    for make in [
        named_normalised_masked_and_grown,
        discrete_with_starts_and_locked_actions,
        steady_on_stacked_channels_last_images,
        dict_of_everything,
        mask_in_the_observation,
        steady_grown_and_widened,
    ]
}


def make_sensitive(model):
    """A network that has hardly trained takes one action everywhere, which would prove nothing."""
    generator = th.Generator().manual_seed(0)
    for layer in model.learner.predicting.modules():
        if isinstance(layer, th.nn.Linear | th.nn.Conv2d):
            weights = th.randn(layer.weight.shape, generator=generator).flatten(1)
            weights = (weights - weights.mean(dim=1, keepdim=True)) * (2 / weights.shape[1]) ** 0.5
            layer.weight.data.copy_(weights.view(layer.weight.shape))
            layer.bias.data.zero_()


def play(model, has_masks):
    """What the env showed before normalisation and transposition, its masks, and the live agent's actions."""
    env = model.get_env()
    normalizer = model.get_vec_normalize_env()
    if normalizer is not None:
        normalizer.training = False
    raw, masks, actions = [], [], []
    observation = env.reset()
    for _ in range(N_STEPS):
        if normalizer is not None:
            raw.append(normalizer.get_original_obs())
        elif hasattr(env, "stacked_obs"):
            raw.append(env.stacked_obs.stacked_obs.copy())
        else:
            raw.append(observation)
        masks.append(env.env_method("action_masks")[0] if has_masks else None)
        actions.append(model.predict(observation, deterministic=True, action_masks=masks[-1])[0])
        observation = env.step(actions[-1])[0]
    if isinstance(observation, dict):
        observations = {key: np.concatenate([one[key] for one in raw]) for key in observation}
    else:
        observations = np.concatenate(raw)
    return observations, np.array(masks) if has_masks else None, np.concatenate(actions)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """ONNX files come from a zip alone, and programs from the live agent."""
    folder = tmp_path_factory.mktemp("exported")
    expected = {}
    for name, make in CASES.items():
        model = make()
        make_sensitive(model)
        has_masks = make in (named_normalised_masked_and_grown, dict_of_everything)
        observations, masks, expected[name] = play(model, has_masks)
        (folder / f"{name}.inputs").write_bytes(pickle.dumps((observations, masks)))
        model.save(folder / name)
        run("export", "-i", folder / name, "-o", folder / f"{name}.onnx")
        export_policy(model, folder / f"{name}.pt2")
    subprocess.run([sys.executable, Path(__file__).with_name("run_exported.py"), folder], check=True)
    return expected, pickle.loads((folder / "results").read_bytes())


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
@pytest.mark.parametrize("name", CASES)
def test_a_file_takes_the_live_agents_actions(exported, name, suffix):
    expected = exported[0][name]
    actions, first_alone, _ = exported[1][name + suffix]
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_array_equal(actions, expected, strict=True)
    np.testing.assert_array_equal(first_alone, expected[:1], strict=True)


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_a_file_carries_names_and_layout(exported, suffix):
    named, discrete, stacked, *_ = (exported[1][name + suffix][2] for name in CASES)
    env = gym.make("Dispatcher-v0", release=2).unwrapped
    assert named["action_names"] == env.action_names
    assert named["feature_names"] == {"observation": env.feature_names}
    assert named["inputs"] == [
        {"name": "observation", "shape": [12], "dtype": "float32"},
        {"name": "action_mask", "shape": [6], "dtype": "bool"},
    ]
    assert (discrete["action_start"], discrete["locked_actions"]) == (10, [11, 13])
    assert stacked["inputs"] == [{"name": "observation", "shape": [65, 70, 2], "dtype": "uint8"}]
    assert (stacked["frame_stack"], stacked["stack_axes"]) == (2, {"observation": 2})


def test_the_check_draws_observations_in_the_units_that_a_saved_agent_has_met(scratch):
    env = gym.wrappers.TransformObservation(Noise(), lambda seen: 5000 + seen, spaces.Box(-np.inf, np.inf, (3,)))
    IncrementalDQN("MlpPolicy", env, preset="steady", learning_starts=30, buffer_size=50, seed=0).learn(40).save("m")
    model = load_agent("m")
    (observations,) = sample_inputs(model, signature_of(model, masks=False))
    assert np.median(np.abs(observations - 5000)) == pytest.approx(0.5, abs=0.2)


def test_a_joint_mask_names_combinations(scratch):
    small(IncrementalDQN, Anything(box(3), spaces.MultiDiscrete([2, 3], start=[1, -1]))).save("m")
    run("export", "-i", "m", "-o", "policy.pt2", "--joint-masks")
    actions = th.export.load("policy.pt2").module()(th.zeros(6, 3), th.eye(6, dtype=bool))
    assert actions.tolist() == [[1, -1], [1, 0], [1, 1], [2, -1], [2, 0], [2, 1]]


class Noisy(FlattenExtractor):
    def forward(self, observations):
        return observations + th.randn_like(observations)


class Branching(FlattenExtractor):
    def forward(self, observations):
        return observations[: len(observations)] if len(observations) == 2 else -observations


@pytest.mark.parametrize(
    ("extractor", "message"), [(Noisy, r"disagrees with predict\(\) on \d+ of 512"), (Branching, "cannot be traced")]
)
def test_a_failed_export_leaves_the_old_file(extractor, message, scratch):
    model = small(IncrementalDQN, Noise(), policy_kwargs={"features_extractor_class": extractor})
    make_sensitive(model)
    Path("policy.pt2").write_text("old")
    with pytest.raises(ValueError, match=message) as error:
        export_policy(model, "policy.pt2")
    assert "\n" not in str(error.value)
    assert [(path.name, path.read_text()) for path in scratch.iterdir()] == [("policy.pt2", "old")]


def test_a_model_of_format_1_is_exported_with_a_warning(scratch):
    model = load_agent(Path(__file__).parent / "data/format_1/model.zip")
    with pytest.warns(UserWarning, match="too old to say whether the env had masks"):
        signature = export_policy(model, "new/POLICY.PT2", masks=True)
    assert signature.mask.shape == (model.action_space.n,)
    assert Path("new/POLICY.PT2").exists()


def test_bad_input_gets_one_line_with_the_remedy(scratch, monkeypatch):
    ppo = PPO("MlpPolicy", Noise())
    ppo.save("ppo")
    DQN("MlpPolicy", Noise(), buffer_size=10).learn(1).save("dqn")
    monkeypatch.setattr(formats, "ONNX_PACKAGES", ("onnx", "absent_runtime"))
    for model, output, message in [
        ("ppo.zip", "out.pt2", "ppo.zip holds .*guide"),
        ("dqn.zip", "out.pt2", "whether its observations were normalised. Load it with its env"),
        ("absent.zip", "out.pt2", "no saved agent at absent.zip"),
        ("dqn.zip", ".", "is a folder. Name a file"),
        ("dqn.zip", "out.pt", "End it in .onnx"),
        ("dqn.zip", "out.onnx", r"needs absent_runtime. Run pip install \"sb3_incremental\[onnx\]"),
    ]:
        with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
            run("export", "-i", model, "-o", output)
    with pytest.raises(ValueError, match="Cannot export a PPO"):
        export_policy(ppo, "out.pt2")
    assert not list(scratch.glob("out*"))
