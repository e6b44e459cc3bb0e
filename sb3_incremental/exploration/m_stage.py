"""m-stage ε-greedy (Rao and Narasimhan): anneal the early steps of an episode before the late ones."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from sb3_incremental.bounds import check_counts
from sb3_incremental.exploration.annealing import Annealing
from sb3_incremental.exploration.base import Outcome, Setting, Situation

# With no time limit, T is the length of the longest of this many recent episodes.
RECENT_EPISODES = 100


def annealed_epsilon(step: int, progress: float, m_stages: int, episode_length: int, smooth: bool = False) -> float:
    """The rule of :func:`m_stage_epsilon` for one step, where ``progress`` is h/H.

    It takes plain numbers, because the cost of calling NumPy, or even min(), shows beside a small network.
    """
    segments_begun: float
    if step >= episode_length:
        segments_begun = m_stages
    elif smooth:
        segments_begun = 1 + step * (m_stages - 1) / max(episode_length - 1, 1)
    else:
        # In integers, so that a step on a segment's boundary falls in the right one.
        segments_begun = step * m_stages // episode_length + 1
    epsilon = segments_begun - progress * m_stages
    if epsilon < 0:
        return 0.0
    return epsilon if epsilon < 1 else 1.0


def m_stage_epsilon(
    episode: ArrayLike, step: ArrayLike, *, m_stages: int, anneal_episodes: int, episode_length: int
) -> np.ndarray:
    """ε(h, t) = clip(#{j < m : t ≥ jT/m} - h·m/H, 0, 1), the paper's Definition 2.

    Both indices start at 0, and either may be an array.
    """
    check_counts(m_stages=m_stages, anneal_episodes=anneal_episodes, episode_length=episode_length)
    if np.any(np.minimum(episode, step) < 0):
        raise ValueError(f"episode and step count from 0; got {episode!r} and {step!r}.")
    progress = np.divide(episode, anneal_episodes)
    epsilons = np.vectorize(annealed_epsilon, otypes=[float])(step, progress, m_stages, episode_length)
    # Indexing turns an array without dimensions into a number.
    return epsilons[()]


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
        check_counts(m_stages=self.m_stages)
        if self.episode_length is not None:
            check_counts(episode_length=self.episode_length)
        if self.anneal_episodes is not None:
            check_counts(anneal_episodes=self.anneal_episodes)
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
        epsilon = annealed_epsilon(step, self.progress, self.m_stages, length, self.smooth)
        if epsilon > self.setting.initial_epsilon:
            epsilon = self.setting.initial_epsilon
        if epsilon < self.setting.final_epsilon:
            epsilon = self.setting.final_epsilon
        return epsilon

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        super().observe(situation, outcome)
        if True in outcome.dones.tolist():
            lengths = (situation.episode_steps[outcome.dones] + 1).tolist()
            self.episodes += len(lengths)
            self.recent_lengths = (self.recent_lengths + lengths)[-RECENT_EPISODES:]
            self._longest = max(self.recent_lengths)
