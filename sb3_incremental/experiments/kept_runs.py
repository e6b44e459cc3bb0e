"""Finding a benchmark's runs in a results file, for ``--redraw``."""

from collections import defaultdict
from pathlib import Path

from sb3_incremental.jobs import Job, read_records
from sb3_incremental.jobs.results import Record, job_key
from sb3_incremental.jobs.worker import describe

#: The runs of one row of a table under one config, by their seeds.
BySeed = dict[int | None, Job]


def kept_runs(jobs: list[Job], path: Path) -> list[Job]:
    """The kept run of each job. Results stay readable after a config has changed, but two configs are never mixed."""
    wanted = _grouped([Record(job=job, result={}) for job in jobs])
    kept = _grouped(read_records(path))
    chosen = {}
    for row, configs in wanted.items():
        for config, own_jobs in configs.items():
            candidates = [kept[row][config]]
            # Where rows differ only in their configs, nothing would tell which of them an older config belongs to.
            if len(configs) == 1:
                candidates += reversed(kept[row].values())
            chosen[row, config] = _first_with_all_seeds(candidates, own_jobs, path)
    runs = [chosen[_row_of(job), _config_of(job)][job.get("seed")] for job in jobs]
    n_outdated = sum(_config_of(run) != _config_of(job) for run, job in zip(runs, jobs, strict=True))
    if n_outdated:
        print(f"{n_outdated} of the runs in {path} were made with another config than the command would use today.")
    return runs


def _grouped(records: list[Record]) -> dict[str, dict[str, BySeed]]:
    """The runs by their row, and then by their config."""
    groups: dict[str, dict[str, BySeed]] = defaultdict(lambda: defaultdict(dict))
    for record in records:
        job = record["job"]
        groups[_row_of(job)][_config_of(job)][job.get("seed")] = job | record["result"]
    return groups


def _first_with_all_seeds(candidates: list[BySeed], wanted: BySeed, path: Path) -> BySeed:
    for runs in candidates:
        if wanted.keys() <= runs.keys():
            return runs
    job = next(iter(wanted.values()))
    raise ValueError(
        f"{path} lacks runs for {describe(_without_seed(job))}. Give -f the folder of the results and the "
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
