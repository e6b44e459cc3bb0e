"""Telling a study's other workers that this one's trials are alive, and retrying those that are not."""

import time
import warnings
from collections.abc import Iterable

import optuna
from optuna.trial import TrialState


class Heartbeat:
    """Beats from the search's own loop. Optuna's thread for this would end for good at the first lost connection."""

    def __init__(self, study: optuna.Study, storage: optuna.storages.RDBStorage) -> None:
        self._study = study
        self._storage = storage
        self._study_id = storage.get_study_id_from_name(study.study_name)
        self._last_beat = 0.0
        self._seen: set[int] = set()
        #: A trial counts as dead after twice the storage's interval, so this leaves room for three missed beats.
        self.seconds = (storage.get_heartbeat_interval() or 0) / 2

    def beat(self, trial_number: int) -> None:
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(self._study_id, trial_number)
        self._storage.record_heartbeat(trial_id)
        self._seen.add(trial_number)

    def keep_up(self, own_trials: Iterable[int]) -> None:
        """If it is time, beat for these trials, and queue again those of workers that have fallen silent."""
        # The wall clock, because the monotonic one stands still while a machine sleeps.
        if abs(time.time() - self._last_beat) < self.seconds:
            return
        for number in own_trials:
            self.beat(number)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            optuna.storages.fail_stale_trials(self._study)
        # A trial whose worker died before its first beat would never count as dead, so each gets one from here.
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if trial.number not in self._seen:
                self.beat(trial.number)
        self._last_beat = time.time()
