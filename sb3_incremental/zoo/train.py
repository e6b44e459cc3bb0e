"""``sb3-incremental train``: the RL Zoo's own command, run with our experiment manager."""

import argparse
import importlib
import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import rl_zoo3.train
from rl_zoo3.utils import ALGOS

from sb3_incremental.names import unknown
from sb3_incremental.overriding import overriding
from sb3_incremental.zoo.algorithms import ALGORITHMS, algorithm_name
from sb3_incremental.zoo.manager import GrowthManager


class _PlottingManager(GrowthManager):
    def save_trained_model(self, model: Any) -> None:
        from sb3_incremental.zoo.plot import plot_run

        super().save_trained_model(model)
        if picture := plot_run(Path(self.save_path), f"{self.algo} on {self.env_name}"):
            print(f"Plot of the run: {picture}")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo", default="dae_dqn")
    parser.add_argument("--env", default="ExpandingWorld-v0")
    parser.add_argument("--gym-packages", nargs="+", default=[])
    chosen, _ = parser.parse_known_args(arguments)
    for package in chosen.gym_packages:
        importlib.import_module(package)
    if chosen.env not in gym.registry:
        raise unknown("env", chosen.env, gym.registry)
    ALGOS.update(ALGORITHMS)
    # A bar is for a terminal. In a log file the zoo's tables show the progress.
    bar = ["--progress", "--verbose", "0"] if sys.stdout.isatty() else []
    argv = ["sb3-incremental train", *bar, *arguments, "--algo", algorithm_name(chosen.algo), "--env", chosen.env]
    with overriding(sys, argv=argv), overriding(rl_zoo3.train, ExperimentManager=_PlottingManager, ALGOS=ALGORITHMS):
        rl_zoo3.train.train()
