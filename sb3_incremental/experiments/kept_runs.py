"""Finding a benchmark's runs in a results file, for ``--redraw``."""

from collections import defaultdict
from pathlib import Path

from sb3_incremental.jobs import Job, read_records
from sb3_incremental.jobs.results import Record, job_key
from sb3_incremental.jobs.worker import describe


def kept_runs(jobs: list[Job], path: Path) -> list[Job]:
    """The kept run of each job. Results stay readable after a config has changed, but two configs are never mixed."""
    rows: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        rows[_row_of(job)].append(job)
    versions: dict[str, dict[str, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for record in read_records(path):
        versions[_row_of(record["job"])][_config_of(record["job"])].append(record)
    by_row = {row: _whole_version(own, versions[row], path) for row, own in rows.items()}
    runs = [by_row[_row_of(job)][job.get("seed")] for job in jobs]
    n_outdated = sum(_config_of(run) != _config_of(job) for run, job in zip(runs, jobs, strict=True))
    if n_outdated:
        print(f"{n_outdated} of the runs in {path} were made with another config than the command would use today.")
    return runs


def _whole_version(jobs: list[Job], versions: dict[str, list[Record]], path: Path) -> dict[int | None, Job]:
    """A row's runs by seed: those of today's config if it has all seeds, or else of the latest one that has."""
    today = versions.get(_config_of(jobs[0]), [])
    for records in [today, *reversed(versions.values())]:
        by_seed = {record["job"].get("seed"): record["job"] | record["result"] for record in records}
        if all(job.get("seed") in by_seed for job in jobs):
            return by_seed
    raise ValueError(
        f"{path} lacks runs for {describe(_without_seed(jobs[0]))}. Give -f the folder of the results and the "
        "flags that they were made with, or leave out --redraw to train."
    )


def _row_of(job: Job) -> str:
    """What a job has in common with its other seeds, under any config with the same budget."""
    budget = job.get("hyperparams", {}).get("n_timesteps")
    return job_key(_without_seed(job) | {"hyperparams": budget})


def _config_of(job: Job) -> str:
    return job_key(job.get("hyperparams", {}))


def _without_seed(job: Job) -> Job:
    return {name: value for name, value in job.items() if name != "seed"}
