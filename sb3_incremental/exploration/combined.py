"""Several strategies at once."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_incremental.exploration.base import Exploration, Noise, Outcome, Setting, Situation, make_exploration
from sb3_incremental.growth.change import Placement

# The hooks that at most one part may override, and what each decides.
DECISIONS = {
    "epsilon": "when to explore",
    "exploratory_actions": "which action to try",
    "greedy_actions": "what to do when not exploring",
    "network_noise": "the network's noise",
}


@dataclass(eq=False)
class Combined(Exploration, name="combined"):
    """What a list of strategies stands for: each decides what it is made to decide, and all see every step.

    So ``["m_stage", "explorer"]`` has m-stage's ε and the Explorer's action. Bonuses add up, and actions repeat as
    long as any part has them repeat.
    """

    parts: Sequence[Any] = ()

    def __post_init__(self) -> None:
        #: The parts as objects. ``parts`` keeps their options.
        self.strategies = [make_exploration(part) for part in self.parts]
        self.parts = [strategy.options() for strategy in self.strategies]
        names = [strategy.name for strategy in self.strategies]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"A list of exploration strategies needs at least one, and each only once; got {names}.")
        if loners := self._overriding("act"):
            raise ValueError(f"{names[loners[0]]} chooses its actions alone, so it cannot be combined.")
        for hook, decision in DECISIONS.items():
            rivals = [names[number] for number in self._overriding(hook)]
            if len(rivals) > 1:
                raise ValueError(f"{' and '.join(rivals)} each decide {decision}. Keep one of them.")
        scheduled = [number for number, strategy in enumerate(self.strategies) if strategy.follows_schedule]
        # What no part is made to decide falls to the first that follows the agent's schedule.
        default = min(scheduled, default=0)
        self._decider = {hook: min(self._overriding(hook), default=default) for hook in DECISIONS}
        self._own_max_repeat = self.max_repeat
        self.max_repeat = max(strategy.max_repeat for strategy in (self, *self.strategies))

    def options(self) -> dict[str, Any]:
        return super().options() | {"max_repeat": self._own_max_repeat}

    def _overriding(self, hook: str) -> list[int]:
        plain = getattr(Exploration, hook)
        return [number for number, part in enumerate(self.strategies) if getattr(type(part), hook) is not plain]

    def _deciding(self, hook: str) -> Exploration:
        return self.strategies[self._decider[hook]]

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        for strategy in self.strategies:
            strategy.setup(n_actions, n_features, n_envs, rng, fast)

    def network_noise(self) -> Noise | None:
        return self._deciding("network_noise").network_noise()

    def start(self, setting: Setting, from_scratch: bool) -> None:
        super().start(setting, from_scratch)
        for strategy in self.strategies:
            strategy.start(setting, from_scratch)

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        return self._deciding("epsilon").epsilon(situation)

    def greedy_actions(self, situation: Situation) -> np.ndarray:
        return self._deciding("greedy_actions").greedy_actions(situation)

    def exploratory_actions(self, situation: Situation) -> np.ndarray:
        return self._deciding("exploratory_actions").exploratory_actions(situation)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        for strategy in self.strategies:
            strategy.explored = self.explored
            strategy.observe(situation, outcome)

    def bonus(self, outcome: Outcome) -> np.ndarray | None:
        bonuses = [bonus for strategy in self.strategies if (bonus := strategy.bonus(outcome)) is not None]
        return np.sum(bonuses, axis=0) if bonuses else None

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self.strategies = [copy.copy(strategy) for strategy in self.strategies]
        for strategy in self.strategies:
            strategy.grow(actions, features)

    def metrics(self) -> dict[str, float]:
        return {name: value for strategy in self.strategies for name, value in strategy.metrics().items()}

    def state_dict(self) -> dict[str, Any]:
        return {strategy.name: state for strategy in self.strategies if (state := strategy.state_dict())}

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        for strategy in self.strategies:
            if strategy.name in state:
                strategy.load_state_dict(state[strategy.name])

    def get_counters(self) -> dict[str, Any]:
        return super().get_counters() | {"parts": {part.name: part.get_counters() for part in self.strategies}}

    def set_counters(self, counters: dict[str, Any]) -> None:
        for strategy in self.strategies:
            if strategy.name in counters["parts"]:
                strategy.set_counters(counters["parts"][strategy.name])
        super().set_counters(counters)
