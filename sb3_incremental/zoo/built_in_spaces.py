"""The search spaces that ``--space`` knows by name."""

from collections.abc import Collection, Sequence
from typing import Any

from optuna.trial import BaseTrial

from sb3_incremental.exploration import UCB, VDBE, Exploration, MetaPolicy, MStage, NoisyNets, Softmax, make_exploration
from sb3_incremental.exploration.base import as_options
from sb3_incremental.learning.settling import OLD_REPLAY
from sb3_incremental.zoo.algorithms import ALGORITHMS, ALL_ALGORITHMS, family_of
from sb3_incremental.zoo.keys import Config

BUILT_IN_SPACES = ("exploration", "growth", "full")
#: The one option of each strategy that has no ε schedule, with its range on a logarithmic scale.
OWN_OPTIONS: dict[type[Exploration], tuple[str, float, float]] = {
    Softmax: ("temperature", 0.001, 10.0),
    UCB: ("c", 0.01, 10.0),
    NoisyNets: ("sigma", 0.05, 1.0),
    VDBE: ("inverse_sensitivity", 0.01, 100.0),
}
#: The hyperparameter behind each parameter that the zoo draws under another name.
ZOO_NAMES = {
    "one_minus_gamma": "gamma",
    "batch_size_pow": "batch_size",
    "subsample_steps": "gradient_steps",
    "net_arch": "policy_kwargs.net_arch",
    "n_quantiles": "policy_kwargs.n_quantiles",
}


def shortcuts_of(algo: str) -> tuple[str, ...]:
    """The options of its strategy that an agent takes as arguments of its own."""
    return getattr(ALL_ALGORITHMS[algo], "shortcuts", ())


def strategy_of(algo: str, config: Config) -> Exploration:
    """The strategy with which this config makes the agent explore."""
    options = as_options(config.get("exploration"))
    if own := getattr(ALL_ALGORITHMS[algo], "strategy", None):
        options.setdefault("name", own.name)
    options.update({name: config[name] for name in shortcuts_of(algo) if config.get(name) is not None})
    return make_exploration(options)


class BuiltInSpace:
    """``exploration`` varies the agent's strategy. ``growth`` adds what a trained agent does after it has grown,
    and ``full`` adds the zoo's space for DQN or QR-DQN.

    :param fixed: Dotted names that keep the config's value.
    """

    def __init__(self, name: str, algo: str, fixed: Collection[str]) -> None:
        if algo not in ALGORITHMS and algo not in ("dqn", "qrdqn"):
            raise ValueError(f"The {name} space is for DQN agents. For {algo}, give --space a YAML file of ranges.")
        self.name = name
        self._algo = algo
        self._fixed = set(fixed)

    def __call__(self, trial: BaseTrial, config: Config) -> Config:
        draws = _Draws(trial, self._fixed, shortcuts_of(self._algo))
        if self.name == "full":
            self._draw_as_the_zoo(draws, trial, config)
        strategy = strategy_of(self._algo, config)
        if isinstance(strategy, MetaPolicy):
            _draw_for_dae(draws, strategy)
        elif isinstance(strategy, MStage):
            _draw_for_m_stage(draws, strategy)
        elif type(strategy) in OWN_OPTIONS:
            option, low, high = OWN_OPTIONS[type(strategy)]
            draws.number(draws.name_of(option), low, high, log=True)
        else:
            draws.number("exploration_fraction", 0.05, 1.0)
            draws.number("exploration_final_eps", 0.0, 0.3)
        if self.name == "growth":
            _draw_for_growth(draws, config)
        if not draws.changes:
            raise ValueError(f"Everything that the {self.name} space varies is fixed. Give --space a YAML file.")
        return draws.changes

    def _draw_as_the_zoo(self, draws: _Draws, trial: BaseTrial, config: Config) -> None:
        from rl_zoo3.hyperparams_opt import sample_dqn_params, sample_qrdqn_params  # Slow to import.

        sample = sample_qrdqn_params if family_of(self._algo) == "qrdqn" else sample_dqn_params
        sparing: Any = _SparingTrial(trial, config, self._fixed)
        changes = sample(sparing, 0, config.get("n_envs", 1), {"using_her_replay_buffer": False})
        for name, value in changes.pop("policy_kwargs").items():
            changes[f"policy_kwargs.{name}"] = value
        draws.changes.update({name: value for name, value in changes.items() if draws.is_open(name)})


