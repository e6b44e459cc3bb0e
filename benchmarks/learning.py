"""Learning results on small tasks. Finished runs are kept in results/, and not repeated."""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from sb3_incremental.experiments import deep_m_stage
from sb3_incremental.experiments.expanding_world import AUTHORS_FILE
from sb3_incremental.experiments.expanding_world import ENV as WORLD
from sb3_incremental.experiments.report import where
from sb3_incremental.experiments.staged_run import pass_stages
from sb3_incremental.experiments.statistics import markdown_table, with_interval
from sb3_incremental.jobs import run_jobs
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.config import as_arguments, load_hyperparameters

TEST_EPISODES = 50
CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
#: The sizes in the m-stage paper.
CHAINS = deep_m_stage.TASKS | {"SymmetricChain-v0": {"n_tasks": 15}}
TUNED_DAE = {"td_error_threshold": 0.7, "min_epsilon": 0.03, "max_epsilon": 0.5, "exploration": {"learning_rate": 3e-3}}


def cell(env, agent, config_of=None, conf_file=None, changes=None):
    hyperparams = load_hyperparameters(config_of or agent, env, conf_file, changes or {}, CHAINS.get(env, {}))
    return {"env": env, "agent": agent, "hyperparams": hyperparams}


def drop_in():
    """On classic control, incremental_dqn's entries are the RL Zoo's own."""
    return [cell(env, agent, "incremental_dqn") for env, agent in product(CLASSIC, ["DQN", "dae_dqn"])]


def tau():
    return [cell(WORLD, "dae_dqn", conf_file=str(AUTHORS_FILE), changes=changes) for changes in (TUNED_DAE, {})]


def configs():
    pairs = [
        *product(CLASSIC, ["dae_dqn", "dae_qrdqn", "dae_rainbow", "incremental_rainbow"]),
        *product([WORLD], ["dae_qrdqn", "incremental_qrdqn", "dae_rainbow", "incremental_rainbow"]),
        *product(CHAINS, ["mstage_dqn", "incremental_dqn", "mstage_qrdqn", "incremental_qrdqn", "incremental_rainbow"]),
    ]
    return [cell(env, agent) for env, agent in pairs]


#: Cells and seeds. Some configs were changed after failing on seeds from 100, so all get later ones.
EXPERIMENTS = {
    "drop-in": (drop_in, range(100, 110)),
    "tau": (tau, range(100, 110)),
    "configs": (configs, range(110, 120)),
}


def run(env, agent, hyperparams, seed):
    if "expand_on_success" in hyperparams:
        return pass_stages(partial(gym.make, env), agent, hyperparams, seed)
    options = as_arguments(hyperparams)
    steps, env_kwargs, normalize = (options.pop(key, None) for key in ("n_timesteps", "env_kwargs", "normalize"))
    train_env, test_env = (make_vec_env(env, seed=seed + shift, env_kwargs=env_kwargs) for shift in (0, 10_000))
    if normalize:
        train_env, test_env = VecNormalize(train_env, **normalize), VecNormalize(test_env, training=False, **normalize)
    model = (DQN if agent == "DQN" else ALGORITHMS[agent])(env=train_env, seed=seed, device="cpu", **options)
    model.learn(steps)
    sync_envs_normalization(train_env, test_env)
    return {"score": float(evaluate_policy(model, test_env, TEST_EPISODES)[0])}


def summary(runs):
    if "score" in runs[0]:
        values, unit = [run["score"] for run in runs], "return"
    else:
        unfinished = sum(len(run["passed_at"]) < run["n_stages"] for run in runs)
        values = [run["steps"] / 1000 for run in runs]
        unit = f"K steps, {unfinished} unfinished" if unfinished else "K steps"
    return unit, with_interval([values], np.mean), with_interval([values]), " ".join(f"{value:.0f}" for value in values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--agents", nargs="+")
    parser.add_argument("--results", type=Path)
    parser.add_argument("--n-jobs", type=int)
    options = parser.parse_args()
    make_cells, seeds = EXPERIMENTS[options.experiment]
    cells = [
        one
        for one in make_cells()
        if one["env"] in (options.envs or [one["env"]]) and one["agent"] in (options.agents or [one["agent"]])
    ]
    path = options.results or Path(__file__).parent / "results" / f"{options.experiment}.jsonl"
    runs = run_jobs(
        run, [one | {"seed": seed} for seed in options.seeds or seeds for one in cells], path, options.n_jobs
    )
    rows = [[one["env"], one["agent"], *summary(where(runs, **one))] for one in cells]
    print(markdown_table(["Env", "Agent", "Unit", "Mean", "IQM", "Each seed"], rows))


if __name__ == "__main__":
    main()
