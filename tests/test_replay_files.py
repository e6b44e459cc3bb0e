"""Replay files, and the check that a buffer fits in memory."""

import io
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from gymnasium import spaces
from replays import ACTIONS, counting, grow, loaded, saved
from stable_baselines3.common.buffers import ReplayBuffer
from toys import box

from sb3_incremental.growth.interface import Interface
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.replay import IncrementalReplayBuffer, memory
from sb3_incremental.replay.identity import Identity, describe_change
from sb3_incremental.spaces import entries

FORMAT_1 = Path(__file__).parent / "data" / "replay_format_1"
MB = 10**6


class Own(ReplayBuffer):
    pass


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("name", "space", "options"),
    [
        ("deepened", pixels(8, 4, 4), dict(frame_stack=4)),
        ("deepened", pixels(8, 4, 4), dict(frame_stack=1)),
        (
            "masked",
            spaces.Dict(cell=spaces.Discrete(4), pixels=pixels(1, 36, 36), vector=box(2)),
            dict(n_envs=2, priority_exponent=0.5),
        ),
    ],
)
def test_files_of_format_1_open_whole(name, space, options):
    with (FORMAT_1 / f"{name}.pkl").open("rb") as file:
        buffer = loaded(file, space, size=12, identity=Identity(["a", "b", "c"]), **options)
    found = {column: getattr(buffer, column) for column in ("actions", "rewards", "dones", "timeouts")}
    for side in ("observations", "next_observations"):
        found |= {f"{side}/{key}": array for key, array in entries(getattr(buffer, side)).items()}
    if name == "masked":
        found |= {"next_masks": buffer.next_masks, "priorities": buffer.priorities.weights(12)}
    with np.load(FORMAT_1 / "expected.npz") as expected:
        assert {f"{name}/{key}" for key in found} == {key for key in expected if key.startswith(name)}
        for key, array in found.items():
            np.testing.assert_array_equal(array, expected[f"{name}/{key}"])


def test_a_loaded_buffer_gives_the_same_batches_and_remembers_its_padding():
    options = dict(n_steps=2, priority_exponent=0.5)
    buffer = grow(counting(IncrementalReplayBuffer(8, box(1), ACTIONS, "cpu", 2, **options), range(5)), box(2))
    buffer.update_priorities(np.arange(8), np.arange(8.0))
    batches = []
    for one in (loaded(saved(buffer), box(2), size=8, n_envs=2, **options), buffer):
        one.add(np.ones((2, 2)), np.ones((2, 2)), np.zeros(2), np.zeros(2), np.zeros(2), [{}, {}])
        one.set_padding({"": np.array([9, 9])})
        np.random.seed(0)
        batches.append(one.batch(50, gamma=0.9, old_share=0.5))
    np.testing.assert_equal(*batches)
    assert set(batches[0][0].observations[:, 1]) == {1, 9}


@pytest.mark.parametrize("kind", [IncrementalReplayBuffer, Own])
def test_a_file_of_other_spaces_or_names_is_refused(kind):
    buffer, identity = counting(kind(9, box(1), ACTIONS), range(3)), Identity(["a", "b", "c"], {"": ["x"]})
    assert loaded(saved(buffer, identity), box(1), identity=identity).size() == 3
    assert loaded(saved(buffer, identity), spaces.Box(-5, 5, (1,)), identity=Identity()).size() == 3
    for message, options in [
        ("its observations are", dict(observation_space=box(2))),
        ("its actions are Discrete.3. from 0", dict(action_space=spaces.Discrete(3, start=1))),
        ("its action names are", dict(identity=Identity(["b", "a", "c"]))),
        ("its feature names are", dict(identity=Identity(feature_names={"": ["y"]}))),
    ]:
        with pytest.raises(ValueError, match=message):
            loaded(saved(buffer, identity), **{"observation_space": box(1)} | options)


def test_a_file_that_fits_by_shape_only_is_refused():
    def change(old_width, new_width, **maps):
        interfaces = (Interface(box(width), ACTIONS) for width in (old_width, new_width))
        return describe_change(find_growth(*interfaces, **maps))

    def loads(saved_after, loaded_after, **names):
        file = saved(IncrementalReplayBuffer(9, box(2), ACTIONS), Identity(changes=saved_after, **names))
        try:
            loaded(file, box(2), identity=Identity(changes=loaded_after, **names))
        except ValueError as error:
            assert "has the model's shapes" in str(error)
            return False
        return True

    swapped = change(2, 2, observation_map=[1, 0])
    assert loads([swapped], [swapped])
    assert loads([], [change(1, 2), change(2, 2)])
    assert loads([], [swapped], action_names=["a", "b", "c"], feature_names={"": ["y", "x"]})
    assert not loads([], [swapped])
    assert not loads([swapped], [])
    assert not loads([swapped], [change(2, 2, action_map=[2, 1, 0])])
    assert not loads([], [change(2, 3), change(3, 2, observation_map=[None, 0, 1])])


