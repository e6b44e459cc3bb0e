"""The best trial of the study of DAE's settings on Expanding World, and then the paper's, on fresh seeds."""

from argparse import ArgumentParser, Namespace

from sb3_incremental.experiments.agent_rows import Row, add_row_arguments, measure_rows
from sb3_incremental.experiments.expanding_world import AUTHORS_FILE, ENV
from sb3_incremental.experiments.paper_rules import PAPER_DAE
from sb3_incremental.experiments.report import Report
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.search_spaces import with_changes

SEEDS = range(100, 110)
AGENT = "dae_dqn"
BEST_TRIAL = {"td_error_threshold": 0.7, "min_epsilon": 0.03, "max_epsilon": 0.5, "exploration.learning_rate": 3e-3}


def add_arguments(parser: ArgumentParser) -> None:
    add_row_arguments(parser, [ENV], [AGENT])


def measure(options: Namespace) -> Report:
    untuned = load_hyperparameters(AGENT, ENV, str(AUTHORS_FILE), {"exploration": PAPER_DAE}, {})
    tuned = with_changes(untuned, BEST_TRIAL)
    return measure_rows([Row(ENV, AGENT, tuned), Row(ENV, AGENT, untuned)], options)
