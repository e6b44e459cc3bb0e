"""What the speed benchmark runs: the tasks, their settings, and who is compared with whom."""

from dataclasses import dataclass, field
from typing import Any

# The peers' classes. Every other contender is one of ours, with the name of a variant after a space.
PEERS = {"DQN": ("stable_baselines3", "DQN"), "QRDQN": ("sb3_contrib", "QRDQN"), "SBX": ("sbx", "DQN")}
VARIANTS = {
    "": {},
    "bfloat16": dict(bfloat16=True),
    "prioritised": dict(prioritized_replay=True),
    "single": dict(double_q=False),
    "annealing": dict(anneal_episodes=10**9),
}

# A constant ε, so that every contender runs its network on as many steps.
COMMON = dict(
    seed=0, exploration_initial_eps=0.05, exploration_final_eps=0.05, buffer_size=100_000, learning_starts=100
)
EVERY_STEP = dict(train_freq=1, policy_kwargs=dict(net_arch=[160, 160]))
LARGE = dict(batch_size=256, policy_kwargs=dict(net_arch=[1024] * 3))
ZOO_CARTPOLE = dict(
    learning_rate=2.3e-3,
    batch_size=64,
    target_update_interval=10,
    train_freq=256,
    gradient_steps=128,
    policy_kwargs=dict(net_arch=[256, 256]),
)


@dataclass(frozen=True)
class Workload:
    """``pairs`` are (ours, peer). ``steps`` are timed after a first ``learn`` of a quarter as many."""

    pairs: list[tuple[str, str]]
    steps: int
    options: dict[str, Any] = field(default_factory=dict)
    env: str = "CartPole-v1"
    n_envs: int = 1
    task: str = "learn"
    #: Our agent uses ``preset="steady"``, and the peer gets as much of it as SB3 has arguments for.
    is_steady: bool = False
    #: If not, the peer keeps one env and its default network and pace, as in the RL Zoo's Atari entry.
    is_equal_work: bool = True


DQN = ("IncrementalDQN", "DQN")
SBX = ("IncrementalDQN", "SBX")
DAE = ("DAEDQN", "DQN")
QRDQN = ("IncrementalQRDQN", "QRDQN")
RAINBOW = ("IncrementalRainbow", "DQN")
PRIORITISED = ("IncrementalDQN prioritised", "DQN")
BFLOAT16 = ("IncrementalDQN bfloat16", "DQN")
WITHOUT_DOUBLE_Q = ("IncrementalDQN single", "DQN")
DAE_COST = ("DAEDQN", "IncrementalDQN")
M_STAGE_COST = ("MStageDQN annealing", "IncrementalDQN")

WORKLOADS = {
    "mlp-every-step": Workload([DQN, SBX, DAE, M_STAGE_COST], 4000, EVERY_STEP),
    "mlp-default": Workload([DQN, SBX, DAE, M_STAGE_COST], 12_000),
    "mlp-extras": Workload([PRIORITISED, RAINBOW], 4000),
    "mlp-zoo-cartpole": Workload([DQN, SBX], 6144, ZOO_CARTPOLE),
    "mlp-8-envs": Workload([DQN, DAE], 32_000, n_envs=8),
    "mlp-16-envs": Workload([DQN, DAE], 32_000, env="Acrobot-v1", n_envs=16),
    "mlp-64-envs": Workload([DQN, DAE], 102_400, n_envs=64),
    "mlp-steady": Workload([WITHOUT_DOUBLE_Q, DQN, DAE], 3200, is_steady=True),
    "mlp-large": Workload([DQN], 400, LARGE, env="Acrobot-v1"),
    "dict-observations": Workload([DQN], 4000, env="Dict"),
    "qrdqn-mlp": Workload([QRDQN], 1600),
    "atari-1-env": Workload([DQN, BFLOAT16, QRDQN, DAE_COST, RAINBOW], 600, env="Boxing"),
    "atari-8-envs": Workload([DQN, BFLOAT16, QRDQN, DAE_COST], 2560, env="Boxing", n_envs=8),
    "atari-steady": Workload([DQN, DAE], 1920, env="Boxing", n_envs=16, is_steady=True, is_equal_work=False),
    "predict": Workload([DQN, QRDQN], 4000, task="predict"),
    "predict-pixels": Workload([DQN], 1000, env="Boxing", task="predict"),
    "save-and-load": Workload([DQN], 20, task="save"),
    "save-and-load-pixels": Workload([DQN], 4, dict(buffer_size=5000), env="Boxing", task="save"),
}
# These take about five minutes together.
QUICK = [
    "mlp-every-step",
    "mlp-default",
    "mlp-extras",
    "mlp-zoo-cartpole",
    "mlp-8-envs",
    "mlp-16-envs",
    "mlp-64-envs",
    "mlp-steady",
    "predict",
    "predict-pixels",
]


def library_of(contender: str) -> str:
    return PEERS[contender][0] if contender in PEERS else "sb3_incremental"