class _Draws:
    """Collects a trial's changes. It draws nothing for a hyperparameter that is fixed or has its value already."""

    def __init__(self, trial: BaseTrial, fixed: set[str], shortcuts: Sequence[str]) -> None:
        self.trial = trial
        self.changes: Config = {}
        self._fixed = fixed
        self._shortcuts = shortcuts

    def name_of(self, option: str) -> str:
        """The name in a config of an option of the strategy."""
        return option if option in self._shortcuts else f"exploration.{option}"

    def is_open(self, name: str) -> bool:
        is_fixed_as_option = name in self._shortcuts and f"exploration.{name}" in self._fixed
        return name not in self._fixed and name not in self.changes and not is_fixed_as_option

    def number(self, name: str, low: float, high: float, log: bool = False) -> None:
        if self.is_open(name):
            self.changes[name] = self.trial.suggest_float(name, low, high, log=log)

    def count(self, name: str, low: int, high: int) -> None:
        if self.is_open(name):
            self.changes[name] = self.trial.suggest_int(name, low, high, log=True)

    def choice(self, name: str, choices: Sequence[str]) -> None:
        if self.is_open(name):
            self.changes[name] = self.trial.suggest_categorical(name, choices)


def _draw_for_dae(draws: _Draws, strategy: MetaPolicy) -> None:
    least = draws.name_of("min_epsilon")
    most = draws.name_of("max_epsilon")
    highest_least = 0.3 if draws.is_open(most) else min(strategy.max_epsilon, 0.3)
    if highest_least > 0.01:
        draws.number(least, 0.01, highest_least, log=True)
    draws.number(draws.name_of("td_error_threshold"), 0.01, 2.0, log=True)
    if draws.is_open(most):
        floor = draws.changes.get(least, strategy.min_epsilon or 0.0)
        draws.changes[most] = min(floor + draws.trial.suggest_float("epsilon_range", 0.0, 0.5), 1.0)
    draws.number("exploration.learning_rate", 1e-4, 1e-2, log=True)


def _draw_for_m_stage(draws: _Draws, strategy: MStage) -> None:
    draws.count(draws.name_of("m_stages"), 1, 64)
    if episodes := strategy.anneal_episodes:
        draws.count(draws.name_of("anneal_episodes"), max(episodes // 10, 1), episodes * 10)
    else:
        draws.number("exploration_fraction", 0.05, 1.0)


def _draw_for_growth(draws: _Draws, config: Config) -> None:
    draws.choice("old_replay", OLD_REPLAY)
    # With the papers' rule, the agent does not settle.
    if (config | draws.changes).get("old_replay") != "keep":
        draws.count("settling_updates", 1, 16)
        draws.count("settling_steps", 250, 20_000)


class _SparingTrial:
    """Keeps the zoo's space from drawing a fixed hyperparameter, which would show in the study and change nothing."""

    def __init__(self, trial: BaseTrial, config: Config, fixed: set[str]) -> None:
        self._trial = trial
        self._config = config
        self._fixed = fixed

    def _is_fixed(self, name: str) -> bool:
        return ZOO_NAMES.get(name, name) in self._fixed

    def suggest_float(self, name: str, low: float, high: float, log: bool = False) -> float:
        return low if self._is_fixed(name) else self._trial.suggest_float(name, low, high, log=log)

    def suggest_int(self, name: str, low: int, high: int, log: bool = False) -> int:
        if not self._is_fixed(name):
            return self._trial.suggest_int(name, low, high, log=log)
        # The zoo works out gradient_steps from train_freq.
        own = self._config.get(name)
        return own if isinstance(own, int) else low

    def suggest_categorical(self, name: str, choices: Sequence[str]) -> object:
        return choices[0] if self._is_fixed(name) else self._trial.suggest_categorical(name, choices)

    def set_user_attr(self, name: str, value: object) -> None:
        """A trial keeps its whole config anyway."""
