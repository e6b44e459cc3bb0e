"""Learning results on small tasks. Finished runs are kept in results/, and not repeated."""

import argparse
import json
from functools import partial
from itertools import product
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from sb3_incremental.experiments.expanding_world import AUTHORS_FILE
from sb3_incremental.experiments.staged_run import pass_stages
from sb3_incremental.experiments.statistics import markdown_table, with_interval
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.config import as_arguments, load_hyperparameters, shipped_files
from sb3_incremental.zoo.runs import run_jobs

# Settings were chosen on seeds below 100.
REPORTED_SEEDS = list(range(100, 110))
CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
TEST_EPISODES = 50
CONF_FILES = {path.name: path for path in (AUTHORS_FILE, shipped_files("incremental_dqn")[-1])}
AUTHORS_LEARNER = {"conf_file": "authors_learner.yml"}
TUNED_DAE = {"td_error_threshold": 0.7, "min_epsilon": 0.03, "max_epsilon": 0.5, "exploration": {"learning_rate": 3e-3}}
# For each experiment: envs, agents, and changes to their shipped configs.
EXPERIMENTS = {
    "drop-in": [*product(CLASSIC, ["DQN", "dae_dqn"], [None])],
    "rainbow": [*product(CLASSIC, ["incremental_rainbow"], [None])],
    "tau": [*product(["ExpandingWorld-v0"], ["dae_dqn"], [AUTHORS_LEARNER | TUNED_DAE, AUTHORS_LEARNER])],
    "configs": [
        *product(["ExpandingWorld-v0"], ["dae_qrdqn", "dae_rainbow"], [None]),
        *product(["LavaWorld-v0", "AsymmetricChain-v0"], ["mstage_qrdqn", "incremental_rainbow"], [None]),
    ],
}


def run(env, agent, seed, params=None):
    params = dict(params or {})
    conf_file = str(CONF_FILES[params.pop("conf_file")]) if "conf_file" in params else None
    config = load_hyperparameters("incremental_dqn" if agent == "DQN" else agent, env, conf_file, params, {})
    if "expand_on_success" in config:
        return pass_stages(partial(gym.make, env), agent, config, seed)
    options = as_arguments(config)
    steps, env_kwargs, normalize = (options.pop(key, None) for key in ("n_timesteps", "env_kwargs", "normalize"))
    train_env, test_env = (make_vec_env(env, seed=seed + shift, env_kwargs=env_kwargs) for shift in (0, 10_000))
    if normalize:
        train_env, test_env = VecNormalize(train_env, **normalize), VecNormalize(test_env, training=False, **normalize)
    model = (DQN if agent == "DQN" else ALGORITHMS[agent])(env=train_env, seed=seed, device="cpu", **options)
    model.learn(steps)
    if normalize:
        sync_envs_normalization(train_env, test_env)
    return {"score": float(evaluate_policy(model, test_env, TEST_EPISODES)[0])}


def summary(runs):
    if "score" in runs[0]:
        scores = [run["score"] for run in runs]
        return f"IQM {with_interval([scores])}", " ".join(f"{score:.0f}" for score in scores)
    thousands = [run["steps"] / 1000 for run in runs]
    each = (f"{run['steps'] // 1000}K" + ("" if len(run["passed_at"]) == 10 else " (unfinished)") for run in runs)
    return f"mean {with_interval([thousands], np.mean)} K steps", " ".join(each)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=EXPERIMENTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=REPORTED_SEEDS)
    parser.add_argument("--envs", nargs="+")
    parser.add_argument("--agents", nargs="+")
    parser.add_argument("--params", type=json.loads, nargs="+", help="JSON changes to the configs; each is run")
    parser.add_argument("--results", type=Path)
    parser.add_argument("--n-jobs", type=int)
    options = parser.parse_args()
    cells = [
        {"env": env, "agent": agent} | ({"params": params} if params else {})
        for env, agent, shipped in EXPERIMENTS[options.experiment]
        if env in (options.envs or [env]) and agent in (options.agents or [agent])
        for params in options.params or [shipped]
    ]
    path = options.results or Path(__file__).parent / "results" / f"{options.experiment}.jsonl"
    runs = run_jobs(run, [cell | {"seed": seed} for seed in options.seeds for cell in cells], path, options.n_jobs)
    rows = [
        [cell["env"], cell["agent"], cell.get("params", ""), *summary(runs[number :: len(cells)])]
        for number, cell in enumerate(cells)
    ]
    print(markdown_table(["Env", "Agent", "Changes", "Result [95% interval]", "Each seed"], rows))


if __name__ == "__main__":
    main()
