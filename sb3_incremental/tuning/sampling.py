"""How a study chooses its next trial, and when it gives one up."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from sb3_incremental.names import unknown

SAMPLERS = ("tpe", "random")
PRUNERS = ("median", "none")


class SeededByTrial(BaseSampler):
    """Gives each trial a sampler of its own, seeded by the study's seed and the trial's number.

    With one generator, workers that share a seed would draw the same trials, and so would a study that resumes.
    """

    def __init__(self, name: str, seed: int | None, n_startup_trials: int) -> None:
        if name not in SAMPLERS:
            raise unknown("sampler", name, SAMPLERS)
        if seed is not None and seed < 0:
            raise ValueError(f"The sampler's seed cannot be negative; got {seed}.")
        self._name = name
        self._entropy = np.random.SeedSequence(seed).entropy
        self._n_startup_trials = n_startup_trials
        self._samplers: dict[int, BaseSampler] = {}

    def _of(self, trial: FrozenTrial) -> BaseSampler:
        if trial.number not in self._samplers:
            self._samplers[trial.number] = self._new_sampler(trial.number)
        return self._samplers[trial.number]

    def _new_sampler(self, trial_number: int) -> BaseSampler:
        sequence = np.random.SeedSequence(self._entropy, spawn_key=[trial_number])
        seed = int(sequence.generate_state(1)[0])
        if self._name == "random":
            return RandomSampler(seed)
        return TPESampler(seed=seed, n_startup_trials=self._n_startup_trials)

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._of(trial).infer_relative_search_space(study, trial)

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return self._of(trial).sample_relative(study, trial, search_space)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._of(trial).sample_independent(study, trial, param_name, param_distribution)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        self._samplers.pop(trial.number, None)


class SameSeedsPruner(optuna.pruners.BasePruner):
    """Stops a trial whose mean over its first seeds is worse than the median of complete trials on those same seeds."""

    def __init__(self, n_startup_trials: int) -> None:
        self._n_startup_trials = max(n_startup_trials, 1)

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        n_seeds = max(trial.intermediate_values)
        complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        others = [other.intermediate_values[n_seeds] for other in complete if n_seeds in other.intermediate_values]
        if len(others) < self._n_startup_trials:
            return False
        mean = trial.intermediate_values[n_seeds]
        median = float(np.median(others))
        return mean < median if study.direction == StudyDirection.MAXIMIZE else mean > median


def make_pruner(name: str, n_startup_trials: int) -> optuna.pruners.BasePruner:
    if name not in PRUNERS:
        raise unknown("pruner", name, PRUNERS)
    if name == "none":
        return optuna.pruners.NopPruner()
    return SameSeedsPruner(n_startup_trials)
