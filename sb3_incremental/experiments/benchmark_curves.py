"""The learning curves in the folders of ``benchmark``."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sb3_incremental.experiments.first_visit_report import coverage
from sb3_incremental.experiments.m_stage_report import curve_episodes
from sb3_incremental.jobs import Job, read_records
from sb3_incremental.jobs.results import job_key
from sb3_incremental.plotting.curves import POINTS, Curve, Panel


def atari_curves(run: Job) -> list[Curve]:
    panel = Panel(run["game"], ylabel="score")
    means = np.mean(run["scores"], axis=1)
    return [Curve(panel, _label(run), {}, run["at_steps"], means, run.get("grown_at", []))]


def expanding_world_curves(run: Job) -> list[Curve]:
    title = "Expanding World, the authors' learner" if run.get("bootstraps_ends") else "Expanding World"
    passed_at = run["passed_at"]
    # A staircase, which has two corners at each stage that is passed.
    steps = [0, *np.repeat(passed_at, 2).tolist(), run["steps"]]
    counts = np.repeat(np.arange(len(passed_at) + 1), 2)
    grown_at = passed_at[: run["n_stages"] - 1]
    return [Curve(Panel(title, ylabel="stages passed"), _label(run), {}, steps, counts, grown_at)]


def first_visit_curves(run: Job) -> list[Curve]:
    panel = Panel(run["world"], ylabel="cells visited, %")
    steps = np.linspace(0, run["steps"], POINTS)
    return [Curve(panel, _label(run), {}, steps, shares) for shares in coverage(run, steps)]


def m_stage_curves(run: Job) -> list[Curve]:
    panel = Panel(f"{run['task']}, ties: {run['ties']}", "episodes", "training return")
    return [Curve(panel, _label(run), {}, curve_episodes(run), returns) for returns in run["curves"]]


def deep_m_stage_curves(run: Job) -> list[Curve]:
    steps = np.linspace(0, run["hyperparams"]["n_timesteps"], len(run["curve"]))
    return [Curve(Panel(run["env"], ylabel="training return"), _label(run), {}, steps, run["curve"])]


#: Each kind of run, by a field that only its results have. A reader gives one curve for each seed of a run.
READERS: dict[str, Callable[[Job], list[Curve]]] = {
    "at_steps": atari_curves,
    "passed_at": expanding_world_curves,
    "first_visits": first_visit_curves,
    "curves": m_stage_curves,
    "curve": deep_m_stage_curves,
}


def benchmark_curves(folder: Path) -> list[Curve]:
    """Those of all finished runs below ``folder``. A seed that two jobs share counts once."""
    curves = {}
    for path in sorted(folder.rglob("runs.jsonl")):
        for record in read_records(path):
            job = record["job"]
            readers = [reader for field, reader in READERS.items() if field in record["result"]]
            # The runs of a study or a comparison name their algo, and have readers of their own.
            if "algo" in job or not readers:
                continue
            settings = _settings(job)
            seeds = job.get("seeds") or [job["seed"]]
            for seed, curve in zip(seeds, readers[0](job | record["result"]), strict=True):
                curves[job_key(settings), seed] = curve._replace(settings=settings)
    return list(curves.values())


def _label(run: Job) -> str:
    return run.get("method") or run["agent"]


def _settings(job: Job) -> Job:
    own = {name: value for name, value in job.items() if name not in ("seed", "seeds", "hyperparams")}
    return own | job.get("hyperparams", {})
