"""What ``tune`` varies. A space takes a trial and the config, and returns the hyperparameters to change."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from optuna import Trial
from rl_zoo3.hyperparams_opt import sample_dqn_params, sample_qrdqn_params

from sb3_incremental.exploration.base import as_options
from sb3_incremental.names import unknown
from sb3_incremental.zoo.algorithms import family_of
from sb3_incremental.zoo.config import read_yaml

Hyperparams = dict[str, Any]
Space = Callable[[Trial, Hyperparams], Hyperparams]


def dae_space(trial: Trial, config: Hyperparams) -> Hyperparams:
    least = trial.suggest_float("min_epsilon", 0.01, 0.3, log=True)
    return {
        "td_error_threshold": trial.suggest_float("td_error_threshold", 0.01, 2.0, log=True),
        "min_epsilon": least,
        "max_epsilon": least + trial.suggest_float("epsilon_range", 0.0, 0.5),
        "exploration.learning_rate": trial.suggest_float("exploration.learning_rate", 1e-4, 1e-2, log=True),
    }


def m_stage_space(trial: Trial, config: Hyperparams) -> Hyperparams:
    changes: Hyperparams = {"m_stages": trial.suggest_int("m_stages", 1, 64, log=True)}
    if episodes := config.get("anneal_episodes") or as_options(config.get("exploration")).get("anneal_episodes"):
        return changes | {
            "anneal_episodes": trial.suggest_int("anneal_episodes", max(episodes // 10, 1), episodes * 10, log=True)
        }
    return changes | {"exploration_fraction": trial.suggest_float("exploration_fraction", 0.05, 1.0)}


def _zoo_space(algo: str) -> Space:
    sample = sample_qrdqn_params if family_of(algo) == "qrdqn" else sample_dqn_params

    def space(trial: Trial, config: Hyperparams) -> Hyperparams:
        changes = sample(trial, 0, config.get("n_envs", 1), {"using_her_replay_buffer": False})
        policy_kwargs = changes.pop("policy_kwargs")
        return changes | {f"policy_kwargs.{name}": value for name, value in policy_kwargs.items()}

    return space


def _file_space(path: Path) -> Space:
    """From YAML that maps each hyperparameter to a list of choices, or to ``{low, high, log, step}``."""
    ranges = read_yaml(path)
    for name, values in ranges.items():
        if not isinstance(values, list) and not (
            isinstance(values, dict) and {"low", "high"} <= set(values) <= {"low", "high", "log", "step"}
        ):
            raise ValueError(
                f"In {path}, {name} must be a list of choices, or have low and high and perhaps log or step."
            )

    def suggest(trial: Trial, name: str, values: Any) -> Any:
        if isinstance(values, list):
            # Optuna stores only scalars, so a choice such as [64, 64] goes by its text.
            by_label = {str(value) if isinstance(value, list | dict) else value: value for value in values}
            return by_label[trial.suggest_categorical(name, list(by_label))]
        is_whole = isinstance(values["low"], int) and isinstance(values["high"], int)
        return trial.suggest_int(name, **values) if is_whole else trial.suggest_float(name, **values)

    return lambda trial, config: {name: suggest(trial, name, values) for name, values in ranges.items()}


def find_space(space: str | Path | Space, algo: str) -> Space:
    """``"exploration"``, ``"full"`` (that and the zoo's DQN space), a YAML file, or a function."""
    if callable(space):
        return space
    if Path(space).suffix.lower() in (".yml", ".yaml"):
        return _file_space(Path(space))
    if space not in ("exploration", "full"):
        raise unknown("search space (or YAML file)", space, ("exploration", "full"))
    own = {"dae": dae_space, "mstage": m_stage_space}.get(algo.partition("_")[0], _epsilon_space)
    if space == "exploration":
        return own
    zoo = _zoo_space(algo)

    def full(trial: Trial, config: Hyperparams) -> Hyperparams:
        changes = zoo(trial, config)
        return changes | own(_Reusing(trial), config)  # type: ignore[arg-type]

    return full


def _epsilon_space(trial: Trial, config: Hyperparams) -> Hyperparams:
    return {
        "exploration_fraction": trial.suggest_float("exploration_fraction", 0.05, 1.0),
        "exploration_final_eps": trial.suggest_float("exploration_final_eps", 0.0, 0.3),
    }


class _Reusing:
    """A trial that keeps the value of a parameter which the zoo's space has already drawn from its own range."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self.suggest_int = trial, trial.suggest_int

    def suggest_float(self, name: str, *args: Any, **kwargs: Any) -> float:
        return (
            self._trial.params[name] if name in self._trial.params else self._trial.suggest_float(name, *args, **kwargs)
        )


def with_changes(config: Hyperparams, changes: Hyperparams) -> Hyperparams:
    """A dotted name, such as ``policy_kwargs.net_arch``, changes one entry of a dict and keeps the others."""
    config = dict(config)
    for name, value in changes.items():
        key, _, inner = name.partition(".")
        if not inner:
            config[key] = value
        elif key != "exploration" and isinstance(config.get(key), str):
            # The zoo evaluates such strings, which may name classes that YAML cannot hold.
            config[key] = f"({config[key]}) | { ({inner: value})!r}"
        else:
            config[key] = with_changes(as_options(config.get(key)), {inner: value})
    return config
