"""SB3's DQN and DAEDQN on classic control, both with the RL Zoo's settings for DQN."""

from argparse import ArgumentParser, Namespace

from sb3_incremental.experiments.agent_rows import CLASSIC_CONTROL, Row, add_row_arguments, measure_rows
from sb3_incremental.experiments.report import Report
from sb3_incremental.zoo.config import load_hyperparameters

SEEDS = range(100, 130)
AGENTS = ("DQN", "dae_dqn")
#: CartPole's last model either balances or has collapsed, so it needs the most seeds.
N_SEEDS = {"CartPole-v1": 30, "Acrobot-v1": 10, "MountainCar-v0": 10}


def add_arguments(parser: ArgumentParser) -> None:
    add_row_arguments(parser, CLASSIC_CONTROL, AGENTS)


def measure(options: Namespace) -> Report:
    rows = []
    for env in CLASSIC_CONTROL:
        config = load_hyperparameters("dqn", env, None, {}, {})
        rows += [Row(env, agent, config, N_SEEDS[env]) for agent in AGENTS]
    return measure_rows(rows, options)
