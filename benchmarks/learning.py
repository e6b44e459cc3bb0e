"""Learning results on small tasks, with the shipped configs. Finished runs are kept, and not repeated.

python benchmarks/learning.py drop-in | expanding-world | rainbow [--seeds ...] [--params JSON] [--results FILE]
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_incremental import ExpandOnSuccess
from sb3_incremental.experiments.statistics import markdown_table, with_interval
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.checks import checked
from sb3_incremental.zoo.config import find_entry, shipped_files
from sb3_incremental.zoo.runs import run_jobs

# Settings were chosen on seeds below 100.
REPORTED_SEEDS = list(range(100, 110))
EXPERIMENTS = {
    "drop-in": (["CartPole-v1", "Acrobot-v1", "MountainCar-v0"], ["DQN", "dae_dqn"]),
    "expanding-world": (["ExpandingWorld-v0"], ["dae_dqn", "incremental_dqn"]),
    "rainbow": (["CartPole-v1"], ["incremental_rainbow"]),
}


def run(env, agent, seed, params=None):
    """SB3's DQN gets the same entry as ours, which on classic control is the zoo's own."""
    algo = "incremental_dqn" if agent == "DQN" else agent
    options = checked(algo, find_entry(shipped_files(algo), [env]) | (params or {}))
    options = ExperimentManager._preprocess_schedules(options)
    if isinstance(options.get("policy_kwargs"), str):
        options["policy_kwargs"] = eval(options["policy_kwargs"])
    steps, growth = options.pop("n_timesteps"), options.pop("expand_on_success", None)
    model = (DQN if agent == "DQN" else ALGORITHMS[agent])(
        env=make_vec_env(env, seed=seed), seed=seed, device="cpu", **options
    )
    test_env = make_vec_env(env, seed=seed + 10_000)
    if growth:
        trigger, start = ExpandOnSuccess(test_env, **growth), time.perf_counter()
        model.learn(steps, callback=trigger)
        return {
            "passed_at": trigger.passed_at,
            "steps": model.num_timesteps,
            "seconds": round(time.perf_counter() - start, 1),
        }
    return {"score": float(evaluate_policy(model.learn(steps), test_env, n_eval_episodes=50)[0])}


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
    parser.add_argument(
        "--params", type=json.loads, nargs="+", default=[None], help="JSON overrides of the config; each is run"
    )
    parser.add_argument("--results", type=Path)
    parser.add_argument("--n-jobs", type=int, default=2)
    options = parser.parse_args()
    envs, agents = EXPERIMENTS[options.experiment]
    cells = [
        {"env": env, "agent": agent} | ({"params": params} if params else {})
        for env, agent, params in product(options.envs or envs, options.agents or agents, options.params)
    ]
    path = options.results or Path(__file__).parent / "results" / f"{options.experiment}.jsonl"
    runs = run_jobs(run, [cell | {"seed": seed} for seed in options.seeds for cell in cells], path, options.n_jobs)
    rows = [
        [cell["env"], cell["agent"], cell.get("params", ""), *summary(runs[number :: len(cells)])]
        for number, cell in enumerate(cells)
    ]
    print(markdown_table(["Env", "Agent", "Overrides", "Result [95% interval]", "Each seed"], rows))


if __name__ == "__main__":
    main()
