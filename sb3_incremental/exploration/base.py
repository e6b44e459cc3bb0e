"""The hook through which any agent explores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from sb3_incremental.bounds import check_counts
from sb3_incremental.exploration.repeats import repeat_actions
from sb3_incremental.growth.change import Placement
from sb3_incremental.names import unknown

STRATEGIES: dict[str, type[Exploration]] = {}


class Setting(NamedTuple):
    """What stays the same through a stretch of training.

    Most of it comes from the agent's ``exploration_*`` arguments.
    """

    initial_epsilon: float
    final_epsilon: float
    anneal_fraction: float
    steps_left: int
    time_limit: int | None


class Situation(Protocol):
    """What a strategy may know when it acts. Arrays have a row for each env; actions are the unlocked ones, from 0."""

    #: Steps taken so far in the current episodes.
    episode_steps: np.ndarray
    #: Which actions are legal, or None if all are.
    masks: np.ndarray | None
    #: The ε that SB3's linear schedule gives now.
    scheduled_epsilon: float

    @property
    def q_values(self) -> np.ndarray:
        """The agent's action values. The forward pass runs only if a strategy asks."""

    @property
    def features(self) -> np.ndarray:
        """The output of the agent's features extractor: the flattened observation, or what its CNN makes of it."""


class Outcome(NamedTuple):
    """What came of a choice.

    ``td_targets(envs)`` gives the one-step TD targets of the envs with these indices, at the cost of a
    forward pass. They bootstrap through truncation but not termination, and are NaN where unknown.
    ``next_features()`` gives the features of the states reached, at the same cost.
    """

    actions: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    td_targets: Callable[[np.ndarray], np.ndarray]
    next_features: Callable[[], np.ndarray]


class Noise(NamedTuple):
    """NoisyNets' σ₀, and whether growth sets the noise back to it."""

    sigma: float
    resets_at_growth: bool


@dataclass(eq=False)
class Exploration:
    """A strategy is a dataclass whose fields are its options, as JSON values.

    Each env flips its own coin with probability :meth:`epsilon`, and then takes either
    :meth:`exploratory_actions` or :meth:`greedy_actions`. Override :meth:`act` to choose in another way.

    :param max_repeat: An exploratory action lasts min(Zipf(2), this) steps, as in εz-greedy.
    """

    max_repeat: int = field(default=1, kw_only=True)

    name: ClassVar[str]
    #: Whether ε follows the agent's schedule, unless :meth:`epsilon` is overridden. Otherwise it is 0.
    follows_schedule: ClassVar[bool] = True
    #: Attributes with JSON values that are saved with the model.
    counters: ClassVar[tuple[str, ...]] = ()
    #: Whether ``predict(deterministic=False)`` uses the training ε. Otherwise it uses ``exploration_final_eps``.
    predicts_with_training_epsilon: ClassVar[bool] = False
    #: Whether to draw the very numbers that SB3's DQN would, so that with one env a seed gives the same run.
    draws_as_sb3: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None, is_base: bool = False) -> None:
        cls.name = name or cls.__name__
        if not is_base:
            STRATEGIES[cls.name] = cls

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        """Build networks and state. All randomness must come from ``rng``."""
        self.n_actions = n_actions
        self.n_envs = n_envs
        self.rng = rng
        self.mean_epsilon = 0.0
        self._repeating: list[list[int]] = []

    def network_noise(self) -> Noise | None:
        """The noise that the agent's network must have, if this strategy explores through it."""
        return None

    def start(self, setting: Setting, from_scratch: bool) -> None:
        """Training begins, goes on after a pause, or goes on after growth."""
        self.setting = setting

    def act(self, situation: Situation) -> np.ndarray:
        self.explored = self._flip_coins(situation)
        n_exploring = np.count_nonzero(self.explored)
        actions = self.exploratory_actions(situation) if n_exploring else self.greedy_actions(situation)
        if 0 < n_exploring < self.n_envs:
            actions = np.where(self.explored, actions, self.greedy_actions(situation))
        if self.max_repeat > 1:
            self._repeating = repeat_actions(
                self._repeating,
                actions,
                self.explored,
                situation.episode_steps,
                situation.masks,
                self.max_repeat,
                self.rng,
            )
        return actions

    def _flip_coins(self, situation: Situation) -> np.ndarray:
        """Which envs explore."""
        epsilon = self._noted_epsilon(situation)
        coins = np.random.random(self.n_envs) if self.draws_as_sb3 else self.rng.random(self.n_envs)
        return coins < epsilon

    def _noted_epsilon(self, situation: Situation) -> float | np.ndarray:
        epsilon = self.epsilon(situation)
        if isinstance(epsilon, np.ndarray):
            self.mean_epsilon = sum(epsilon.tolist()) / self.n_envs
        else:
            self.mean_epsilon = epsilon
        return epsilon

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        return situation.scheduled_epsilon if self.follows_schedule else 0.0

    def greedy_actions(self, situation: Situation) -> np.ndarray:
        return best_actions(situation.q_values, situation.masks)

    def exploratory_actions(self, situation: Situation) -> np.ndarray:
        return random_actions(self.rng, self.n_envs, self.n_actions, situation.masks)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        """Learn from the step that :meth:`act` chose. Warm-up steps are not shown."""

    def bonus(self, outcome: Outcome) -> np.ndarray | None:
        """What to add to each env's reward in replay. Logged returns do not include it."""
        return None

    def grow(self, actions: Placement, features: Placement) -> None:
        """Follow the agent's growth.

        This runs on a shallow copy, so replace attributes and do not change them in place.
        """
        self.n_actions = actions.size

    def metrics(self) -> dict[str, float]:
        """Values to log under ``exploration/``, covering the time since the last call."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Tensors to save with the model."""
        return {}

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        """The reverse of :meth:`state_dict`."""

    def get_counters(self) -> dict[str, Any]:
        """The state that is not tensors, as JSON values."""
        own = {name: getattr(self, name) for name in self.counters}
        return {"rng": self.rng.bit_generator.state, "repeating": self._repeating} | own

    def set_counters(self, counters: dict[str, Any]) -> None:
        self.rng.bit_generator.state = counters["rng"]
        self._repeating = [entry for entry in counters.get("repeating", []) if entry[0] < self.n_envs]
        for name in counters.keys() & set(self.counters):
            setattr(self, name, counters[name])

    def options(self) -> dict[str, Any]:
        """The dict from which :func:`make_exploration` builds this strategy anew."""
        return {"name": self.name} | {option.name: getattr(self, option.name) for option in fields(self)}


