"""Running many independent jobs on local cores, without repeating those that have finished."""

import json
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch as th

from sb3_incremental.files import replacing

Job = dict[str, Any]


def read_records(path: Path) -> list[dict[str, Any]]:
    """The ``{"job": ..., "result": ...}`` lines of a results file."""
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def run_jobs(
    function: Callable[..., dict[str, Any]], jobs: list[Job], path: Path, workers: int
) -> list[dict[str, Any]]:
    """Call ``function(**job)`` for each job that ``path`` has no result for, and add each result as it comes.

    Returns each job merged with its result, in order. If jobs fail, the others still finish and are kept.
    """

    def results() -> dict[str, Any]:
        return {_key(record["job"]): record["result"] for record in read_records(path)}

    finished = results()
    todo, errors = [job for job in jobs if _key(job) not in finished], []
    with ProcessPoolExecutor(workers, get_context("spawn"), initializer=th.set_num_threads, initargs=(1,)) as pool:
        futures = {pool.submit(function, **job): job for job in todo}
        try:
            for number, future in enumerate(as_completed(futures), 1):
                if error := future.exception():
                    errors.append(error)
                else:
                    records = [*read_records(path), {"job": futures[future], "result": future.result()}]
                    with replacing(path) as draft:
                        draft.write_text("".join(json.dumps(record) + "\n" for record in records))
                print(f"[{number}/{len(todo)}] {'failed' if error else 'finished'} {futures[future]}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    if errors:
        raise errors[0]
    finished = results()
    return [job | finished[_key(job)] for job in jobs]


def _key(job: Job) -> str:
    return json.dumps(job, sort_keys=True)
