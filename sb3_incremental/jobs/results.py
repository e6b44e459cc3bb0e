"""The results file, which has one ``{"job": ..., "result": ...}`` line for each finished job."""

import json
import os
import threading
from pathlib import Path
from typing import Any, TypedDict

from filelock import FileLock

#: A job's arguments or its result, as JSON values.
Job = dict[str, Any]


class Record(TypedDict):
    job: Job
    result: Job


def job_key(job: Job) -> str:
    """The same text for equal jobs, whatever the order of their keys, and whether a number is written 1 or 1.0."""
    plain = json.loads(json.dumps(job), parse_float=_whole_if_possible)
    return json.dumps(plain, sort_keys=True)


def _whole_if_possible(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def read_records(path: Path) -> list[Record]:
    """The finished jobs in a results file, which need not exist."""
    return ResultsFile(path).records()


class ResultsFile:
    """Lines are only ever added, and each is read once. Several threads and processes may share the file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._records: dict[str, Record] = {}
        self._bytes_read = 0
        self._reading = threading.RLock()

    def records(self) -> list[Record]:
        with self._reading:
            self._read_new_lines()
            return list(self._records.values())

    def find(self, job: Job) -> Job | None:
        """The job's result, if it has finished."""
        with self._reading:
            self._read_new_lines()
            record = self._records.get(job_key(job))
        return None if record is None else record["result"]

    def add(self, job: Job, result: Job) -> None:
        line = json.dumps({"job": job, "result": result}) + "\n"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        other_writers = FileLock(self._path.with_name(f".{self._path.name}.lock"))
        with self._reading, other_writers, self._path.open("a+b") as file:
            self._read_new_lines()
            # Whatever lies past the last whole record was cut short by a crash or a full disk.
            file.truncate(self._bytes_read)
            file.seek(max(self._bytes_read - 1, 0))
            if file.read() not in (b"", b"\n"):
                line = "\n" + line
            file.write(line.encode())
            file.flush()
            os.fsync(file.fileno())

    def _read_new_lines(self) -> None:
        if not self._path.exists():
            return
        if self._path.stat().st_size < self._bytes_read:
            self._bytes_read = 0
        with self._path.open("rb") as file:
            file.seek(self._bytes_read)
            for line in file:
                try:
                    self._take(line)
                except ValueError, KeyError, TypeError:
                    if not line.endswith(b"\n"):
                        return
                    raise ValueError(
                        f"{self._path} has a line that is no job with its result: {line[:60]!r}. Delete that line."
                    ) from None
                self._bytes_read += len(line)

    def _take(self, line: bytes) -> None:
        if line.strip():
            content = json.loads(line)
            record = Record(job=content["job"], result=content["result"])
            self._records.setdefault(job_key(record["job"]), record)
