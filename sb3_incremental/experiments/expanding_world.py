"""The DAE paper's Figs. 4 and 5: eight methods on Expanding World, with its authors' settings."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym

from sb3_incremental.experiments import dae_trace, stage_report
from sb3_incremental.experiments.report import Report, run_all
from sb3_incremental.experiments.staged_run import RUN_KEYS, pass_stages
from sb3_incremental.zoo.config import read_yaml
from sb3_incremental.zoo.flags import count

SEEDS = range(100, 120)
ENV = "ExpandingWorld-v0"
AUTHORS_FILE = Path(__file__).with_name("authors_learner.yml")
AUTHORS_LEARNER = read_yaml(AUTHORS_FILE)[ENV] | {"new_weights": "authors"}
AUTHORS_DAE = {"name": "dae", "min_epsilon": 0.1, "max_epsilon": 0.2, "update_every": 1, "new_action_logit": -100.0}
RETRAIN = "retrain"
#: Each of the paper's methods, as changes to the learner.
PAPER_METHODS: dict[str, dict[str, Any]] = {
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
STALLING, STALLING_SEEDS = (RETRAIN, "softmax", "noisy_nets", "rnd"), 10


class NeverTerminal(gym.Wrapper):
    """Reports every episode's end as a truncation, because the authors' targets bootstrap through them all."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, False, terminated or truncated, info


def run(method: str, hyperparams: dict[str, Any], bootstraps_ends: bool, seed: int) -> dict[str, Any]:
    wrapper = NeverTerminal if bootstraps_ends else None
    return pass_stages(partial(gym.make, ENV), "incremental_dqn", hyperparams, seed, method == RETRAIN, wrapper)


def run_trace(hyperparams: dict[str, Any], steps_per_stage: int, seed: int) -> dict[str, Any]:
    return dae_trace.trace(NeverTerminal(gym.make(ENV)), hyperparams, steps_per_stage, seed)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--methods", nargs="+", choices=PAPER_METHODS, default=list(PAPER_METHODS), metavar="METHOD", help="%(choices)s"
    )
    add("--budget", type=count, default=AUTHORS_LEARNER["n_timesteps"], help="the most steps of a run")
    add("--trace-seeds", type=count, default=2, help="how many of the seeds Fig. 5 averages")


def measure(options: Namespace) -> Report:
    learner = AUTHORS_LEARNER | {"n_timesteps": options.budget}
    jobs = [
        dict(method=method, hyperparams=learner | PAPER_METHODS[method], bootstraps_ends=True, seed=seed)
        for number, seed in enumerate(options.seeds)
        for method in options.methods
        if method not in STALLING or number < STALLING_SEEDS
    ]
    runs = run_all(run, jobs, options)
    figures = {"stages": stage_report.figure(runs)}
    if "dae" in options.methods:
        agent = {key: value for key, value in (learner | PAPER_METHODS["dae"]).items() if key not in RUN_KEYS}
        steps = max(options.budget // runs[0]["n_stages"], 1)
        jobs = [
            dict(hyperparams=agent, steps_per_stage=steps, seed=seed) for seed in options.seeds[: options.trace_seeds]
        ]
        traces = run_all(run_trace, jobs, options, "traces")
        figures["trace"] = dae_trace.figure(traces)
    return Report(stage_report.table(runs), figures)
