"""Our replay buffer: storing, sampling, priorities, and old transitions."""

import copy
import pickle
from collections import deque

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from replays import ACTIONS, counting, grow, step
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from toys import box

from sb3_incremental import IncrementalDQN, make_atari_vec_env
from sb3_incremental.replay import IncrementalReplayBuffer, as_replay
from sb3_incremental.replay.priorities import Priorities, SumTree

PIXELS = spaces.Box(0, 255, (3, 4, 5), np.uint8)


@pytest.mark.parametrize(("theirs", "options"), [(ReplayBuffer, {}), (NStepReplayBuffer, {"n_steps": 3, "gamma": 0.9})])
def test_the_same_seed_gives_sb3s_batch(theirs, options):
    buffers, rng = (
        [kind(30, box(2), ACTIONS, "cpu", 2, **options) for kind in (IncrementalReplayBuffer, theirs)],
        np.random.default_rng(0),
    )
    for _ in range(40):
        dones = rng.random(2) < 0.3
        infos = [{"TimeLimit.truncated": done and rng.random() < 0.5} for done in dones]
        transition = rng.random((2, 2)), rng.random((2, 2)), rng.integers(3, size=2), rng.random(2), dones, infos
        for buffer in buffers:
            buffer.add(*transition)
    batches = []
    for buffer in buffers:
        np.random.seed(0)
        batches.append(buffer.sample(64))
    for ours, expected in zip(*batches, strict=True):
        assert ours is expected is None or np.allclose(ours, expected, atol=1e-6)


@given(seed=st.integers(0, 1000), size=st.sampled_from([1, 31, 32, 33, 1025, 40_000]))
def test_sum_tree_equals_a_cumulative_sum(seed, size):
    rng, tree, weights = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(5):
        index = np.unique(rng.integers(size, size=50))
        weights[index] = rng.integers(1, 9, len(index))
        tree.set(index, weights[index])
        masses = np.concatenate([[0], rng.integers(weights.sum(), size=50) + 0.5, [weights.sum() - 1e-9]])
        assert tree.total == weights.sum()
        np.testing.assert_array_equal(tree.find(masses), np.searchsorted(weights.cumsum(), masses, side="right"))


def test_sampling_frequencies_and_weights_follow_priorities():
    priorities = Priorities(100, exponent=0.5)
    priorities.add(range(3))
    priorities.update(np.arange(3), np.array([1.0, -4.0, 9.0]))
    priorities.add(range(3, 4))
    np.random.seed(0)
    slots = np.concatenate([priorities.sample(4, beta=1)[0] for _ in range(3000)])
    assert np.bincount(slots) / len(slots) == pytest.approx(np.array([1, 2, 3, 3]) / 9, abs=0.01)
    slots, weights = priorities.sample(90, beta=0.5)
    assert weights == pytest.approx(np.array([1, 2, 3, 3])[slots] ** -0.5, rel=1e-5)


def test_an_atari_transition_takes_under_7500_bytes():
    env = make_atari_vec_env("Seaquest", seed=0)
    buffer = IncrementalDQN("CnnPolicy", env, buffer_size=1000, learning_starts=10**6).learn(1500).replay_buffer
    store = buffer.observations.store
    arrays = store.pool, store.ids, buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts
    assert buffer.dones.sum() > 3
    assert sum(array.nbytes for array in arrays) < 7500 * 1000


def filled_with_stacks(n_steps, rows=6, n_envs=2):
    """Our buffer and SB3's, after the same steps of stacked frames."""
    rng = np.random.default_rng(0)
    ours = IncrementalReplayBuffer(rows * n_envs, PIXELS, ACTIONS, "cpu", n_envs, frame_stack=3)
    theirs = ReplayBuffer(rows * n_envs, PIXELS, ACTIONS, "cpu", n_envs)
    frames = deque(rng.integers(256, size=(3, n_envs, 4, 5), dtype=np.uint8), maxlen=3)
    for _ in range(n_steps):
        observations = np.stack(frames, axis=1)
        frames.append(rng.integers(256, size=(n_envs, 4, 5), dtype=np.uint8))
        for buffer in (ours, theirs):
            step(buffer, observations, np.stack(frames, axis=1))
    return ours, theirs


def test_overwritten_frames_make_room_for_new_ones():
    ours, theirs = filled_with_stacks(500, rows=50)
    np.testing.assert_array_equal(ours.observations, theirs.observations)
    assert ours.observations.store.used < 1.25 * 100


INDICES = [
    2,
    -1,
    np.s_[:],
    np.s_[4:0:-2, 1],
    np.s_[1, 0, -1, 2, 3],
    np.s_[[3, 0, -1], [1, 0, 1], :],
    np.s_[[3, 0], 0, :, 2],
    np.s_[:, [1, 0], :, 3],
    np.s_[..., 0],
    np.s_[None, 2],
    np.s_[[]],
    np.arange(6) > 3,
    np.arange(12).reshape(6, 2) % 5 == 0,
]


