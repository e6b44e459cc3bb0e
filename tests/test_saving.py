import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import QRDQN
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from toys import AGENTS, Noise, assert_same_weights, box, image, samples, small

from sb3_incremental import (
    DAEDQN,
    DAEQRDQN,
    DAERainbow,
    ExpandAtSteps,
    ExpandingActions,
    ExpandingObservations,
    IncrementalDQN,
    MStageDQN,
)
from sb3_incremental.agents import saving


def staged():
    return ExpandingObservations(ExpandingActions(Noise(box(4), 4), [[1, 3], [0], [2]]), [[0, 3], [2], [1]])


def saved_data(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("data"))


def test_every_agent_loads_in_a_new_process(tmp_path):
    expected = {}
    for agent in AGENTS:
        model = small(agent, staged()).learn(60, ExpandAtSteps([30]))
        model.save(tmp_path / agent.__name__)
        explorer = (
            model.exploration.explorer.logits(np.ones((1, 3), np.float32)).tolist() if "DAE" in agent.__name__ else None
        )
        expected[agent.__name__] = [
            1,
            60,
            model.q_values(np.ones(4)).tolist(),
            model.exploration.get_counters(),
            explorer,
        ]
    script = """
import json, sys, numpy as np, sb3_incremental
found = {}
for name in sys.argv[1:]:
    model = getattr(sb3_incremental, name).load(name)
    explorer = model.exploration.explorer.logits(np.ones((1, 3), np.float32)).tolist() if "DAE" in name else None
    values = model.q_values(np.ones(4)).tolist()
    found[name] = [model.stage, model.num_timesteps, values, model.exploration.get_counters(), explorer]
assert not {"rl_zoo3", "optuna", "ray"} & set(sys.modules)
print(json.dumps(found))
"""
    output = subprocess.run(
        [sys.executable, "-c", script, *expected], cwd=tmp_path, check=True, capture_output=True
    ).stdout
    assert json.loads(output) == expected


@pytest.mark.parametrize("agent", AGENTS)
def test_a_loaded_model_trains_on_exactly_as_the_saved_one(agent, tmp_path):
    def train_on(model):
        model.set_env(staged())
        model.set_random_seed(5)
        return model.learn(30, ExpandAtSteps([20, 60]), reset_num_timesteps=False)

    model = small(agent, staged(), exploration_fraction=2.0).learn(45, ExpandAtSteps([20]))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "replay")
    loaded = agent.load(tmp_path / "model")
    loaded.load_replay_buffer(tmp_path / "replay")
    assert_same_weights(train_on(loaded), train_on(model))
    assert (loaded.stage, loaded.exploration_rate) == (2, model.exploration_rate)


@pytest.mark.parametrize(("agent", "parent"), [(DAEDQN, DQN), (DAEQRDQN, QRDQN), (DAERainbow, DQN)])
def test_we_add_no_pickles(agent, parent, tmp_path):
    pickled = []
    for model in (small(agent, staged()).learn(30, ExpandAtSteps([20])), small(parent, Noise()).learn(30)):
        model.save(tmp_path / "model")
        data = saved_data(tmp_path / "model.zip")
        pickled.append({name for name, value in data.items() if isinstance(value, dict) and ":serialized:" in value})
    assert pickled[0] <= pickled[1]


@pytest.mark.parametrize("space", [box(3), image(2), spaces.Dict(a=box(2))], ids=["box", "image", "dict"])
@pytest.mark.parametrize(("agent", "parent"), [(DAEDQN, DQN), (MStageDQN, DQN), (DAEQRDQN, QRDQN)])
def test_sb3s_own_model_and_replay_load_and_grow(agent, parent, space, tmp_path):
    theirs, observations = small(parent, Noise(space), buffer_size=20).learn(33), samples(space)
    theirs.save(tmp_path / "model")
    theirs.save_replay_buffer(tmp_path / "replay")
    network = theirs.q_net if parent is DQN else lambda batch: theirs.quantile_net(batch).mean(dim=1)

    ours = agent.load(tmp_path / "model")
    ours.load_replay_buffer(tmp_path / "replay")

    np.testing.assert_allclose(
        ours.q_values(observations), network(theirs.policy.obs_to_tensor(observations)[0]).detach().cpu(), atol=1e-6
    )
    found, expected = ours.replay_buffer.next_observations, theirs.replay_buffer.next_observations
    found, expected = (found["a"], expected["a"]) if isinstance(found, dict) else (found, expected)
    np.testing.assert_array_equal(found[:], expected)
    ours.expand(Noise(space, 5)).learn(20, reset_num_timesteps=False)
    assert (ours.num_timesteps, ours.q_values(observations).shape, ours.exploration.name) == (
        53,
        (16, 5),
        agent.strategy.name,
    )


