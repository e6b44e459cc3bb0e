"""Tuning with Optuna, where a trial is the mean of several seeds."""

import contextlib
import hashlib
import io
import json
import tempfile
import threading
import warnings
from argparse import Namespace
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import yaml
from optuna.trial import TrialState

from sb3_incremental.jobs import Runner
from sb3_incremental.names import unknown
from sb3_incremental.tuning.report import write_report
from sb3_incremental.zoo import train
from sb3_incremental.zoo.checks import checked
from sb3_incremental.zoo.config import load_hyperparameters
from sb3_incremental.zoo.flags import check_task
from sb3_incremental.zoo.search_spaces import Hyperparams, Space, find_space, with_changes
from sb3_incremental.zoo.storage import HEARTBEAT_SECONDS, open_storage
from sb3_incremental.zoo.summary import SUMMARY_FILE, steps_to_pass

DIRECTIONS: dict[str, Any] = {"return": "maximize", "steps": "minimize"}
SAMPLERS = {"tpe": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}
FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
MAX_DIVERGENCES = 10


def train_once(
    algo: str, env: str, hyperparams: Hyperparams, seed: int, eval_episodes: int, gym_packages: list[str], device: str
) -> dict[str, Any]:
    """The summary of one run of the ``train`` command, so that its config reproduces a trial exactly."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        config = Path(folder) / "config.yml"
        config.write_text(yaml.safe_dump({env: hyperparams}))
        flags = dict(
            algo=algo,
            env=env,
            seed=seed,
            device=device,
            verbose=0,
            conf_file=config,
            log_folder=folder,
            checkpoint_freq=0,
        )
        flags.update(eval_episodes=eval_episodes, eval_freq=0)
        train.main(
            [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            + ["--gym-packages", *gym_packages] * bool(gym_packages)
        )
        return json.loads(next(Path(folder).rglob(SUMMARY_FILE)).read_text())


class SameSeedsPruner(optuna.pruners.BasePruner):
    """Stops a trial whose mean over its first seeds is worse than the median of complete trials on those same seeds."""

    def __init__(self, n_startup_trials: int) -> None:
        self._n_startup_trials = max(n_startup_trials, 1)

    def prune(self, study: optuna.Study, trial: optuna.trial.FrozenTrial) -> bool:
        n_seeds = max(trial.intermediate_values)
        others = [other.intermediate_values[n_seeds] for other in study.get_trials(False, [TrialState.COMPLETE])]
        sign = 1 if study.direction == optuna.study.StudyDirection.MAXIMIZE else -1
        return len(others) >= self._n_startup_trials and bool(
            sign * (trial.intermediate_values[n_seeds] - np.median(others)) < 0
        )


def tune(
    algo: str,
    env: str,
    *,
    n_trials: int = 30,
    seeds: Sequence[int] = (0, 1, 2),
    space: str | Path | Space = "exploration",
    objective: str | None = None,
    conf_file: str | None = None,
    hyperparams: Hyperparams | None = None,
    env_kwargs: dict[str, Any] | None = None,
    eval_episodes: int = 10,
    sampler: str = "tpe",
    sampler_seed: int | None = None,
    pruner: str = "median",
    n_startup_trials: int = 8,
    storage: str | None = None,
    study_name: str | None = None,
    log_folder: str | Path = "logs",
    n_jobs: int | None = None,
    ray_address: str | None = None,
    device: str = "cpu",
    gym_packages: Sequence[str] = (),
    heartbeat_seconds: int = HEARTBEAT_SECONDS,
) -> optuna.Study:
    """Search until the study has ``n_trials`` finished trials, and write its plots and ``best.yml``.

    Calling again goes on with the same study.

    :param seeds: Every trial trains once with each.
    :param space: ``"exploration"``, ``"full"``, a YAML file of ranges, or a function ``(trial, config) -> changes``.
    :param objective: The final ``"return"``, or the ``"steps"`` to pass all stages. By default steps
        if the config has ``expand_on_success``.
    :param hyperparams: Changes to the config that hold for all trials.
    :param storage: A database URL. By default an SQLite file in the study's folder.
    :param study_name: By default made from the settings, so that other settings get another study.
    :param n_jobs: Trials at a time. By default one for each core, here or in the Ray cluster.
    """
    algo = check_task(Namespace(algo=algo, env=env, gym_packages=gym_packages)).algo
    config = load_hyperparameters(algo, env, conf_file, hyperparams or {}, env_kwargs or {})
    objective = objective or ("steps" if config.get("expand_on_success") else "return")
    for kind, name, known in (
        ("objective", objective, DIRECTIONS),
        ("sampler", sampler, SAMPLERS),
        ("pruner", pruner, ("median", "none")),
    ):
        if name not in known:
            raise unknown(kind, name, known)
    if objective == "steps" and not config.get("expand_on_success"):
        raise ValueError("The steps objective needs expand_on_success in the config. Add it, or tune the return.")
    if not seeds:
        raise ValueError("A trial needs at least one seed.")
    sample = find_space(space, algo)
    settings = dict(
        algo=algo, env=env, config=config, seeds=list(seeds), objective=objective, eval_episodes=eval_episodes
    )
    try:
        settings = json.loads(json.dumps(settings | {"space": getattr(space, "__name__", str(space))}, sort_keys=True))
    except TypeError as error:
        raise ValueError(
            f"A tuned config must be plain YAML, with any class named in a string as in the zoo: {error}."
        ) from error
    study_name = (
        study_name or f"{env.replace('/', '-')}_{hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:6]}"
    )
    folder = Path(log_folder) / "tune" / algo / study_name
    study = optuna.create_study(
        storage=open_storage(storage or str(folder / "study.db"), heartbeat_seconds),
        study_name=study_name,
        direction=DIRECTIONS[objective],
        pruner=SameSeedsPruner(n_startup_trials) if pruner == "median" else optuna.pruners.NopPruner(),
        load_if_exists=True,
    )
    if study.user_attrs.get("settings", settings) != settings:
        raise ValueError(
            f"The study {study_name!r} has other settings, so its trials cannot be compared. Use another name."
        )
    study.set_user_attr("settings", settings)
    # Shifted, so that a resumed study does not draw its first parameters again.
    seed = None if sampler_seed is None else sampler_seed + len(study.trials)
    study.sampler = SAMPLERS[sampler](seed=seed, **{"n_startup_trials": n_startup_trials} if sampler == "tpe" else {})
    with Runner(train_once, folder / "runs.jsonl", n_jobs, ray_address, device) as runner:

        def score(trial: optuna.Trial) -> float:
            changed = checked(algo, with_changes(config, sample(trial, config)))
            trial.set_user_attr("hyperparams", changed)
            job = dict(
                algo=algo,
                env=env,
                hyperparams=changed,
                eval_episodes=eval_episodes,
                gym_packages=list(gym_packages),
                device=device,
            )
            summaries, scores = [], []
            for run_seed in seeds:
                summaries.append(runner.run(job | {"seed": run_seed}))
                scores.append(steps_to_pass(summaries[-1]) if objective == "steps" else summaries[-1]["score"])
                trial.report(float(np.mean(scores)), len(scores))
                if len(scores) < len(seeds) and trial.should_prune():
                    raise optuna.TrialPruned
            trial.set_user_attr("runs", summaries)
            return float(np.mean(scores))

        _search(study, score, n_trials, runner.workers)
    write_report(study, folder)
    return study


def _search(study: optuna.Study, score: Any, n_trials: int, workers: int) -> None:
    """Run trials until enough have finished, here or elsewhere.

    Waiting for the others lets a dead worker's be retried.
    """
    deciding, stop, divergences = threading.Lock(), threading.Event(), []

    def claimed(trial: optuna.Trial) -> float:
        # The trial now counts as running, so the next thread may decide.
        deciding.release()
        try:
            return score(trial)
        except FloatingPointError as error:
            divergences.append(error)
            if len(divergences) >= MAX_DIVERGENCES:
                raise ValueError(f"Training diverged in {MAX_DIVERGENCES} trials. Narrow the search space.") from error
            raise
        except KeyboardInterrupt:
            study.enqueue_trial(trial.params)
            raise

    def work() -> None:
        while not stop.is_set():
            if not deciding.acquire(timeout=0.2):
                continue
            optuna.storages.fail_stale_trials(study)
            states = [trial.state for trial in study.get_trials(deepcopy=False)]
            finished = sum(state in FINISHED for state in states)
            if finished + states.count(TrialState.RUNNING) < n_trials:
                study.optimize(claimed, n_trials=1, catch=FloatingPointError)
                continue
            deciding.release()
            if finished >= n_trials:
                return
            stop.wait(0.5)

    threads = ThreadPoolExecutor(workers)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        try:
            for future in wait([threads.submit(work) for _ in range(workers)], return_when=FIRST_EXCEPTION).done:
                future.result()
        finally:
            stop.set()
            threads.shutdown(wait=False)
