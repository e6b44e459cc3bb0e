"""Timing one contender on one workload. This runs in the worker process of the contender's library.

The libraries are imported inside the functions, so that a worker loads only its own, and can time that.
"""

import importlib
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from workloads import COMMON, PEERS, VARIANTS, WORKLOADS

SHORT_TRAINING = 200
SB3_TAKES = ("learning_rate", "batch_size", "n_steps", "train_freq", "gradient_steps", "target_update_interval")


class Timing(NamedTuple):
    #: Building the model and a first stretch of training, with any recording or compiling.
    first_seconds: float
    #: For each step, prediction or save after that.
    seconds: float
    updates: int


def now():
    import torch as th

    if th.cuda.is_initialized():
        th.cuda.synchronize()
    return time.perf_counter()


def time_import(library):
    start = time.perf_counter()
    importlib.import_module(library)
    return time.perf_counter() - start


def time_command(arguments, folder):
    """The seconds of ``python -m`` with these arguments, start-up included."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def make_env(workload, is_ours):
    """The env, and the name of the policy that suits it."""
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.envs import SimpleMultiObsEnv
    from stable_baselines3.common.vec_env import VecFrameStack

    if workload.env == "Dict":
        return gym.wrappers.FilterObservation(SimpleMultiObsEnv(), ["vec"]), "MultiInputPolicy"
    if workload.env != "Boxing":
        return make_vec_env(workload.env, workload.n_envs, seed=0), "MlpPolicy"
    if is_ours:
        from sb3_incremental import make_atari_vec_env

        return make_atari_vec_env("Boxing", workload.n_envs, seed=0), "CnnPolicy"
    gym.register_envs(importlib.import_module("ale_py"))
    frames = make_atari_env("BoxingNoFrameskip-v4", workload.n_envs if workload.is_equal_work else 1, seed=0)
    return VecFrameStack(frames, 4), "CnnPolicy"


def steady_for_sb3(n_envs):
    """The preset's network and its pace of updates. Double Q-learning, scaling and averaging are our extra work."""
    from stable_baselines3.dqn import MlpPolicy
    from torch import nn

    from sb3_incremental.agents.steady import steady_arguments

    preset = steady_arguments(MlpPolicy, None, n_envs, {})
    net_arch = preset["policy_kwargs"]["net_arch"]

    def normalised_relu():
        return nn.Sequential(nn.LayerNorm(net_arch[0]), nn.ReLU())

    options = {name: preset[name] for name in SB3_TAKES}
    return options | {"policy_kwargs": {"net_arch": net_arch, "activation_fn": normalised_relu}}


def agent_and_options(workload, contender):
    if contender in PEERS:
        library, class_name = PEERS[contender]
        own_options = steady_for_sb3(workload.n_envs) if workload.is_steady and workload.is_equal_work else {}
    else:
        library = "sb3_incremental"
        class_name, _, variant = contender.partition(" ")
        own_options = VARIANTS[variant] | {"preset": "steady" if workload.is_steady else None}
    agent = getattr(importlib.import_module(library), class_name)
    return agent, own_options | COMMON | workload.options


def learn(model, steps):
    model.learn(steps, reset_num_timesteps=False)


def predict(model, steps):
    observation = model.env.observation_space.sample()
    for _ in range(steps):
        model.predict(observation, deterministic=True)


def save_and_load(model, steps):
    with tempfile.TemporaryDirectory() as folder:
        model_path = Path(folder) / "model"
        replay_path = Path(folder) / "replay"
        for _ in range(steps):
            model.save(model_path)
            model.save_replay_buffer(replay_path)
            loaded = type(model).load(model_path, device=model.device)
            loaded.load_replay_buffer(replay_path)


TASKS = {"learn": learn, "predict": predict, "save": save_and_load}


def time_contender(name, contender, device, scale):
    workload = WORKLOADS[name]
    steps = workload.steps * scale
    agent, options = agent_and_options(workload, contender)
    env, policy = make_env(workload, is_ours=contender not in PEERS)

    start = now()
    model = agent(policy, env, device=device, **options)
    model.learn(steps // 4 if workload.task == "learn" else SHORT_TRAINING)
    first_seconds = now() - start

    earlier_updates = model._n_updates
    start = now()
    TASKS[workload.task](model, steps)
    seconds = now() - start
    env.close()
    return Timing(first_seconds, seconds / steps, model._n_updates - earlier_updates)


def time_env(name):
    """Seconds for one step of the workload's env with Gymnasium's wrappers and a Monitor, and no vector env."""
    from stable_baselines3.common.monitor import Monitor

    workload = WORKLOADS[name]
    env = Monitor(gym.make(workload.env))
    actions = np.random.default_rng(0).integers(env.action_space.n, size=min(workload.steps, 10_000))
    env.reset(seed=0)
    start = now()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()
    return (now() - start) / len(actions)
