"""SB3's DQN and DAEDQN with the same settings, on classic control and on sparse rewards."""

from argparse import ArgumentParser, Namespace

from sb3_incremental.experiments.agent_rows import CLASSIC_CONTROL, Row, add_row_arguments, measure_rows
from sb3_incremental.experiments.report import Report
from sb3_incremental.zoo.config import load_hyperparameters

SEEDS = range(100, 130)
AGENTS = ("DQN", "dae_dqn")
#: CartPole's last model either balances or has collapsed, so it needs the most seeds.
N_SEEDS = {"CartPole-v1": 30, "Acrobot-v1": 10, "MountainCar-v0": 10}
#: These have Discrete observations, and pay only at the goal.
SPARSE = ("FrozenLake-v1", "FrozenLake8x8-v1")
#: The RL Zoo has no settings for them. These were written down once, and tuned for neither agent.
SPARSE_CONFIG = {
    "n_timesteps": 30_000,
    "learning_rate": 1e-3,
    "buffer_size": 30_000,
    "learning_starts": 1000,
    "target_update_interval": 250,
    "exploration_fraction": 0.5,
}


def add_arguments(parser: ArgumentParser) -> None:
    add_row_arguments(parser, [*CLASSIC_CONTROL, *SPARSE], AGENTS)


def measure(options: Namespace) -> Report:
    rows = []
    for env in CLASSIC_CONTROL:
        config = load_hyperparameters("dqn", env, None, {}, {})
        rows += [Row(env, agent, config, N_SEEDS[env]) for agent in AGENTS]
    for env in SPARSE:
        rows += [Row(env, agent, SPARSE_CONFIG) for agent in AGENTS]
    return measure_rows(rows, options)
