"""The DAE paper's Figs. 4 and 5: eight methods on Expanding World, with its authors' settings."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym

from sb3_incremental.experiments import dae_trace, stage_report
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.paper_rules import PAPER_DAE
from sb3_incremental.experiments.report import Report, Runs, first_seeds, run_all
from sb3_incremental.experiments.staged_run import pass_stages
from sb3_incremental.jobs import Job
from sb3_incremental.zoo.config import read_yaml
from sb3_incremental.zoo.flags import count
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.run import build_run

SEEDS = range(100, 120)
ENV = "ExpandingWorld-v0"
N_STAGES = 10
ALGO = "incremental_dqn"
AUTHORS_FILE = Path(__file__).with_name("authors_learner.yml")
AUTHORS_LEARNER = read_yaml(AUTHORS_FILE)[ENV] | {"new_weights": "authors"}
AUTHORS_DAE = PAPER_DAE | {
    "name": "dae",
    "min_epsilon": 0.1,
    "max_epsilon": 0.2,
    "update_every": 1,
    "new_action_logit": -100.0,
}
RETRAIN = "retrain"
#: Each of the paper's methods, as changes to the learner.
PAPER_METHODS: dict[str, Config] = {
    "dae": {"exploration": AUTHORS_DAE},
    "epsilon_greedy": {},
    RETRAIN: {},
    "ucb": {"exploration": "ucb"},
    "argmin_q": {"exploration": "argmin_q"},
    "softmax": {"exploration": "softmax"},
    "noisy_nets": {"exploration": {"name": "noisy_nets", "sigma": 0.25}},
    "rnd": {"exploration": "rnd", "exploration_initial_eps": 0.0, "exploration_final_eps": 0.0},
}
#: These plainly stall, so they get only the first seeds.
STALLING = (RETRAIN, "softmax", "noisy_nets", "rnd")
STALLING_SEEDS = 10


class NeverTerminal(gym.Wrapper):
    """Reports every episode's end as a truncation, because the authors' targets bootstrap through them all."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, False, terminated or truncated, info


def run(method: str, hyperparams: Config, bootstraps_ends: bool, seed: int) -> Job:
    wrapper = NeverTerminal if bootstraps_ends else None
    return pass_stages(ALGO, ENV, hyperparams, seed, retrain=method == RETRAIN, training_wrapper=wrapper)


def run_trace(hyperparams: Config, steps_per_stage: int, seed: int) -> Job:
    timetable = {
        "n_timesteps": steps_per_stage * N_STAGES,
        "expand_at": [steps_per_stage * stage for stage in range(1, N_STAGES)],
    }
    with build_run(ALGO, ENV, hyperparams | timetable, seed, training_wrapper=NeverTerminal) as training:
        return dae_trace.trace(training, steps_per_stage)


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--methods", PAPER_METHODS)
    add_budget(parser, "the most steps of a run", default=AUTHORS_LEARNER["n_timesteps"])
    parser.add_argument("--trace-seeds", type=count, default=2, help="how many seeds Fig. 5 averages; 2 by default")


def measure(options: Namespace) -> Report:
    jobs = []
    for method in options.methods:
        config = AUTHORS_LEARNER | {"n_timesteps": options.budget} | PAPER_METHODS[method]
        seeds = first_seeds(options, STALLING_SEEDS) if method in STALLING else options.seeds
        jobs += [dict(method=method, hyperparams=config, bootstraps_ends=True, seed=seed) for seed in seeds]
    runs = run_all(run, jobs, options)
    figures = {"stages": stage_report.figure(runs)}
    if "dae" in options.methods:
        figures["trace"] = dae_trace.figure(_traces(options))
    return Report(stage_report.table(runs), figures)


def _traces(options: Namespace) -> Runs:
    """Fig. 5 grows on a timetable, which shares the budget among the stages."""
    config = AUTHORS_LEARNER | PAPER_METHODS["dae"]
    del config["n_timesteps"]
    del config["expand_on_success"]
    steps_per_stage = max(options.budget // N_STAGES, 1)
    seeds = options.seeds[: options.trace_seeds]
    jobs = [dict(hyperparams=config, steps_per_stage=steps_per_stage, seed=seed) for seed in seeds]
    return run_all(run_trace, jobs, options, "traces")
