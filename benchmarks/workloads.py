"""What the speed benchmark measures. Each measurement runs in the worker process of one library."""

import importlib
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil

MODULES = {"DQN": "stable_baselines3", "QRDQN": "sb3_contrib", "SBX": "sbx"}
# A constant ε, so that every contender runs its network on as many steps.
COMMON = dict(
    seed=0, exploration_initial_eps=0.05, exploration_final_eps=0.05, buffer_size=100_000, learning_starts=100
)
EVERY_STEP = dict(train_freq=1, policy_kwargs=dict(net_arch=[160, 160]))
ZOO_CARTPOLE = dict(
    learning_rate=2.3e-3,
    batch_size=64,
    target_update_interval=10,
    train_freq=256,
    gradient_steps=128,
    policy_kwargs=dict(net_arch=[256, 256]),
)
# The options that make an agent of ours into the contender of that name.
VARIANTS = {
    "bfloat16": dict(bfloat16=True),
    "prioritised": dict(prioritized_replay=True),
    "annealing": dict(anneal_episodes=10**9),
}


@dataclass(frozen=True)
class Workload:
    """``pairs`` are (ours, peer). ``steps`` are timed after a first ``learn`` of a quarter as many."""

    pairs: list[tuple[str, str]]
    steps: int
    options: dict = field(default_factory=dict)
    env: str = "CartPole-v1"
    n_envs: int = 1
    task: str = "learn"


DQN_PAIR, QR_PAIR = ("IncrementalDQN", "DQN"), ("IncrementalQRDQN", "QRDQN")
SBX_PAIR, DAE_COST, M_STAGE_COST = (
    ("IncrementalDQN", "SBX"),
    ("DAEDQN", "IncrementalDQN"),
    ("MStageDQN annealing", "IncrementalDQN"),
)
PIXEL_PAIRS = [DQN_PAIR, ("IncrementalDQN bfloat16", "DQN"), QR_PAIR, DAE_COST]
WORKLOADS = {
    "mlp-every-step": Workload([DQN_PAIR, SBX_PAIR, ("DAEDQN", "DQN"), M_STAGE_COST], 4000, EVERY_STEP),
    "mlp-default": Workload([DQN_PAIR, SBX_PAIR, ("DAEDQN", "DQN"), M_STAGE_COST], 12000),
    "mlp-zoo-cartpole": Workload([DQN_PAIR, SBX_PAIR], 6144, ZOO_CARTPOLE),
    "qrdqn-mlp": Workload([QR_PAIR], 1600),
    "atari-1-env": Workload([*PIXEL_PAIRS, ("IncrementalRainbow", "DQN")], 600, env="Boxing"),
    "atari-8-envs": Workload(PIXEL_PAIRS, 2560, env="Boxing", n_envs=8),
    "predict": Workload([DQN_PAIR, QR_PAIR], 4000, task="predict"),
    "predict-pixels": Workload([DQN_PAIR], 1000, env="Boxing", task="predict"),
    "mlp-extras": Workload([("IncrementalDQN prioritised", "DQN"), ("IncrementalRainbow", "DQN")], 4000),
    "dict-observations": Workload([DQN_PAIR], 4000, env="Dict"),
    "mlp-16-envs": Workload([DQN_PAIR, ("DAEDQN", "DQN")], 32000, env="Acrobot-v1", n_envs=16),
    "mlp-large": Workload(
        [DQN_PAIR], 400, dict(batch_size=256, policy_kwargs=dict(net_arch=[1024] * 3)), env="Acrobot-v1"
    ),
    "save-and-load": Workload([DQN_PAIR], 20, task="save"),
    "save-and-load-pixels": Workload([DQN_PAIR], 4, dict(buffer_size=5000), env="Boxing", task="save"),
}


def module_of(contender):
    return MODULES.get(contender, "sb3_incremental")


def make_env(workload, is_ours):
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.envs import SimpleMultiObsEnv
    from stable_baselines3.common.vec_env import VecFrameStack

    if workload.env == "Dict":
        return "MultiInputPolicy", gym.wrappers.FilterObservation(SimpleMultiObsEnv(), ["vec"])
    if workload.env != "Boxing":
        return "MlpPolicy", make_vec_env(workload.env, workload.n_envs, seed=0)
    if is_ours:
        return "CnnPolicy", importlib.import_module("sb3_incremental").make_atari_vec_env(
            "Boxing", workload.n_envs, seed=0
        )
    gym.register_envs(importlib.import_module("ale_py"))
    return "CnnPolicy", VecFrameStack(make_atari_env("BoxingNoFrameskip-v4", workload.n_envs, seed=0), 4)


