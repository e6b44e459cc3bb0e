"""m-stage ε-greedy (Rao and Narasimhan): anneal the early steps of an episode before the late ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_incremental.bounds import check_counts
from sb3_incremental.exploration.annealing import Annealing
from sb3_incremental.exploration.base import Outcome, Setting, Situation

# With no time limit, T is the length of the longest of this many recent episodes.
RECENT_EPISODES = 100


def m_stage_epsilon(episode: Any, step: Any, *, m_stages: int, anneal_episodes: int, episode_length: int) -> Any:
    """ε(h, t) = clip(#{j < m : t ≥ jT/m} - h·m/H, 0, 1), the paper's Definition 2.

    Both indices start at 0, and either may be an array.
    """
    check_counts(m_stages=m_stages, anneal_episodes=anneal_episodes, episode_length=episode_length)
    if np.any(np.minimum(episode, step) < 0):
        raise ValueError(f"episode and step count from 0; got {episode} and {step}.")
    begun = np.minimum(segments_begun(step, m_stages, episode_length), m_stages)
    return np.clip(begun - episode * m_stages / anneal_episodes, 0.0, 1.0)


def segments_begun(step: Any, m_stages: int, episode_length: int, smooth: bool = False) -> Any:
    """ε before annealing and clipping: from 1 at an episode's first step to m at step T - 1, and more after it."""
    if smooth:
        return 1 + step * (m_stages - 1) / max(episode_length - 1, 1)
    # In integers, so that a step on a segment's boundary falls in the right one.
    return step * m_stages // episode_length + 1


@dataclass(eq=False)
class MStage(Annealing, name="m_stage"):
    """Splits an episode into segments, and anneals their ε one after another. Growth starts a new anneal.

    ε stays between the agent's ``exploration_final_eps`` and ``exploration_initial_eps``.

    :param m_stages: The number of segments. 1 is ordinary annealed ε-greedy.
    :param episode_length: T. By default the env's time limit, or else the longest recent episode.
    :param anneal_episodes: H, counted over all envs. By default the anneal is measured in steps,
        and takes ``exploration_fraction`` of those that are left when it starts.
    :param smooth: Let ε rise with every step of an episode, instead of with every segment.
    """

    m_stages: int = 10
    episode_length: int | None = None
    anneal_episodes: int | None = None
    smooth: bool = False

    counters = (*Annealing.counters, "episodes", "recent_lengths")

    def __post_init__(self) -> None:
        optional = {"episode_length": self.episode_length, "anneal_episodes": self.anneal_episodes}
        check_counts(m_stages=self.m_stages, **{name: count for name, count in optional.items() if count is not None})
        self._begin_anneal()
        self.recent_lengths: list[int] = []

    def _begin_anneal(self) -> None:
        super()._begin_anneal()
        self.episodes = 0

    def start(self, setting: Setting, from_scratch: bool) -> None:
        super().start(setting, from_scratch)
        self._longest = max(self.recent_lengths, default=0)

    @property
    def progress(self) -> float:
        """h/H: how much of the anneal is over."""
        return self.episodes / self.anneal_episodes if self.anneal_episodes else super().progress

    def epsilon(self, situation: Situation) -> float | np.ndarray:
        steps = situation.episode_steps.tolist()
        length = self.episode_length or self.setting.time_limit or self._longest or max(steps) + 1
        if self.n_envs == 1:
            return self._epsilon_at(steps[0], length)
        return np.array([self._epsilon_at(step, length) for step in steps])

    def _epsilon_at(self, step: int, length: int) -> float:
        # Plain floats and comparisons, because the cost of calling NumPy, or even min(), shows beside a small network.
        m, highest, lowest = self.m_stages, self.setting.initial_epsilon, self.setting.final_epsilon
        epsilon = (segments_begun(step, m, length, self.smooth) if step < length else m) - self.progress * m
        return lowest if epsilon < lowest or highest < lowest else highest if epsilon > highest else epsilon

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        super().observe(situation, outcome)
        if True in outcome.dones.tolist():
            lengths = (situation.episode_steps[outcome.dones] + 1).tolist()
            self.episodes += len(lengths)
            self.recent_lengths = (self.recent_lengths + lengths)[-RECENT_EPISODES:]
            self._longest = max(self.recent_lengths)