def test_load_replaces_options_and_keeps_what_was_learned():
    model, file = small(DAEDQN, Noise(), td_error_threshold=0.3, max_epsilon=0.4).learn(40), io.BytesIO()
    model.save(file)
    loaded = DAEDQN.load(file, make_vec_env(Noise, 3), td_error_threshold=0.7, gamma=0.5)
    assert (loaded.td_error_threshold, loaded.max_epsilon, loaded.replay_buffer.gamma) == (0.7, 0.4, 0.5)
    features = np.ones((1, 3), np.float32)
    np.testing.assert_array_equal(
        loaded.exploration.explorer.logits(features), model.exploration.explorer.logits(features)
    )
    assert loaded.learn(30, reset_num_timesteps=False).num_timesteps == 70
    assert IncrementalDQN.load(file).exploration.name == "dae"
    assert IncrementalDQN.load(file, exploration="m_stage").exploration.name == "m_stage"


def test_files_that_do_not_fit_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "model.zip"
    small(DAEDQN, Noise()).save(path)
    with pytest.raises(ValueError, match=r"model\.expand\(env\)"):
        DAEDQN.load(path, Noise(n_actions=4))
    with pytest.raises(ValueError, match="DAEQRDQN cannot load"):
        DAEQRDQN.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", 0)
        with pytest.raises(ValueError, match="Upgrade sb3_incremental"):
            DAEDQN.load(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        DAEDQN.load(path)


def test_replay_files_that_do_not_fit_are_refused(tmp_path):
    path, model = tmp_path / "replay.pkl", small(DAEDQN, staged()).learn(12)
    small(DAEDQN, Noise()).learn(5).save_replay_buffer(path)
    with pytest.raises(ValueError, match="another env or stage"):
        model.load_replay_buffer(path)
    small(DAEDQN, staged()).learn(60, ExpandAtSteps([1])).save_replay_buffer(path)
    with pytest.raises(ValueError, match="later stage"):
        model.load_replay_buffer(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="truncated"):
        model.load_replay_buffer(path)
    assert model.replay_buffer.size() == 12


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    model = small(DAEDQN, Noise())
    model.save(tmp_path / "model")
    before = (tmp_path / "model.zip").read_bytes()

    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    monkeypatch.setattr("torch.save", full_disk)
    with pytest.raises(OSError, match="No space"):
        model.learn(20).save(tmp_path / "model")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_sb3s_memory_saving_replay_loads(tmp_path):
    options = dict(
        buffer_size=20, optimize_memory_usage=True, replay_buffer_kwargs={"handle_timeout_termination": False}
    )
    theirs = small(DQN, Noise(image(1)), **options).learn(33)
    theirs.save_replay_buffer(tmp_path / "replay")
    ours = small(DAEDQN, Noise(image(1)), **options)
    ours.load_replay_buffer(tmp_path / "replay")
    batch, in_order = (
        ours.replay_buffer.gather(np.arange(19)),
        np.roll(theirs.replay_buffer.observations[:, 0], -14, axis=0),
    )
    np.testing.assert_array_equal([batch.observations, batch.next_observations], [in_order[:-1], in_order[1:]])
    assert ours.replay_buffer.size() == 19


def test_files_of_format_1_open_whole():
    folder = Path(__file__).parent / "data" / "format_1"
    model, expected = (
        DAERainbow.load(folder / "model.zip", staged(), device="cpu"),
        json.loads((folder / "expected.json").read_text()),
    )
    model.load_replay_buffer(folder / "replay.pkl")
    buffer = model.replay_buffer
    np.testing.assert_allclose(model.q_values(np.ones(4)), expected["q_values"], atol=1e-5)
    np.testing.assert_allclose(
        model.exploration.explorer.logits(np.ones((1, 3), np.float32)), expected["explorer"], atol=1e-5
    )
    assert [buffer.observations.sum(), buffer.priorities.tree.total] == pytest.approx(expected["replay"])
    assert model.learn(10, ExpandAtSteps([20, 45]), reset_num_timesteps=False).grown_at == [20, 45]