@pytest.mark.parametrize("index", INDICES, ids=range(len(INDICES)))
def test_images_are_read_and_written_as_in_sb3s_array(index):
    ours, theirs = filled_with_stacks(9)
    np.testing.assert_array_equal(ours.observations[index], theirs.observations[index], strict=True)
    values = np.random.default_rng(1).integers(256, size=np.shape(theirs.observations[index]), dtype=np.uint8)
    for buffer in (ours, theirs):
        buffer.observations[index] = values
        buffer.next_observations[index] //= 2
        for _ in range(2):
            step(buffer, buffer.next_observations[2].copy(), np.ones((2, 3, 4, 5), np.uint8))
    np.testing.assert_array_equal(ours.observations, theirs.observations)
    np.testing.assert_array_equal(ours.next_observations, theirs.next_observations)


def test_images_behave_as_an_array_in_other_ways():
    ours, theirs = filled_with_stacks(9)
    results = []
    for buffer in (ours, theirs):
        images = buffer.observations
        flat, snapshot = images.reshape(12, -1), images[:2].copy()
        step(buffer, np.full((2, 3, 4, 5), 7), np.full((2, 3, 4, 5), 8))
        flat[0, :9] = 1
        snapshot[0] = 2
        images[1][0][2] = 3
        buffer.next_observations += 1
        results.append(
            [len(images), images.shape, images.dtype, images.sum(), (images / 255).mean(), np.array(images).tolist()]
        )
        results[-1] += [th.as_tensor(images[1]).tolist(), [row.max() for row in buffer.next_observations]]
    assert results[0] == results[1]


def test_an_array_may_take_the_place_of_the_images():
    ours, theirs = filled_with_stacks(4)
    ours.observations = theirs.observations.copy()
    batches = []
    for buffer in (ours, theirs):
        step(buffer, np.full((2, 3, 4, 5), 7), np.full((2, 3, 4, 5), 8))
        np.random.seed(0)
        batches.append(buffer.sample(40))
    th.testing.assert_close(*batches)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda buffer: pickle.loads(pickle.dumps(buffer, 5))])
def test_a_copy_of_a_buffer_goes_its_own_way(duplicate):
    ours, theirs = filled_with_stacks(9)
    other, rng = duplicate(ours), np.random.default_rng(0)
    for _ in range(6):
        images = rng.integers(256, size=(2, 2, 3, 4, 5))
        step(other, *images)
    np.testing.assert_array_equal(other.next_observations[other.pos - 1], images[1])
    np.testing.assert_array_equal(ours.observations, theirs.observations)


@pytest.mark.parametrize(
    "given_as",
    [lambda image: image, lambda image: image[None].tolist(), lambda image: image.transpose(1, 2, 0)],
    ids=["without an env axis", "as a list", "with channels last"],
)
def test_a_demonstration_added_by_hand_comes_back(given_as):
    buffer = IncrementalReplayBuffer(5, PIXELS, ACTIONS, "cpu")
    first, second = np.random.default_rng(0).integers(256, size=(2, 3, 4, 5), dtype=np.uint8)
    buffer.add(given_as(first), given_as(second), 2, 1.5, True, [{}])
    samples = buffer.sample(1)
    np.testing.assert_array_equal([samples.observations[0], samples.next_observations[0]], [first, second])
    assert [samples.actions.item(), samples.rewards.item(), samples.dones.item()] == [2, 1.5, 1]


def test_an_observation_of_another_shape_is_refused_and_overwrites_nothing():
    buffer = IncrementalReplayBuffer(1, spaces.Dict(a=box(1), b=box(2, 3)), ACTIONS, "cpu")
    good = {"a": np.ones(1), "b": np.ones((2, 3))}
    step(buffer, good, good)
    with pytest.raises(ValueError, match=r"shape \(2, 3\) from 1 env.*given shape \(3, 2\)"):
        step(buffer, {"a": np.zeros(1), "b": np.zeros((3, 2))}, good)
    assert buffer.observations["a"].item() == 1


def test_a_prioritised_buffer_may_be_filled_through_its_arrays():
    buffer = IncrementalReplayBuffer(10, box(1), ACTIONS, "cpu", priority_exponent=0.5)
    buffer.rewards[:4, 0] = [1, 2, 3, 4]
    buffer.pos = 4
    assert buffer.batch(4, gamma=0.9)[0].rewards.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("options", [{}, {"priority_exponent": 1.0}], ids=["uniform", "prioritised"])
@pytest.mark.parametrize("n_new", [2, 6], ids=["old ones wrap", "new ones wrap"])
def test_a_batch_has_its_share_of_old_transitions_in_every_piece(options, n_new):
    buffer = counting(IncrementalReplayBuffer(20, box(1), ACTIONS, "cpu", 2, **options), range(15))
    buffer.mark_old()
    counting(buffer, range(100, 100 + n_new))
    assert (buffer.n_old, buffer.n_new) == (20 - 2 * n_new, 2 * n_new)
    np.random.seed(0)
    rewards = buffer.batch(800, gamma=0.9, old_share=0.25)[0].rewards
    assert (rewards < 100).reshape(-1, 8).sum(axis=1).tolist() == [2] * 100
    assert set(rewards) == set(buffer.rewards.ravel())


