"""What all of a study's trials start from, checked by building one run before any is trained."""

import os
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any, NamedTuple

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.tuning.question import plain_data
from sb3_incremental.zoo import flags
from sb3_incremental.zoo.algorithms import algorithm_name
from sb3_incremental.zoo.checks import known_keys
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.keys import CHANGE_KEYS, Config
from sb3_incremental.zoo.run import Run, build_run
from sb3_incremental.zoo.search_spaces import by_dotted_name
from sb3_incremental.zoo.trained import SavedAgent

#: A trained agent's weights depend on these.
ARCHITECTURE = {"policy_kwargs.net_arch", "policy_kwargs.n_quantiles"}
#: Only our agents have these.
GROWTH_OPTIONS = {"old_replay", "settling_updates", "settling_steps"}
SMALL_BUFFER = 1000


class Start(NamedTuple):
    """The agent and the config that a space makes its changes to.

    :param fixed: The dotted names that the user has set for all trials.
    :param settled: Those that a built-in space has no reason to vary.
    :param env_spaces: The env's observations and actions, as text.
    :param growth: The table of what the trained agent keeps, gains and loses.
    """

    algo: str
    config: Config
    trained: SavedAgent | None
    fixed: set[str]
    settled: set[str]
    env_spaces: str
    growth: str | None


def find_start(
    algo: str | None,
    env: str,
    trained_agent: str | Path | SavedAgent | None,
    conf_file: str | Path | None,
    hyperparams: Config,
    env_kwargs: dict[str, Any],
    device: str,
    is_remote: bool,
) -> Start:
    trained = _saved_agent(trained_agent)
    if algo is None:
        algo = flags.DEFAULT_ALGO if trained is None else trained.algo
    algo = algorithm_name(algo)
    conf_name = None if conf_file is None else os.fspath(conf_file)
    config = plain_data(load_hyperparameters(algo, env, conf_name, plain_data(hyperparams), env_kwargs, trained))
    if trained is None and (change := hyperparams.keys() & CHANGE_KEYS):
        raise ValueError(f"{min(change)} describes how a trained agent's env has changed. Name that agent with -i.")
    if not is_remote:
        _check_device(device)
    run = untrained_run(algo, env, trained, is_remote, config)
    model = run.model

    if trained is not None and isinstance(model, IncrementalAgent):
        # Spelt out, so that a space sees them, and keeps the saved options of the strategy that it does not vary.
        config["exploration"] = plain_data(model.exploration.options())
        config.setdefault("old_replay", model.old_replay)
    settled = _settled(config, trained, model)
    fixed = {*by_dotted_name(hyperparams), *by_dotted_name({"env_kwargs": env_kwargs})}
    env_spaces = f"{model.observation_space} {model.action_space}"
    growth = None if trained is None else run.growth_report()
    return Start(algo, config, trained, fixed, settled, env_spaces, growth)


def _settled(config: Config, trained: SavedAgent | None, model: BaseAlgorithm) -> set[str]:
    names = set()
    if "net_arch" in config:
        names.add("policy_kwargs.net_arch")
    if trained is not None:
        names.update(ARCHITECTURE)
    if trained is not None and trained.replay_file is None:
        names.add("old_replay")
    if not isinstance(model, IncrementalAgent):
        names.update(GROWTH_OPTIONS)
    return names


def _saved_agent(trained_agent: object) -> SavedAgent | None:
    if trained_agent is None or isinstance(trained_agent, SavedAgent):
        return trained_agent
    if not isinstance(trained_agent, str | Path):
        raise ValueError("trained_agent must be the path of a saved model. Call model.save(path), and give that path.")
    return SavedAgent(trained_agent)


def _check_device(device: str) -> None:
    try:
        flags.device(device)
    except ArgumentTypeError as error:
        raise ValueError(f"--device: {error}.") from None


def untrained_run(algo: str, env: str, trained: SavedAgent | None, is_remote: bool, config: Config) -> Run:
    """Building it refuses a config, an env or a growth that does not fit."""
    if is_remote and "buffer_size" in known_keys(algo):
        # This machine need not have the memory of the cluster's nodes.
        config = config | {"buffer_size": SMALL_BUFFER}
    with build_run(algo, env, config, seed=0, trained=trained) as run:
        return run