ExplorationSpec = Exploration | str | Mapping[str, Any] | Sequence[Any] | None


def as_options(spec: ExplorationSpec) -> dict[str, Any]:
    if isinstance(spec, Exploration):
        return spec.options()
    if isinstance(spec, list | tuple):
        return {"name": "combined", "parts": spec}
    if not isinstance(spec, str | Mapping | None):
        raise TypeError(
            f"exploration must be a strategy object, its name, a dict of its options or a list of these, not {spec!r}."
        )
    if isinstance(spec, str):
        return {"name": spec}
    return dict(spec or {})


def make_exploration(spec: ExplorationSpec) -> Exploration:
    """A new strategy from an object, a name, a dict with a ``name`` and options, or a list to combine."""
    options = as_options(spec)
    name = options.pop("name", "epsilon_greedy")
    by_plain_name = {_plain(known): strategy for known, strategy in STRATEGIES.items()}
    if _plain(name) not in by_plain_name:
        raise unknown("exploration strategy (import a custom one first)", name, STRATEGIES)
    strategy = type(spec) if isinstance(spec, Exploration) else by_plain_name[_plain(name)]
    known = [option.name for option in fields(strategy)]
    for option in options:
        if option not in known:
            raise unknown(f"option of {strategy.name} exploration", option, known)
    made = strategy(**options)
    check_counts(max_repeat=made.max_repeat)
    return made


def _plain(name: str) -> str:
    return str(name).lower().replace("_", "").replace("-", "")


def best_actions(scores: np.ndarray, masks: np.ndarray | None) -> np.ndarray:
    """The legal action with the highest score in each row."""
    return (scores if masks is None else np.where(masks, scores, -np.inf)).argmax(axis=1)


def random_actions(rng: np.random.Generator, n_envs: int, n_actions: int, masks: np.ndarray | None) -> np.ndarray:
    """A uniformly drawn legal action for each env."""
    if masks is None:
        return rng.integers(n_actions, size=n_envs)
    return best_actions(rng.random((n_envs, n_actions)), masks)
