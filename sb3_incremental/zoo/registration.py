"""The entries and hooks that an unmodified RL Zoo needs for our algorithms."""

import argparse
import sys
from typing import Any

import rl_zoo3.enjoy
import rl_zoo3.train
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_CONVERTER, HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS

from sb3_incremental.zoo.algorithms import ALGORITHMS, family_of
from sb3_incremental.zoo.checks import GROWTH_KEYS
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.enjoy import enjoy, zoo_enjoy
from sb3_incremental.zoo.manager import GrowthManager


class _ZooTuning(ExperimentManager):
    """The zoo's own ``--optimize``, with our shipped configs. It knows nothing of growth."""

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        hyperparams = load_hyperparameters(
            self.algo, self.env_name.gym_id, self.args.conf_file, self.custom_hyperparams or {}, self.env_kwargs
        )
        if any(hyperparams.get(key) for key in GROWTH_KEYS):
            raise ValueError("The zoo's --optimize cannot grow a model. Use sb3-incremental tune.")
        return hyperparams, dict(hyperparams)


def _manager(args: argparse.Namespace, *rest: Any, **options: Any) -> ExperimentManager:
    ours = _ZooTuning if args.optimize_hyperparameters else GrowthManager
    return (ours if args.algo in ALGORITHMS else ExperimentManager)(args, *rest, **options)


def _enjoy() -> None:
    is_ours = any(argument.removeprefix("--algo=") in ALGORITHMS for argument in sys.argv)
    (enjoy if is_ours else zoo_enjoy)()


def register() -> None:
    ALGOS.update(ALGORITHMS)
    for algo in ALGORITHMS:
        parent = "qrdqn" if family_of(algo) == "qrdqn" else "dqn"
        HYPERPARAMS_SAMPLER[algo], HYPERPARAMS_CONVERTER[algo] = (
            HYPERPARAMS_SAMPLER[parent],
            HYPERPARAMS_CONVERTER[parent],
        )
    vars(rl_zoo3.train)["ExperimentManager"], rl_zoo3.enjoy.enjoy = _manager, _enjoy
