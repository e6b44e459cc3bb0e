"""The memory and sampling time of full Atari buffers, and the cost of growing with a million transitions."""

import time
from functools import partial
from statistics import median
from timeit import timeit

import gymnasium as gym
import numpy as np
import psutil
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_incremental import IncrementalDQN, IncrementalRainbow, make_incremental_atari_env

SMALL = 100_000
LARGE = 1_000_000


def memory():
    return psutil.Process().memory_info().rss


def report_cost(label, function):
    before = memory()
    start = time.perf_counter()
    function()
    print(f"{label}: {time.perf_counter() - start:.2f} s, {(memory() - before) / 1e6:+.0f} MB")


def play(env, least_steps=3000):
    """The arguments of ``add`` for a stretch of real play, with its lost lives, that ends with an episode."""
    rng = np.random.default_rng(0)
    observation = env.reset()
    transitions = []
    while True:
        action = rng.integers(6, size=1)
        following, reward, done, infos = env.step(action)
        reached = infos[0]["terminal_observation"][None] if done[0] else following
        transitions.append((observation, reached, action, reward, done, infos))
        observation = following
        if done[0] and len(transitions) >= least_steps:
            return transitions


def filled_model(env, transitions, size):
    model = IncrementalRainbow("CnnPolicy", env, buffer_size=size, device="cpu")
    before = memory()
    for step in range(size + 1000):
        model.replay_buffer.add(*transitions[step % len(transitions)])
    used = memory() - before
    print(f"An Atari buffer of {size:,}: {used / 1e9:.2f} GB, {used / size:.0f} bytes a transition")
    return model


def measure_atari():
    env = make_incremental_atari_env("Seaquest", seed=0)
    transitions = play(env)
    models = {size: filled_model(env, transitions, size) for size in (SMALL, LARGE)}
    seconds = {size: [] for size in models}
    for _ in range(7):
        for size, model in models.items():
            sample = partial(model.replay_buffer.batch, 32, gamma=model.gamma)
            seconds[size].append(timeit(sample, number=500) / 500)
    for size, times in seconds.items():
        print(f"A prioritised 3-step batch of 32 from {size:,}: {median(times) * 1e6:.0f} µs")
    report_cost(f"Growing by 4 actions with {LARGE:,} Atari transitions", models[LARGE].next_stage)


def vector_env(n_features, n_actions):
    env = gym.Env()
    env.observation_space = spaces.Box(-1, 1, (n_features,))
    env.action_space = spaces.Discrete(n_actions)
    return DummyVecEnv([lambda: env])


def measure_vectors():
    model = IncrementalDQN("MlpPolicy", vector_env(100, 4), buffer_size=LARGE, device="cpu")
    model.replay_buffer.observations[:] = 1
    model.replay_buffer.next_observations[:] = 1
    model.replay_buffer.full = True
    reorder = partial(model.expand, vector_env(100, 6), action_map=[5, 4, 3, 2])
    report_cost(f"Growing and reordering actions with {LARGE:,} vector transitions", reorder)
    # While the old buffer is held, the rise in memory is the peak that growth needs.
    old_buffer = model.replay_buffer
    widen = partial(model.expand, vector_env(120, 6))
    report_cost(f"Growing from 100 to 120 features with {old_buffer.size():,} transitions", widen)


if __name__ == "__main__":
    th.set_num_threads(1)
    measure_atari()
    measure_vectors()
