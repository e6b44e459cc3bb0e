"""The shipped dae_dqn config on Expanding World, with each of its parts taken out in turn."""

from argparse import ArgumentParser, Namespace
from typing import Any

from sb3_incremental.experiments import expanding_world, stage_report
from sb3_incremental.experiments.report import Report, run_all
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.flags import count
from sb3_incremental.zoo.search_spaces import with_changes

SEEDS = range(100, 120)
#: Changes to the shipped config. The first two rows get all seeds, and the others the first few.
VARIANTS: dict[str, dict[str, Any]] = {
    "dae_dqn": {},
    "epsilon_greedy": {"exploration": "epsilon_greedy"},
    "epsilon_greedy_with_repeats": {"exploration": {"name": "ez_greedy", "max_repeat": 4}},
    "no_repeats": {"exploration.max_repeat": 1},
    "no_meta_policy": {"exploration.name": "explorer"},
    "no_explorer": {"exploration.name": "meta_policy"},
    "no_advantage_learning": {"advantage_learning": 0.0},
    "no_priorities": {"prioritized_replay": False},
    "relu": {"policy_kwargs": {"net_arch": [160, 160]}},
}
FEW_SEEDS = 5


def shipped_config() -> dict[str, Any]:
    """As an Incremental agent takes it."""
    return with_changes(load_hyperparameters("dae_dqn", expanding_world.ENV, None, {}, {}), {"exploration.name": "dae"})


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--methods", nargs="+", choices=VARIANTS, default=list(VARIANTS), metavar="METHOD", help="%(choices)s")
    add("--budget", type=count, default=60_000, help="the most steps of a run")


def measure(options: Namespace) -> Report:
    config = shipped_config() | {"n_timesteps": options.budget}
    jobs = [
        dict(method=method, hyperparams=with_changes(config, VARIANTS[method]), bootstraps_ends=False, seed=seed)
        for number, seed in enumerate(options.seeds)
        for method in options.methods
        if number < FEW_SEEDS or method in list(VARIANTS)[:2]
    ]
    runs = run_all(expanding_world.run, jobs, options)
    return Report(stage_report.table(runs), {"stages": stage_report.figure(runs)})
