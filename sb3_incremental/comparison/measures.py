"""What the curves of several seeds say about growing and retraining."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sb3_incremental.comparison.actions import NewAction
from sb3_incremental.jobs import Job
from sb3_incremental.plotting.intervals import bootstrap

GROWN = "grown"
RETRAINED = "retrained"
#: The target lies this far along the way from the old policy's score to retraining's final one.
TARGET_SHARE = 0.8
#: A final score is the mean of the evaluations in this last share of a run.
FINAL_SHARE = 0.25
#: A fall below the old policy's score is put up with, if it is within this share of that way.
DIP_SHARE = 0.1

#: Takes indices of seeds along the last axis, and gives one number for each such set of seeds.
Measure = Callable[[np.ndarray], np.ndarray]


class Estimate(NamedTuple):
    """A value, and its 95% bootstrap interval over seeds. One seed has no interval."""

    value: float
    interval: tuple[float, float] | None


def estimate(measure: Callable[..., np.ndarray], *seed_counts: int) -> Estimate:
    """:param measure: Takes an array of indices for each of the ``seed_counts``, as a :data:`Measure` does."""
    seeds = [np.arange(count) for count in seed_counts]
    value = float(measure(*seeds))
    if min(seed_counts) < 2:
        return Estimate(value, None)
    low, high = bootstrap(seeds, lambda *drawn, axis: measure(*(indices.astype(int) for indices in drawn)))
    return Estimate(value, (float(low), float(high)))


def is_final(steps: np.ndarray) -> np.ndarray:
    """Which of a run's evaluations make up its final score."""
    return steps > (1 - FINAL_SHARE) * steps[-1]


def first_crossing(steps: np.ndarray, curves: np.ndarray, target: float) -> np.ndarray:
    """The step at which each curve, joined by straight lines, first reaches the target. Else the last step."""
    has_reached = curves >= target
    after = has_reached.argmax(axis=-1)
    before = np.maximum(after - 1, 0)
    high = np.take_along_axis(curves, after[..., None], -1)[..., 0]
    low = np.take_along_axis(curves, before[..., None], -1)[..., 0]
    share = np.divide(target - low, high - low, out=np.zeros(np.shape(low)), where=after > 0)
    crossing = steps[before] + share * (steps[after] - steps[before])
    return np.where(has_reached.any(axis=-1), crossing, steps[-1])


@dataclass(frozen=True)
class Method:
    """The runs of one way to get an agent, with a row for each seed and a column for each evaluation.

    :param seconds: The CPU time spent by then, evaluation left out.
    :param action_shares: For each seed and each component of the action, how often the final agent chose each value.
    """

    name: str
    steps: np.ndarray
    scores: np.ndarray
    seconds: np.ndarray
    action_shares: list[list[list[float]]]

    @classmethod
    def of(cls, runs: Sequence[Job]) -> Method:
        return cls(
            name=runs[0]["method"],
            steps=np.array(runs[0]["steps"]),
            scores=np.array([run["scores"] for run in runs], float),
            seconds=np.array([run["seconds"] for run in runs], float),
            action_shares=[run["action_shares"] for run in runs],
        )

    @property
    def final_scores(self) -> np.ndarray:
        return self.scores[:, is_final(self.steps)].mean(axis=1)

    def mean_curve(self, seeds: np.ndarray) -> np.ndarray:
        return self.scores[seeds].mean(axis=-2)


