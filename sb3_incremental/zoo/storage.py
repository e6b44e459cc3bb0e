"""Opening Optuna's database, and keeping its password out of everything that is printed or saved."""

import re
import warnings
from pathlib import Path

import optuna

HEARTBEAT_SECONDS = 30
MAX_RETRIES = 3


def hide_passwords(text: str) -> str:
    """Blank the password of any database URL in ``text``, whether it stands before the host or in the query."""
    text = re.sub(r"(://[^\s:/@]*:)\S*@", r"\1***@", text)
    return re.sub(r"(?i)((?:password|pwd)=)[^&\s]+", r"\1***", text)


def open_storage(url: str, heartbeat_seconds: int = HEARTBEAT_SECONDS) -> "optuna.storages.RDBStorage":
    """A trial whose worker misses two heartbeats is queued again, with the same parameters.

    :param url: An SQLAlchemy URL, or the path of an SQLite file.
    """
    import sqlalchemy  # Slow to import, and plain training needs none of it.

    if "://" not in url:
        Path(url).parent.mkdir(parents=True, exist_ok=True)
        url = sqlalchemy.URL.create("sqlite", database=url).render_as_string()
    warnings.filterwarnings("ignore", ".*heartbeat", optuna.exceptions.ExperimentalWarning)
    try:
        return optuna.storages.RDBStorage(
            re.sub(r"^postgres(ql)?://", "postgresql+psycopg://", url),
            heartbeat_interval=heartbeat_seconds,
            heartbeat_stale_trial_callback=optuna.storages.RetryHeartbeatStaleTrialCallback(MAX_RETRIES),
        )
    except ImportError:
        cause = "its driver is missing. For PostgreSQL: pip install '.[postgres]'"
    except sqlalchemy.exc.DBAPIError as error:
        cause = str(error.orig).splitlines()[0]
    except (sqlalchemy.exc.ArgumentError, ValueError):
        cause = "this is no database URL. Percent-encode any special character in the password."
    # With a raw @ in the password, part of it is taken for the host and would be in the cause.
    if url.count("@") > 1:
        cause = "write an @ in the password as %40."
    raise ValueError(f"Cannot open {hide_passwords(url)}: {hide_passwords(cause)}")
