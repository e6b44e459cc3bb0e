"""Running a study's trials, together with any other machines that share its storage."""

import math
import time
import warnings
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import optuna
import yaml
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.trial import TrialState
from tqdm import tqdm

from sb3_incremental.jobs import Job, Runner
from sb3_incremental.tuning.heartbeat import Heartbeat
from sb3_incremental.tuning.question import FINISHED, Question
from sb3_incremental.zoo.storage import hide_passwords

MAX_DIVERGENCES = 10
#: How long the storage may be out of reach, in seconds. Runs go on meanwhile, and their results are kept.
MAX_OUTAGE = 600
POLL_SECONDS = 1.0


@dataclass(eq=False)
class _OwnTrial:
    """A trial that runs here, one seed after another."""

    trial: optuna.Trial
    config: dict[str, Any] = field(default_factory=dict)
    summaries: list[Job] = field(default_factory=list)
    run: Future[Job] | None = None


class Search:
    """One loop does all the talking to the storage, and threads only wait for runs.

    Each step of the loop can be repeated, so a lost connection costs nothing but time.
    """

    def __init__(self, question: Question, study: optuna.Study, heartbeat: Heartbeat, runner: Runner) -> None:
        self._question = question
        self._study = study
        self._heartbeat = heartbeat
        self._runner = runner
        self._threads = ThreadPoolExecutor(runner.workers)
        self._own: list[_OwnTrial] = []
        self._divergences = 0

    def run(self, n_trials: int) -> None:
        """Go on until enough trials have finished, here or elsewhere. Waiting lets a dead worker's be retried."""
        try:
            with tqdm(total=n_trials, initial=self._count(*FINISHED), unit="trial", smoothing=0) as bar:
                while True:
                    n_finished = self._step_despite_outages(n_trials)
                    if n_finished > bar.n:
                        bar.update(n_finished - bar.n)
                    if n_finished >= n_trials and not self._own:
                        return
                    self._wait_for_a_run()
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)
            self._hand_back()

    def _step_despite_outages(self, n_trials: int) -> int:
        deadline = time.monotonic() + MAX_OUTAGE
        while True:
            try:
                return self._step(n_trials)
            except StorageInternalError as error:
                if time.monotonic() > deadline:
                    cause = hide_passwords(str(error.__cause__).partition("\n")[0])
                    raise OSError(f"The study's storage keeps failing: {cause}. Run again to go on.") from None
                time.sleep(POLL_SECONDS)

    def _step(self, n_trials: int) -> int:
        """Record what has ended and start what is due. Returns the number of finished trials."""
        self._heartbeat.keep_up(own.trial.number for own in self._own)
        for own in list(self._own):
            if own.run is None or own.run.done():
                self._advance(own)
        while len(self._own) < self._runner.workers and self._count(*FINISHED, TrialState.RUNNING) < n_trials:
            self._own.append(_OwnTrial(self._ask()))
            self._advance(self._own[-1])
        return self._count(*FINISHED)

    def _count(self, *states: TrialState) -> int:
        return len(self._study.get_trials(deepcopy=False, states=states))

    def _ask(self) -> optuna.Trial:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Heartbeat of storage")
            return self._study.ask()

    def _wait_for_a_run(self) -> None:
        seconds = min(POLL_SECONDS, self._heartbeat.seconds)
        if runs := [own.run for own in self._own if own.run is not None]:
            wait(runs, seconds, FIRST_COMPLETED)
        else:
            time.sleep(seconds)

    def _advance(self, own: _OwnTrial) -> None:
        """Start the trial's next run, or end the trial."""
        try:
            if own.run is None:
                self._configure(own)
            else:
                self._record(own, own.run.result())
        except StorageInternalError:
            raise
        except UpdateFinishedTrialError:
            # This worker was paused for so long that another gave the trial up, and queued it again.
            self._own.remove(own)
        except optuna.TrialPruned:
            self._end(own, TrialState.PRUNED, "was pruned")
        except FloatingPointError as error:
            self._end(own, TrialState.FAIL, "diverged")
            self._divergences += 1
            if self._divergences >= MAX_DIVERGENCES:
                raise ValueError(f"Training diverged in {MAX_DIVERGENCES} trials. Narrow the search space.") from error
        except Exception:
            self._end(own, TrialState.FAIL, "failed")
            raise

    def _configure(self, own: _OwnTrial) -> None:
        self._heartbeat.beat(own.trial.number)
        own.config = self._question.config_for(own.trial)
        own.trial.set_user_attr("hyperparams", own.config)
        own.trial.set_user_attr("config", yaml.safe_dump(own.config))
        own.trial.set_user_attr("device", self._question.device)
        self._start_run(own)

    def _start_run(self, own: _OwnTrial) -> None:
        seed = self._question.seeds[len(own.summaries)]
        own.run = self._threads.submit(self._runner.run, self._question.job(own.config, seed))

    def _record(self, own: _OwnTrial, summary: Job) -> None:
        summaries = [*own.summaries, summary]
        mean = float(np.mean([self._question.score(one) for one in summaries]))
        if not math.isfinite(mean):
            raise FloatingPointError(f"A run scored {mean}.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The reported value is ignored")
            own.trial.report(mean, len(summaries))
        if len(summaries) == len(self._question.seeds):
            own.trial.set_user_attr("runs", summaries)
            self._end(own, TrialState.COMPLETE, f"has a mean {self._question.objective} of {mean:g}", mean)
        elif own.trial.should_prune():
            raise optuna.TrialPruned
        else:
            own.summaries = summaries
            self._start_run(own)

    def _end(self, own: _OwnTrial, state: TrialState, outcome: str, value: float | None = None) -> None:
        with suppress(UpdateFinishedTrialError):
            self._study.tell(own.trial, value, state, skip_if_finished=True)
        self._own.remove(own)
        tqdm.write(f"Trial {own.trial.number} {outcome} with {own.trial.params}")

    def _hand_back(self) -> None:
        """Queue the trials that are cut short, so that the next worker need not wait until they count as dead."""
        for own in self._own:
            with suppress(StorageInternalError, UpdateFinishedTrialError, ValueError):
                cut_short = self._study.tell(own.trial, state=TrialState.FAIL)
                again = optuna.create_trial(
                    state=TrialState.WAITING,
                    params=cut_short.params,
                    distributions=cut_short.distributions,
                    user_attrs=cut_short.user_attrs,
                )
                self._study.add_trial(again)
