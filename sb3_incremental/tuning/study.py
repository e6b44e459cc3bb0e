"""Tuning with Optuna, where a trial is the mean of several seeds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import optuna

from sb3_incremental.bounds import check_counts
from sb3_incremental.jobs import Runner
from sb3_incremental.tuning.heartbeat import Heartbeat
from sb3_incremental.tuning.identity import Place, named_study, own_study
from sb3_incremental.tuning.question import FINISHED, Question, passes_stages, plain_data
from sb3_incremental.tuning.report import write_report
from sb3_incremental.tuning.sampling import SeededByTrial, make_pruner
from sb3_incremental.tuning.search import Search
from sb3_incremental.tuning.start import find_start, untrained_run
from sb3_incremental.tuning.trial_run import train_once
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.parcels import AgentParcel, EnvParcel
from sb3_incremental.zoo.search_spaces import Space, find_space
from sb3_incremental.zoo.storage import HEARTBEAT_SECONDS
from sb3_incremental.zoo.trained import SavedAgent


def tune(
    algo: str | None,
    env: str,
    *,
    trained_agent: str | Path | SavedAgent | None = None,
    n_trials: int = 30,
    seeds: Sequence[int] = (0, 1, 2),
    space: str | Path | Space | None = None,
    objective: str | None = None,
    conf_file: str | Path | None = None,
    hyperparams: Config | None = None,
    env_kwargs: dict[str, Any] | None = None,
    eval_episodes: int = 10,
    sampler: str = "tpe",
    sampler_seed: int | None = None,
    pruner: str = "median",
    n_startup_trials: int = 8,
    storage: str | Path | None = None,
    study_name: str | None = None,
    log_folder: str | Path = "logs",
    n_jobs: int | None = None,
    ray_address: str | None = None,
    device: str = "cpu",
    gym_packages: Sequence[str] = (),
    heartbeat_seconds: int = HEARTBEAT_SECONDS,
) -> optuna.Study:
    """Search until the study has ``n_trials`` finished trials, and write its plots and ``best.yml``.

    Calling again with the same question goes on with the same study.

    :param algo: A name that ``--algo`` takes. With a ``trained_agent``, None stands for that agent's own.
    :param trained_agent: A saved model, which each run grows to ``env``. Without a ``conf_file``, it keeps its own
        settings. Arguments of ``expand``, such as ``renamed`` and ``retired``, go in ``hyperparams``.
    :param seeds: Every trial trains once with each.
    :param space: ``"exploration"``, ``"growth"``, ``"full"``, a YAML file of ranges, or a function
        ``(trial, config) -> changes``. By default growth if there is a trained agent, and otherwise exploration.
    :param objective: The final ``"return"``, or the ``"steps"`` to pass all stages. By default steps
        if the config has ``expand_on_success``.
    :param hyperparams: Changes to the config that hold for all trials.
    :param storage: A database URL. By default an SQLite file in the study's folder.
    :param study_name: By default made from the question, so that another question gets another study.
    :param n_jobs: Trials at a time. By default as many as this machine or the Ray cluster holds.
    """
    check_counts(n_trials=n_trials, eval_episodes=eval_episodes, heartbeat_seconds=heartbeat_seconds)
    if n_jobs is not None:
        check_counts(n_jobs=n_jobs)
    study_sampler = SeededByTrial(sampler, sampler_seed, n_startup_trials)
    study_pruner = make_pruner(pruner, n_startup_trials)
    is_remote = ray_address is not None
    env_parcel = EnvParcel(env, gym_packages)
    start = find_start(algo, env, trained_agent, conf_file, hyperparams or {}, env_kwargs or {}, device, is_remote)
    agent_parcel = None if start.trained is None else AgentParcel(start.trained, is_remote)
    if space is None:
        space = "exploration" if start.trained is None else "growth"
    if space == "growth" and start.trained is None:
        raise ValueError("The growth space is for a trained agent. Name one with --trained-agent.")
    question = Question(
        algo=start.algo,
        env=env,
        config=start.config,
        space=find_space(space, start.algo, env, start.fixed | start.settled),
        fixed=start.fixed,
        seeds=plain_data(seeds),
        objective=objective or ("steps" if passes_stages(start.config) else "return"),
        eval_episodes=eval_episodes,
        gym_packages=list(gym_packages),
        device=device,
        env_spaces=start.env_spaces,
        env_digest=env_parcel.digest,
        agent_digest=None if agent_parcel is None else agent_parcel.digest,
    )

    with _quiet_optuna():
        question.check_space(partial(untrained_run, start.algo, env, start.trained, is_remote))
        place = Place(Path(log_folder) / "tune" / question.algo, storage, heartbeat_seconds)
        if study_name:
            study, database, folder = named_study(study_name, question, place)
        else:
            study, database, folder = own_study(question, place)
        study.sampler = study_sampler
        study.pruner = study_pruner
        n_finished = len(study.get_trials(deepcopy=False, states=FINISHED))
        if start.growth is not None:
            print(start.growth)
        print(f"The study {study.study_name} has {n_finished} finished trials of {n_trials}.")

        run = partial(train_once, env_parcel=env_parcel, agent_parcel=agent_parcel)
        with Runner(run, folder / "runs.jsonl", n_jobs, ray_address, device) as runner:
            Search(question, study, Heartbeat(study, database), runner).run(n_trials)
        write_report(study, question, start.trained, folder)
    return study


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    """The search prints its own lines, and Optuna has no other switch for its log."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
