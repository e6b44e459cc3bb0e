"""The replay buffer against a naive twin."""

import io
from collections import deque

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from toys import Noise, box

from sb3_incremental import IncrementalDQN, make_atari_vec_env
from sb3_incremental.replay import IncrementalReplayBuffer
from sb3_incremental.replay.files import read_buffer, write_buffer
from sb3_incremental.replay.priorities import Priorities, SumTree

ACTIONS = spaces.Discrete(3)
STACK = 3


def play(rng, padding, channels, mean_length):
    """Endless transitions of one env: stacked frames beside a vector."""
    frames = deque(maxlen=STACK)

    def frame():
        return rng.integers(0, 256, (channels, 6, 6), np.uint8) * (rng.random() > 0.1)

    def observe():
        if padding == "unstacked":
            frames.extend(frame() for _ in range(STACK))
        return {"pixels": np.concatenate(frames), "vector": rng.random(2, np.float32)}

    while True:
        first = frame()
        frames.extend([first * (padding == "repeat")] * (STACK - 1) + [first])
        observation, done = observe(), False
        while not done:
            frames.append(frame())
            following, done = observe(), rng.random() < 1 / mean_length
            yield observation, following, rng.integers(3), np.float32(rng.normal()), done, done and rng.random() < 0.5
            observation = following


def add(buffer, transitions):
    observations, following, actions, rewards, dones, timeouts = zip(*transitions, strict=True)
    first, second = (
        {key: np.stack([one[key] for one in batch]) for key in batch[0]} for batch in (observations, following)
    )
    buffer.add(
        first,
        second,
        np.array(actions),
        np.array(rewards),
        np.array(dones),
        [{"TimeLimit.truncated": flag} for flag in timeouts],
    )


def naive_return(history, start, n_steps, gamma):
    total, discount = 0.0, 1.0
    for _, following, _, reward, done, timeout in history[start : start + n_steps]:  # noqa: B007
        total, discount = total + discount * reward, discount * gamma
        if done:
            break
    return total, 0.0 if done and not timeout else discount, following


@settings(max_examples=80)
@given(
    seed=st.integers(0, 10_000),
    rows=st.integers(1, 12),
    n_envs=st.integers(1, 3),
    n_steps=st.integers(1, 5),
    padding=st.sampled_from(["zeros", "repeat", "unstacked"]),
    channels=st.integers(1, 2),
    mean_length=st.sampled_from([1, 4, 30]),
    frame_stack=st.sampled_from([1, STACK]),
    exponent=st.sampled_from([None, 0.5]),
    saved_at=st.integers(0, 60),
)
def test_every_transition_comes_back_exactly(
    seed, rows, n_envs, n_steps, padding, channels, mean_length, frame_stack, exponent, saved_at
):
    space = spaces.Dict(pixels=spaces.Box(0, 255, (STACK * channels, 6, 6), np.uint8), vector=box(2))

    def make(size):
        options = dict(n_steps=n_steps, gamma=0.9, priority_exponent=exponent, frame_stack=frame_stack)
        return IncrementalReplayBuffer(size, space, ACTIONS, "cpu", n_envs, **options)

    buffer, rng = make(rows * n_envs), np.random.default_rng(seed)
    envs, histories = [play(rng, padding, channels, mean_length) for _ in range(n_envs)], [[] for _ in range(n_envs)]
    for now in range(40):
        if now == saved_at:
            file = io.BytesIO()
            write_buffer(buffer, file)
            buffer = read_buffer(io.BytesIO(file.getvalue()), buffer, make)
        for env, history in zip(envs, histories, strict=True):
            history.append(next(env))
        add(buffer, [history[-1] for history in histories])
        kept = [(step, env) for step in range(max(now + 1 - rows, 0), now + 1) for env in range(n_envs)]
        slots = np.array([step % rows * n_envs + env for step, env in kept])
        batch = buffer.gather(slots)
        assert set(buffer.draw(8)[0]) <= set(slots)
        totals, discounts, following = zip(
            *(naive_return(histories[env], step, n_steps, 0.9) for step, env in kept), strict=True
        )
        np.testing.assert_allclose([batch.rewards, batch.discounts], [totals, discounts], atol=1e-5)
        assert batch.actions.tolist() == [histories[env][step][2] for step, env in kept]
        for key in space:
            assert np.array_equal(batch.observations[key], [histories[env][step][0][key] for step, env in kept])
            assert np.array_equal(batch.next_observations[key], [one[key] for one in following])
    planes_each = 2 * STACK if padding == "unstacked" else 2
    assert buffer.stores["pixels"].used <= (rows + 1) * n_envs * channels * planes_each + n_envs * STACK * channels + 1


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


@pytest.mark.parametrize("render_mode", [None, "rgb_array"], ids=["native", "SB3's wrappers"])
def test_an_atari_transition_takes_under_7500_bytes(render_mode):
    env = make_atari_vec_env("Breakout", seed=0, render_mode=render_mode)
    buffer = IncrementalDQN("CnnPolicy", env, buffer_size=1000, learning_starts=10**6).learn(1500).replay_buffer
    (store,) = buffer.stores.values()
    assert buffer.dones.sum() > 10
    assert (
        sum(
            array.nbytes
            for array in (store.pool, store.ids, buffer.actions, buffer.rewards, buffer.dones, buffer.timeouts)
        )
        < 7500 * 1000
    )


def test_a_buffer_larger_than_memory_is_refused_with_a_size_that_fits():
    with pytest.raises(MemoryError, match=r"needs 8029\.0 GB.*Use buffer_size=\d+") as error:
        IncrementalDQN("MlpPolicy", Noise(box(1000)), buffer_size=10**9)
    size = int(str(error.value).split("=")[1].split()[0])
    assert IncrementalDQN("MlpPolicy", Noise(box(1000)), buffer_size=size).replay_buffer.buffer_size == size