class Comparison:
    """The old policy, the grown agent, and one or more ways to retrain, of which the best counts.

    Measures are taken on the mean curve, since one seed's curve crosses the target early by the luck of an evaluation.

    :param runs: Each with its ``method`` and ``seed``. A seed that some method lacks is left out.
    """

    def __init__(self, runs: Sequence[Job]) -> None:
        by_method: dict[str, dict[int, Job]] = {}
        for run in runs:
            by_method.setdefault(run["method"], {})[run["seed"]] = run
        self.seeds = sorted(set.intersection(*map(set, by_method.values())))
        in_order = {name: [own[seed] for seed in self.seeds] for name, own in by_method.items()}
        grown_runs = in_order.pop(GROWN)
        self.grown = Method.of(grown_runs)
        self.retrainings = [Method.of(own) for own in in_order.values()]
        self._old_returns = np.array([run["old_returns"] for run in grown_runs], float)
        self.old_scores = self._old_returns.mean(axis=1)
        self.new_actions: list[NewAction] = grown_runs[0]["new_actions"]

    @property
    def methods(self) -> list[Method]:
        return [self.grown, *self.retrainings]

    @property
    def budget(self) -> int:
        return int(self.grown.steps[-1])

    @cached_property
    def highest_retraining(self) -> Method:
        return max(self.retrainings, key=lambda method: method.final_scores.mean())

    @cached_property
    def fastest_retraining(self) -> Method:
        return min(self.retrainings, key=lambda method: self.steps_to_target(method).value)

    @cached_property
    def gain(self) -> float:
        """How far retraining's final score lies above the old policy's."""
        return float(self.highest_retraining.final_scores.mean() - self.old_scores.mean())

    @property
    def is_there_already(self) -> bool:
        return self.gain <= 0

    @cached_property
    def target(self) -> float:
        """If the old policy is there already, it is retraining's final score."""
        share = 1 if self.is_there_already else TARGET_SHARE
        return float(self.old_scores.mean() + share * self.gain)

    @property
    def tolerated_dip(self) -> float:
        """A tenth of the gain, or if that is more, two standard errors of the old policy's mean score."""
        episode_variance = self._old_returns.var(axis=1).mean()
        noise = 2 * np.sqrt(episode_variance / self._old_returns.size)
        return float(max(DIP_SHARE * self.gain, noise))

    @property
    def has_dipped(self) -> bool:
        return self.worst_dip(self.grown).value > self.tolerated_dip

    def mean(self, values: np.ndarray) -> Estimate:
        """Of one value for each seed."""
        return self._estimate(lambda seeds: values[seeds].mean(axis=-1))

    def worst_dip(self, method: Method) -> Estimate:
        """How far the mean curve falls below the old policy's score."""

        def dip(seeds: np.ndarray) -> np.ndarray:
            lowest = method.mean_curve(seeds).min(axis=-1)
            return np.maximum(self.old_scores[seeds].mean(axis=-1) - lowest, 0)

        return self._estimate(dip)

    def steps_to_target(self, method: Method) -> Estimate:
        """It is the whole budget for a curve that never gets there."""
        return self._estimate(lambda seeds: self._crossing(method, seeds))

    def steps_of_each_seed(self, method: Method) -> np.ndarray:
        return first_crossing(method.steps, method.scores, self.target)

    def seconds_to_target(self, method: Method) -> float:
        return float(np.interp(self.steps_to_target(method).value, method.steps, method.seconds.mean(axis=0)))

    def share_of(self, method: Method, component: int, index: int) -> Estimate:
        """How often the final agents chose an action."""
        return self.mean(np.array([shares[component][index] for shares in method.action_shares]))

    def ratio(self) -> Estimate:
        """The grown agent's steps to the target, as a share of retraining's."""
        return self._estimate(self.ratio_on)

    def ratio_on(self, seeds: np.ndarray) -> np.ndarray:
        retrained = np.min([self._crossing(method, seeds) for method in self.retrainings], axis=0)
        # An agent that starts at the target counts one step, so that a ratio and its logarithm exist.
        return np.maximum(self._crossing(self.grown, seeds), 1) / np.maximum(retrained, 1)

    def _crossing(self, method: Method, seeds: np.ndarray) -> np.ndarray:
        return first_crossing(method.steps, method.mean_curve(seeds), self.target)

    def _estimate(self, measure: Measure) -> Estimate:
        return estimate(measure, len(self.seeds))


def geometric_mean_ratio(comparisons: Sequence[Comparison]) -> Estimate:
    """Over tasks, resampling the seeds within each."""

    def mean_ratio(*seeds: np.ndarray) -> np.ndarray:
        ratios = [comparison.ratio_on(own) for comparison, own in zip(comparisons, seeds, strict=True)]
        return np.exp(np.log(ratios).mean(axis=0))

    return estimate(mean_ratio, *(len(comparison.seeds) for comparison in comparisons))
