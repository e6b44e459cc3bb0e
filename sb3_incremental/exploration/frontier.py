"""m-stage's idea with no m: exploit as far as recent episodes got, and explore from there."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sb3_incremental.bounds import check_counts
from sb3_incremental.exploration.annealing import Annealing
from sb3_incremental.exploration.base import Outcome, Situation

WINDOW = 20
# An episode that takes this many times the steps of the best one has lost its way.
PATIENCE = 1.5


@dataclass
class Progress:
    """What an episode has earned, the most that it had at any point, and the steps to each."""

    earned: float = 0.0
    steps: int = 0
    peak: float = 0.0
    peak_steps: int = 0

    def add(self, reward: float) -> None:
        self.earned += reward
        self.steps += 1
        if self.earned > self.peak:
            self.peak = self.earned
            self.peak_steps = self.steps

    def is_past(self, best: Progress) -> bool:
        return self.peak >= best.peak or self.steps >= PATIENCE * best.peak_steps


def furthest(episodes: Iterable[Progress]) -> Progress:
    return max(episodes, key=lambda episode: (episode.peak, episode.peak_steps), default=Progress())


@dataclass(eq=False)
class Frontier(Annealing, name="frontier"):
    """Explores once an episode has earned as much as the best recent one, so it suits tasks that pay for progress.

    ε is ``exploration_initial_eps`` past that frontier. It is ``exploration_final_eps`` before it, and everywhere
    once ``exploration_fraction`` of the run is over. Growth starts this anew.

    :param window: How many episodes count as recent.
    """

    window: int = WINDOW

    def __post_init__(self) -> None:
        check_counts(window=self.window)
        self._begin_anneal()

    def _begin_anneal(self) -> None:
        super()._begin_anneal()
        self._recent: list[Progress] = []
        self._current: list[Progress] = []
        self._best = Progress()

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        steps = situation.episode_steps.tolist()
        self._current = [self._episode_in(env, step) for env, step in enumerate(steps)]
        if self.progress >= 1:
            return self.setting.final_epsilon
        is_past = [episode.is_past(self._best) for episode in self._current]
        return np.where(is_past, self.setting.initial_epsilon, self.setting.final_epsilon)

    def _episode_in(self, env: int, step: int) -> Progress:
        is_under_way = step > 0 and env < len(self._current)
        return self._current[env] if is_under_way else Progress()

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        super().observe(situation, outcome)
        for episode, reward, done in zip(self._current, outcome.rewards.tolist(), outcome.dones, strict=True):
            episode.add(reward)
            if done:
                self._recent = [*self._recent, episode][-self.window :]
                self._best = furthest(self._recent)

    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"frontier": self._best.peak}

    def get_counters(self) -> dict[str, Any]:
        recent = [asdict(episode) for episode in self._recent]
        current = [asdict(episode) for episode in self._current]
        return super().get_counters() | {"episodes": [recent, current]}

    def set_counters(self, counters: dict[str, Any]) -> None:
        super().set_counters(counters)
        recent, current = counters["episodes"]
        self._recent = [Progress(**episode) for episode in recent]
        self._current = [Progress(**episode) for episode in current]
        self._best = furthest(self._recent)
