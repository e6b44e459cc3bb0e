"""The learning curves in the folders of ``benchmark``."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sb3_incremental.experiments.first_visit_report import coverage
from sb3_incremental.jobs import Job, read_records
from sb3_incremental.plotting.curves import POINTS, Curve, Panel

#: A seed's panel, x and y, and perhaps its steps of growth.
Lines = Iterator[tuple[Any, ...]]


def _count_by_step(events: list[int], last_step: int) -> tuple[list[int], list[int]]:
    """A staircase that rises by one at each event."""
    return [0, *np.repeat(events, 2).tolist(), last_step], np.repeat(range(len(events) + 1), 2).tolist()


def atari_lines(run: Job) -> Lines:
    means = np.mean(run["scores"], axis=1)
    yield Panel(run["game"], ylabel="score"), run["at_steps"], means, run.get("grown_at", [])


def expanding_world_lines(run: Job) -> Lines:
    title = "Expanding World" + ", the authors' learner" * run["bootstraps_ends"]
    passed_at = run["passed_at"]
    yield (
        Panel(title, ylabel="stages passed"),
        *_count_by_step(passed_at, run["steps"]),
        passed_at[: run["n_stages"] - 1],
    )


def first_visit_lines(run: Job) -> Lines:
    steps = np.linspace(0, run["steps"], POINTS)
    for shares in coverage(run, steps):
        yield Panel(run["world"], ylabel="cells visited, %"), steps, shares


def m_stage_lines(run: Job) -> Lines:
    panel = Panel(f"{run['task']}, ties: {run['ties']}", "episodes", "training return")
    for returns in run["curves"]:
        yield panel, np.linspace(0, run["episodes"], len(returns) + 1)[1:], returns


def deep_m_stage_lines(run: Job) -> Lines:
    steps = np.linspace(0, run["hyperparams"]["n_timesteps"], len(run["curve"]))
    yield Panel(run["env"], ylabel="training return"), steps, run["curve"]


def transfer_lines(run: Job) -> Lines:
    panel = Panel(run["task"], "steps on the final env", "seeds that reached the score")
    yield panel, *_count_by_step([run["steps"]] * run["reached"], run["budget"])


#: Each benchmark, by a field that only its runs have.
READERS: dict[str, Callable[[Job], Lines]] = {
    "at_steps": atari_lines,
    "passed_at": expanding_world_lines,
    "first_visits": first_visit_lines,
    "curves": m_stage_lines,
    "curve": deep_m_stage_lines,
    "reached": transfer_lines,
}


def benchmark_curves(folder: Path) -> list[Curve]:
    """Those of all finished runs below ``folder``. A seed that two jobs share counts once."""
    curves = {}
    for path in sorted(folder.rglob("runs.jsonl")):
        for job, result in (record.values() for record in read_records(path)):
            # A study's runs have no method.
            if "method" not in job:
                continue
            read = next(reader for field, reader in READERS.items() if field in result)
            settings = {key: value for key, value in job.items() if key not in ("seed", "seeds", "hyperparams")}
            settings |= job.get("hyperparams", {})
            for seed, (panel, *line) in zip(job.get("seeds") or [job["seed"]], read(job | result), strict=True):
                curves[repr(settings), seed] = Curve(panel, job["method"], settings, *line)
    return list(curves.values())
