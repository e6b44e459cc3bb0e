"""The entries and hooks that an unmodified RL Zoo needs for our algorithms.

The zoo's commands take no arguments and have no plugin interface, so this replaces two names in its modules.
"""

import argparse
import sys
from contextlib import closing
from dataclasses import replace
from typing import Any

import rl_zoo3.enjoy
import rl_zoo3.train
from rl_zoo3.enjoy import enjoy as zoo_enjoy
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_incremental.zoo import enjoy
from sb3_incremental.zoo.algorithms import ALGORITHMS, family_of
from sb3_incremental.zoo.arguments import suitable_policy
from sb3_incremental.zoo.envs import EnvMaker
from sb3_incremental.zoo.job import Job
from sb3_incremental.zoo.keys import GROWTH_KEYS, Config
from sb3_incremental.zoo.train_options import TrainOptions


class _JobAsManager:
    """What the zoo's ``train`` calls on its experiment manager."""

    def __init__(self, flags: argparse.Namespace) -> None:
        # The zoo has started any tracking itself.
        self._options = replace(TrainOptions.of(vars(flags)), track=False)

    def setup_experiment(self) -> tuple[BaseAlgorithm, Config]:
        self._job = Job.start(self._options, self._options.load_config(), sys.orig_argv)
        return self._job.run.model, self._job.run.config

    def learn(self, model: BaseAlgorithm) -> None:
        self._job.train()

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        """The job has saved it."""


class _ZooTuning(ExperimentManager):
    """The zoo's own ``--optimize``, with our shipped configs. It knows nothing of growth."""

    def read_hyperparameters(self) -> tuple[Config, Config]:
        options = replace(TrainOptions.of(vars(self.args)), trial_id=None)
        config = options.load_config()
        if any(config.get(key) for key in GROWTH_KEYS):
            raise ValueError("The zoo's --optimize cannot grow a model. Use sb3-incremental tune.")
        if "policy" not in config:
            with closing(EnvMaker(ALGORITHMS[options.algo], options.env, config, options.seed).evaluation()) as env:
                config["policy"] = suitable_policy(ALGORITHMS[options.algo], env.observation_space)
        return config, dict(config)


def _manager(flags: argparse.Namespace, *arguments: Any, **options: Any) -> ExperimentManager | _JobAsManager:
    if flags.algo not in ALGORITHMS:
        return ExperimentManager(flags, *arguments, **options)
    if flags.optimize_hyperparameters:
        return _ZooTuning(flags, *arguments, **options)
    return _JobAsManager(flags)


def _enjoy() -> None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--algo")
    if parser.parse_known_args()[0].algo in ALGORITHMS:
        zoo_defaults = ["--env", "CartPole-v1", "--folder", "rl-trained-agents"]
        enjoy.main([*zoo_defaults, *sys.argv[1:]])
    else:
        zoo_enjoy()


def register() -> None:
    ALGOS.update(ALGORITHMS)
    for algo in ALGORITHMS:
        parent = "qrdqn" if family_of(algo) == "qrdqn" else "dqn"
        HYPERPARAMS_SAMPLER[algo] = HYPERPARAMS_SAMPLER[parent]
        HYPERPARAMS_CONVERTER[algo] = HYPERPARAMS_CONVERTER[parent]
    vars(rl_zoo3.train)["ExperimentManager"] = _manager
    rl_zoo3.enjoy.enjoy = _enjoy
