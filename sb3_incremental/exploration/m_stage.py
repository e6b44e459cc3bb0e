"""m-stage ε-greedy (Rao and Narasimhan): anneal the early steps of an episode before the late ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_incremental.exploration.base import Exploration, Outcome, Setting, Situation, check_counts
from sb3_incremental.growth.change import Placement

# With no time limit, T is the length of the longest of this many recent episodes.
RECENT_EPISODES = 100


def m_stage_epsilon(episode: Any, step: Any, *, m_stages: int, anneal_episodes: int, episode_length: int) -> Any:
    """ε(h, t) = clip(#{j < m : t ≥ jT/m} - h·m/H, 0, 1), the paper's Definition 2.

    Both indices start at 0, and either may be an array.
    """
    check_counts(m_stages=m_stages, anneal_episodes=anneal_episodes, episode_length=episode_length)
    if np.any(np.minimum(episode, step) < 0):
        raise ValueError(f"episode and step count from 0; got {episode} and {step}.")
    return np.clip(
        _segments_begun(step, m_stages, episode_length, np.minimum) - episode * m_stages / anneal_episodes, 0.0, 1.0
    )


def _segments_begun(step: Any, m_stages: int, episode_length: int, minimum: Any = min) -> Any:
    # In integers, so that a step on a segment's boundary falls in the right one.
    return minimum(step * m_stages // episode_length + 1, m_stages)


@dataclass(eq=False)
class MStage(Exploration, name="m_stage"):
    """Splits an episode into segments, and anneals their ε one after another. Growth starts a new anneal.

    ε stays between the agent's ``exploration_final_eps`` and ``exploration_initial_eps``.

    :param m_stages: The number of segments. 1 is ordinary annealed ε-greedy.
    :param episode_length: T. By default the env's time limit, or else the longest recent episode.
    :param anneal_episodes: H, counted over all envs. By default the anneal is measured in steps,
        and takes ``exploration_fraction`` of those that are left when it starts.
    """

    m_stages: int = 10
    episode_length: int | None = None
    anneal_episodes: int | None = None

    counters = ("episodes", "steps", "anneal_steps", "recent_lengths")

    def __post_init__(self) -> None:
        optional = {"episode_length": self.episode_length, "anneal_episodes": self.anneal_episodes}
        check_counts(m_stages=self.m_stages, **{name: count for name, count in optional.items() if count is not None})
        self._begin_anneal()
        self.recent_lengths: list[int] = []

    def _begin_anneal(self) -> None:
        self.episodes = self.steps = self.anneal_steps = 0

    def start(self, setting: Setting, from_scratch: bool) -> None:
        super().start(setting, from_scratch)
        if from_scratch:
            self._begin_anneal()
        # Growth on a run's very last step leaves nothing to anneal over, so the next run decides.
        if self.anneal_steps <= 1:
            self.anneal_steps = max(round(setting.anneal_fraction * setting.steps_left), 1)
        self._longest = max(self.recent_lengths, default=0)

    @property
    def progress(self) -> float:
        """h/H: how much of the anneal is over."""
        return self.episodes / self.anneal_episodes if self.anneal_episodes else self.steps / max(self.anneal_steps, 1)

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        # Plain floats, because NumPy's cost for each call would show beside a small network.
        highest, lowest, *_, time_limit = self.setting
        annealed, steps = self.progress * self.m_stages, situation.episode_steps.tolist()
        length = self.episode_length or time_limit or self._longest or max(steps) + 1
        each = [max(min(_segments_begun(step, self.m_stages, length) - annealed, highest), lowest) for step in steps]
        return each[0] if self.n_envs == 1 else np.array(each)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        self.steps += self.n_envs
        if np.count_nonzero(outcome.dones):
            lengths = (situation.episode_steps[outcome.dones] + 1).tolist()
            self.episodes += len(lengths)
            self.recent_lengths = (self.recent_lengths + lengths)[-RECENT_EPISODES:]
            self._longest = max(self.recent_lengths)

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self._begin_anneal()

    def metrics(self) -> dict[str, float]:
        return {"anneal_progress": min(self.progress, 1.0)}