def test_sb3_reads_the_file_of_a_buffer_that_is_not_ours():
    file = saved(counting(Own(9, box(1), ACTIONS), range(3)), Identity(["a", "b", "c"]))
    assert pickle.load(file).rewards[:3, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", [IncrementalReplayBuffer, Own])
def test_a_truncated_or_newer_file_is_refused(kind, tmp_path):
    whole = saved(counting(kind(9, box(1), ACTIONS), range(3))).getvalue()
    for length in (0, 10, 23, 50, len(whole) - 2):
        (tmp_path / "replay").write_bytes(whole[:length])
        with (tmp_path / "replay").open("rb") as file, pytest.raises(ValueError, match="truncated or damaged"):
            loaded(file, box(1))
    if kind is IncrementalReplayBuffer:
        with pytest.raises(ValueError, match="format 3, newer than 2"):
            loaded(io.BytesIO(whole.replace(b'"format": 2', b'"format": 3')), box(1))


def test_a_smaller_buffer_takes_the_newest_images_and_no_more_memory_than_they_need():
    buffer = IncrementalReplayBuffer(100, pixels(1, 4, 4), ACTIONS)
    for number in range(1, 131):
        buffer.add(np.full((4, 4), number), np.full((4, 4), number + 1), 0, 0, False, [{}])
    for shrink in (lambda: grow(buffer, buffer_size=3), lambda: loaded(saved(buffer), pixels(1, 4, 4), size=3)):
        with pytest.warns(UserWarning, match="room for 3 transitions, so the oldest 97 are left out"):
            smaller = shrink()
        assert smaller.observations[:, 0, 0, 0, 0].tolist() == [128, 129, 130]
        assert len(smaller.observations.store.pool) < 10


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up the files of a machine with 1,000 MB to spare."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000 * MB))
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


V2_CONTAINER = {"own": "0::/", "memory.max": 500 * MB, "memory.current": 300 * MB}
V2_JOB = {"own": "0::/job/step", "job/memory.max": 90 * MB, "job/memory.current": 20 * MB, "job/step/memory.max": "max"}
V1_CONTAINER = {
    "own": "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/",
    "memory/memory.limit_in_bytes": 400 * MB,
    "memory/memory.usage_in_bytes": 350 * MB,
    "memory/memory.stat": f"rss 5\ntotal_inactive_file {100 * MB}",
}


@pytest.mark.parametrize(
    ("files", "megabytes"),
    [
        ({}, 1000),
        ({"own": "0::/", "memory.max": "max", "memory.current": 5}, 1000),
        (V2_CONTAINER, 200),
        (V2_CONTAINER | {"memory.stat": f"anon 1\nactive_file {10 * MB}\ninactive_file {30 * MB}"}, 240),
        (V2_JOB, 70),
        (V1_CONTAINER, 150),
        (V1_CONTAINER | {"memory/memory.limit_in_bytes": 2**63 - 4096}, 1000),
    ],
)
def test_available_memory_respects_a_containers_limit(machine, files, megabytes):
    machine(files)
    assert memory.available_memory() == megabytes * MB


def test_the_advised_size_works_for_a_new_a_grown_and_a_loaded_buffer(machine):
    old = counting(IncrementalReplayBuffer(10**5, box(1), ACTIONS), range(5))
    file = saved(grow(old, box(1000)))
    machine(V2_CONTAINER)
    for make in (
        lambda size: IncrementalReplayBuffer(size, box(1000), ACTIONS),
        lambda size: grow(old, box(1000), buffer_size=size),
        lambda size: loaded(io.BytesIO(file.getvalue()), box(1000), size=size),
    ):
        with pytest.raises(MemoryError, match=r"needs 0\.8 GB, but 0\.2 GB are available") as error:
            make(10**5)
        size = int(re.search(r"buffer_size=(\d+)", str(error.value))[1])
        assert make(size).buffer_size == size == 22_000
