"""The configs that come with this package, on classic control, Expanding World and the m-stage paper's envs."""

from argparse import ArgumentParser, Namespace
from itertools import product

from sb3_incremental.experiments import deep_m_stage, expanding_world
from sb3_incremental.experiments.agent_rows import CLASSIC_CONTROL, Row, add_row_arguments, measure_rows
from sb3_incremental.experiments.report import Report
from sb3_incremental.zoo.config import load_hyperparameters

#: Some configs were changed after they had failed on seeds from 100, so all are reported on later ones.
SEEDS = range(110, 120)
#: The sizes in the m-stage paper.
CHAINS = deep_m_stage.TASKS | {"SymmetricChain-v0": {"n_tasks": 15}}
PAIRS = [
    *product(CLASSIC_CONTROL, ["dae_dqn", "dae_qrdqn", "dae_rainbow", "incremental_rainbow"]),
    *product([expanding_world.ENV], ["dae_dqn", "incremental_dqn"]),
    *product([expanding_world.ENV], ["dae_qrdqn", "incremental_qrdqn", "dae_rainbow", "incremental_rainbow"]),
    *product(CHAINS, ["mstage_dqn", "incremental_dqn", "mstage_qrdqn", "incremental_qrdqn", "incremental_rainbow"]),
]


def add_arguments(parser: ArgumentParser) -> None:
    envs, agents = zip(*PAIRS, strict=True)
    add_row_arguments(parser, envs, agents)


def measure(options: Namespace) -> Report:
    rows = []
    for env, agent in PAIRS:
        config = load_hyperparameters(agent, env, None, {}, CHAINS.get(env, {}))
        rows.append(Row(env, agent, config))
    return measure_rows(rows, options)
