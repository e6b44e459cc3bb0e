"""Opening Optuna's database, and keeping its password out of everything that is printed or saved."""

import os
import random
import re
import time
import warnings
from pathlib import Path
from typing import Any

import optuna
import yaml

HEARTBEAT_SECONDS = 30
#: How often a trial whose worker fell silent is queued again.
MAX_RETRIES = 3
OPENING_ATTEMPTS = 8


def hide_passwords(text: str) -> str:
    """Blank the password of any database URL in ``text``, whether it stands before the host or in the query."""
    text = re.sub(r"(://[^\s:/@]*:)\S*@", r"\1***@", text)
    return re.sub(r"(?i)((?:password|pwd)=)[^&\s]+", r"\1***", text)


def open_storage(url: str | Path, heartbeat_seconds: int = HEARTBEAT_SECONDS) -> optuna.storages.RDBStorage:
    """A trial whose worker misses two heartbeats is queued again, with the same parameters.

    :param url: An SQLAlchemy URL, or the path of an SQLite file.
    """
    import sqlalchemy  # Slow to import, and plain training needs none of it.

    url = os.fspath(url)
    try:
        return _open_among_others(_as_url(url), heartbeat_seconds)
    except ImportError:
        cause = 'its driver is missing. For PostgreSQL: pip install "sb3_incremental[postgres]"'
    except sqlalchemy.exc.DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
    except sqlalchemy.exc.ArgumentError, ValueError:
        cause = "this is no database URL. Percent-encode any special character in the password."
    # With a raw @ in the password, part of it is taken for the host and would be in the cause.
    if "://" in url and url.count("@") > 1:
        cause = "write an @ in the password as %40."
    raise ValueError(f"Cannot open {hide_passwords(url)}: {hide_passwords(cause)}")


def trial_config(url: str, study_name: str, number: int) -> dict[str, Any]:
    """The whole config of one of a study's trials."""
    if "://" not in url and not Path(url).is_file():
        raise ValueError(f"{url} is no file. Give a study's study.db, or the URL of its database.")
    try:
        study = optuna.load_study(study_name=study_name, storage=open_storage(url))
        trials = {trial.number: trial for trial in study.trials}
        return config_of(trials[number])
    except KeyError:
        raise ValueError(f"The storage has no trial {number} in a study named {study_name!r}.") from None


def config_of(trial: optuna.trial.FrozenTrial) -> dict[str, Any]:
    """Optuna keeps attributes as JSON, which turns the keys of a map of actions into text, so YAML is kept too."""
    if "config" in trial.user_attrs:
        return yaml.safe_load(trial.user_attrs["config"])
    return trial.user_attrs["hyperparams"]


def _as_url(url: str) -> str:
    if "://" in url:
        return re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url)
    import sqlalchemy

    path = Path(url).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    return sqlalchemy.URL.create("sqlite", database=str(path)).render_as_string()


def _open_among_others(url: str, heartbeat_seconds: int) -> optuna.storages.RDBStorage:
    """Workers that start together on an empty database all create its tables, and those that lose try again."""
    import sqlalchemy

    for _ in range(OPENING_ATTEMPTS - 1):
        try:
            return _open(url, heartbeat_seconds)
        except sqlalchemy.exc.DBAPIError as error:
            could_not_connect = error.statement is None
            if could_not_connect:
                raise
            time.sleep(random.SystemRandom().uniform(0.05, 0.3))
    return _open(url, heartbeat_seconds)


def _open(url: str, heartbeat_seconds: int) -> optuna.storages.RDBStorage:
    # Optuna takes the URL for a format string.
    template = url.replace("{", "{{").replace("}", "}}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        return optuna.storages.RDBStorage(
            template,
            # A connection lies idle while a run trains, and servers and firewalls close such ones.
            engine_kwargs={"pool_pre_ping": True},
            heartbeat_interval=heartbeat_seconds,
            heartbeat_stale_trial_callback=optuna.storages.RetryHeartbeatStaleTrialCallback(MAX_RETRIES),
        )