def measure(name, contender, device, scale):
    """Seconds for the first stretch, with any recording or compiling, and for the timed one, and the latter's
    updates.
    """
    import torch as th

    workload, (class_name, _, variant) = WORKLOADS[name], contender.partition(" ")
    module = importlib.import_module(module_of(contender))
    agent, steps = getattr(module, class_name.replace("SBX", "DQN")), workload.steps * scale
    policy, env = make_env(workload, module.__name__ == "sb3_incremental")

    def now():
        if device == "cuda":
            th.cuda.synchronize()
        return time.perf_counter()

    options = COMMON | workload.options | VARIANTS.get(variant, {})
    if module.__name__ == "sb3_incremental":
        options["cuda_graphs"] = True
    start = now()
    model = agent(policy, env, device=device, **options)
    model.learn(steps // 4 if workload.task == "learn" else 200)
    observation, updates, warm = model.env.reset()[0] if workload.task == "predict" else None, model._n_updates, now()
    if workload.task == "learn":
        model.learn(steps, reset_num_timesteps=False)
    elif workload.task == "predict":
        for _ in range(steps):
            model.predict(observation, deterministic=True)
    else:
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(steps):
                model.save(Path(folder) / "model")
                model.save_replay_buffer(Path(folder) / "replay")
                agent.load(Path(folder) / "model", device=device).load_replay_buffer(Path(folder) / "replay")
    seconds = now() - warm
    env.close()
    return {"first": warm - start, "rate": steps / seconds, "updates": model._n_updates - updates}


def measure_replay():
    """Memory and sampling time of full Atari buffers, and the cost of growing with 1M transitions."""
    from gymnasium import spaces
    from stable_baselines3.common.vec_env import DummyVecEnv

    from sb3_incremental import IncrementalDQN, IncrementalRainbow, make_incremental_atari_env

    def memory():
        return psutil.Process().memory_info().rss

    def timed(function, repeats=1):
        start = time.perf_counter()
        for _ in range(repeats):
            function()
        return (time.perf_counter() - start) / repeats

    # A stretch of real play, with its lost lives and ended games, added over and over.
    env, rng = make_incremental_atari_env("Seaquest", seed=0), np.random.default_rng(0)
    observation, played = env.reset(), []
    while len(played) < 3000 or not played[-1][4][0]:
        action = rng.integers(6, size=1)
        following, reward, done, infos = env.step(action)
        played.append(
            (observation, infos[0]["terminal_observation"][None] if done[0] else following, action, reward, done, infos)
        )
        observation = following
    models, lines = {}, []
    for size in (100_000, 1_000_000):
        models[size] = model = IncrementalRainbow("CnnPolicy", env, buffer_size=size, device="cpu")
        before = memory()
        for step in range(size + 1000):
            model.replay_buffer.add(*played[step % len(played)])
        lines.append(
            f"Atari buffer of {size:,}: {(memory() - before) / 1e9:.2f} GB, "
            f"{(memory() - before) / size:.0f} bytes a transition"
        )
    times = np.array(
        [
            [timed(lambda b=model.replay_buffer: b.gather(*b.draw(32)), 500) for model in models.values()]
            for _ in range(7)
        ]
    )
    small, large = np.median(times, axis=0) * 1e6
    lines.append(
        f"A prioritised 3-step batch of 32: {small:.0f} µs from 100K, {large:.0f} µs from 1M ({large / small:.2f}×)"
    )
    before = memory()
    lines.append(
        f"Growing 4 actions with 1M Atari transitions: {timed(model.next_stage):.2f} s, "
        f"{(memory() - before) / 1e6:+.0f} MB"
    )
    models.clear()

    def vector_env(n_features, n_actions):
        env = gym.Env()
        env.observation_space, env.action_space = spaces.Box(-1, 1, (n_features,)), spaces.Discrete(n_actions)
        return DummyVecEnv([lambda: env])

    model = IncrementalDQN("MlpPolicy", vector_env(100, 4), device="cpu")
    model.replay_buffer.observations[:] = model.replay_buffer.next_observations[:] = 1
    model.replay_buffer.full = True
    seconds = timed(lambda: model.expand(vector_env(100, 6), action_map=[5, 4, 3, 2]))
    lines.append(f"Growing and reordering actions with 1M vector transitions: {seconds:.2f} s")
    old, before = model.replay_buffer, memory()
    seconds = timed(lambda: model.expand(vector_env(120, 6)))
    size = 2 * model.replay_buffer.observations.nbytes
    lines.append(
        f"Growing 100 to 120 features with {old.size():,} transitions: {seconds:.2f} s, "
        f"{(memory() - before) / 1e6:+.0f} MB with the old buffer held (the new one is {size / 1e6:.0f} MB)"
    )
    return lines
