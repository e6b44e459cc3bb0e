"""The steady preset on three Atari games, from their pixels."""

from argparse import ArgumentParser, Namespace

import numpy as np

from sb3_incremental.experiments.atari import STEADY
from sb3_incremental.experiments.atari_evaluations import learn_and_evaluate
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.report import Report, Runs, column, distinct, run_all, where
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.tables import markdown_table, mean_with_interval
from sb3_incremental.zoo.flags import count
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.run import build_run

SEEDS = range(103, 106)
#: The steps of each game. Boxing's id has sticky actions.
STEPS = {"PongNoFrameskip-v4": 400_000, "ALE/Boxing-v5": 1_000_000, "BreakoutNoFrameskip-v4": 200_000}
AGENT = "incremental_dqn"
N_EVALUATIONS = 2


def run(env: str, hyperparams: Config, eval_games: int, seed: int) -> Job:
    with build_run(AGENT, env, hyperparams, seed) as training:
        return learn_and_evaluate(training, hyperparams["n_timesteps"], N_EVALUATIONS, eval_games)


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--envs", STEPS)
    add_budget(parser, "steps of a run; by default each game's own")
    parser.add_argument("--eval-episodes", type=count, default=10, help="whole games in an evaluation; 10 by default")


def measure(options: Namespace) -> Report:
    jobs = []
    for env in options.envs:
        config = STEADY | {
            "env_wrapper": ["stable_baselines3.common.atari_wrappers.AtariWrapper"],
            "n_timesteps": options.budget or STEPS[env],
        }
        jobs += [dict(env=env, hyperparams=config, eval_games=options.eval_episodes, seed=one) for one in options.seeds]
    return Report(table(run_all(run, jobs, options)), {})


def table(runs: Runs) -> str:
    rows = []
    for env in distinct(runs, "env"):
        own = where(runs, env=env)
        halfway, final = np.mean(column(own, "scores"), axis=2).T
        # Other work on the machine can slow one run several times over.
        minutes = np.median(column(own, "training_seconds")) / 60
        steps = own[0]["hyperparams"]["n_timesteps"]
        rows.append([env, f"{steps:,}", mean_with_interval(halfway), mean_with_interval(final), f"{minutes:.0f}"])
    return markdown_table(["Game", "Steps", "Score halfway", "Final score", "Minutes of training, median"], rows)
