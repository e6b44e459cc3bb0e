"""Finding the study whose trials answer a question, and never one that answers another."""

import itertools
import json
import re
from pathlib import Path
from typing import NamedTuple

import optuna
from optuna.trial import TrialState

from sb3_incremental.jobs.results import job_key
from sb3_incremental.tuning.question import DIRECTIONS, Question
from sb3_incremental.zoo.folders import file_name
from sb3_incremental.zoo.parcels import digest_of
from sb3_incremental.zoo.storage import open_storage

DIGEST_LENGTH = 6


class Place(NamedTuple):
    """Where studies are kept: their folders in ``parent``, and their trials there too unless there is a ``storage``."""

    parent: Path
    storage: str | Path | None
    heartbeat_seconds: int


class OpenStudy(NamedTuple):
    study: optuna.Study
    storage: optuna.storages.RDBStorage
    folder: Path


def named_study(name: str, question: Question, place: Place) -> OpenStudy:
    """The study of that name, which is refused if its trials cannot be compared with the question's."""
    opened = _open(name, question, place)
    if difference := _difference(opened.study, question):
        raise ValueError(
            f"The study {name!r} has other settings ({difference}), so its trials cannot be compared. Use another name."
        )
    return opened


def own_study(question: Question, place: Place) -> OpenStudy:
    """The study that is named after the question. The name gets a number if another space or env has taken it.

    An edit of the env's code starts a new study here. A user who knows it to be harmless can name the old one.
    """
    identity = json.loads(json.dumps(question.settings | {"space": question.space_label}))
    digest = digest_of(json.loads(json.dumps(identity, sort_keys=True)))
    stem = f"{file_name(question.env)}_{digest[:DIGEST_LENGTH]}"
    for number in itertools.count(1):
        opened = _open(stem if number == 1 else f"{stem}_{number}", question, place)
        has_same_env = opened.study.user_attrs.get("env_digest", question.env_digest) == question.env_digest
        if has_same_env and not _difference(opened.study, question):
            break
    return opened


def folder_name(study_name: str) -> str:
    """The name itself, unless it would lead out of its folder or into another."""
    harmless = re.sub(r"[/\\]", "_", study_name)
    if harmless == study_name and study_name not in (".", ".."):
        return study_name
    return f"{harmless}_{digest_of(study_name)[:DIGEST_LENGTH]}"


def _open(name: str, question: Question, place: Place) -> OpenStudy:
    folder = place.parent / folder_name(name)
    storage = open_storage(place.storage or folder / "study.db", place.heartbeat_seconds)
    direction = DIRECTIONS[question.objective]
    study = optuna.create_study(storage=storage, study_name=name, direction=direction, load_if_exists=True)
    # The trials come first, because a worker that starts at the same moment writes the settings before any trial.
    is_new = not study.get_trials(deepcopy=False) and "settings" not in study.user_attrs
    if is_new and study.direction == direction:
        study.set_user_attr("env_spaces", question.env_spaces)
        study.set_user_attr("env_digest", question.env_digest)
        study.set_user_attr("settings", question.settings)
    return OpenStudy(study, storage, folder)


def _difference(study: optuna.Study, question: Question) -> str | None:
    """What keeps the study's trials from being answers to the question, if anything."""
    attributes = study.user_attrs
    if "settings" not in attributes:
        return "it was not made by tune"
    saved = attributes["settings"]
    # The space is judged by the trials that it gives, and not by its name.
    names = (saved.keys() | question.settings.keys()) - {"space"}
    for name in sorted(names):
        if job_key({name: saved.get(name)}) != job_key({name: question.settings.get(name)}):
            return f"it differs in its {name}"
    if attributes.get("env_spaces", question.env_spaces) != question.env_spaces:
        return "its env had other observations or actions"
    for trial in study.get_trials(deepcopy=False):
        if trial.state != TrialState.FAIL and not question.gives(trial, study):
            return "it has another search space"
    return None
