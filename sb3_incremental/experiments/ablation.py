"""The shipped dae_dqn config on Expanding World under the paper's rule for growth, less each part in turn."""

from argparse import ArgumentParser, Namespace

from sb3_incremental.experiments import expanding_world, stage_report
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.paper_rules import PAPER_GROWTH
from sb3_incremental.experiments.report import Report, first_seeds, run_all
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.search_spaces import with_changes

SEEDS = range(100, 120)
#: Changes to the shipped config.
VARIANTS: dict[str, Config] = {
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
#: These get all seeds, and the other variants the first few.
MAIN_VARIANTS = ("dae_dqn", "epsilon_greedy")
FEW_SEEDS = 5


def shipped_config() -> Config:
    """As an Incremental agent takes it."""
    config = load_hyperparameters("dae_dqn", expanding_world.ENV, None, {}, {})
    return with_changes(config, {"exploration.name": "dae"})


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--methods", VARIANTS)
    add_budget(parser, "the most steps of a run", default=60_000)


def measure(options: Namespace) -> Report:
    shipped = shipped_config() | PAPER_GROWTH | {"n_timesteps": options.budget}
    jobs = []
    for method in options.methods:
        config = with_changes(shipped, VARIANTS[method])
        seeds = options.seeds if method in MAIN_VARIANTS else first_seeds(options, FEW_SEEDS)
        jobs += [dict(method=method, hyperparams=config, bootstraps_ends=False, seed=seed) for seed in seeds]
    runs = run_all(expanding_world.run, jobs, options)
    return Report(stage_report.table(runs), {"stages": stage_report.figure(runs)})