def test_weights_undo_priorities_but_not_the_share():
    buffer = counting(IncrementalReplayBuffer(9, box(1), ACTIONS, "cpu", priority_exponent=1.0), [0, 1])
    buffer.mark_old()
    counting(buffer, [2, 3]).update_priorities(np.arange(4), np.array([10.0, 30.0, 1.0, 1.0]))
    batch, slots = buffer.batch(80, gamma=0.9, beta=1.0, old_share=0.5)
    assert np.bincount(slots).tolist() == [10, 30, 20, 20]
    assert np.bincount(slots, batch.weights) == pytest.approx([10, 10, 10, 10], rel=1e-4)


def test_dropping_old_transitions_keeps_the_new_ones_and_their_priorities():
    buffer = counting(IncrementalReplayBuffer(5, box(1), ACTIONS, "cpu", n_steps=2, priority_exponent=1.0), range(4))
    buffer.mark_old()
    counting(buffer, [10, 20]).update_priorities(np.array([4, 0]), np.array([1.0, 3.0]))
    buffer.drop_old()
    assert (buffer.n_old, buffer.n_new) == (0, 2)
    assert buffer.batch(4, gamma=0.5)[0].rewards.tolist() == [20, 20, 20, 20]
    assert buffer.priorities.tree.weights[:3] == pytest.approx([1, 3, 0], abs=1e-5)
    assert counting(buffer, [40]).gather(np.arange(3)).rewards.tolist() == [20, 40, 40]


@pytest.mark.parametrize("kind", [IncrementalReplayBuffer, ReplayBuffer])
def test_padding_can_be_set_to_the_means_of_the_new_features(kind):
    buffer = counting(kind(4, box(1), ACTIONS, "cpu"), range(7))
    buffer = grow(grow(buffer, box(2), observation_map=[1]), box(3))
    for values in ([1, 7, 10], [3, 8, 30]):
        step(buffer, np.array(values), np.array(values))
    replay = as_replay(buffer)
    assert replay.feature_means("old")[""].tolist() == [0, 5.5, 0]
    replay.set_padding(replay.feature_means("new"))
    assert replay.some_observations(9).tolist() == [[2, 5, 20], [2, 6, 20], [1, 7, 10], [3, 8, 30]]
    assert buffer.next_observations[1:3, 0].tolist() == [[2, 6, 20], [2, 7, 20]]


def test_new_channels_and_keys_are_padded_too():
    def pixels(channels):
        return spaces.Box(0, 255, (channels, 4, 5), np.uint8)

    buffer = IncrementalReplayBuffer(9, spaces.Dict(image=pixels(1)), ACTIONS, "cpu")
    step(buffer, {"image": np.full((1, 4, 5), 9)}, {"image": np.full((1, 4, 5), 8)})
    buffer = grow(buffer, spaces.Dict(image=pixels(2), cell=spaces.Discrete(4, start=2)))
    assert buffer.observations["cell"][0].item() == 2
    for cell, brightness in [(3, 10), (5, 10), (5, 15)]:
        observation = {"image": np.full((2, 4, 5), brightness), "cell": cell}
        step(buffer, observation, observation)
    buffer.set_padding(buffer.feature_means("new"))
    brightness = buffer.next_observations["image"][:4, 0].mean(axis=(2, 3))
    assert brightness.tolist() == [
        [8, 12],
        [10, 10],
        [10, 10],
        [15, 15],
    ]
    assert buffer.observations["cell"][:4].ravel().tolist() == [5, 3, 5, 5]


def test_masks_follow_their_actions_and_a_state_left_with_none_has_no_target():
    buffer = IncrementalReplayBuffer(9, box(1), ACTIONS, "cpu")
    for mask in ([True, False, False], [True, False, True]):
        step(buffer, np.zeros(1), np.zeros(1), action=1)
        buffer.add_next_masks(np.array([mask]), earlier=np.ones(3, bool))
    batch = grow(buffer, action_map=[None, 2, 0]).gather(np.arange(2))
    assert batch.actions.tolist() == [2, 2]
    assert batch.next_masks.tolist() == [[False, False, False], [True, False, False]]
    assert batch.weights.tolist() == [0, 1]


def test_with_more_envs_episodes_stay_whole_and_the_oldest_are_overwritten_first():
    buffer = IncrementalReplayBuffer(12, box(1), ACTIONS, "cpu")
    for number in range(11):
        step(buffer, np.zeros(1), np.zeros(1), reward=number, done=number % 3 == 2)
    buffer = grow(buffer, n_envs=2)
    assert buffer.rewards.T.tolist() == [[0, 1, 2, 6, 7, 8], [3, 4, 5, 9, 10, 0]]
    assert buffer.timeouts.T.tolist() == [[0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1]]
