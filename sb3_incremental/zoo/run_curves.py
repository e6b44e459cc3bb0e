"""The learning curves in the folders of ``train``, ``tune`` and the zoo."""

from pathlib import Path
from typing import Any

import yaml

from sb3_incremental.plotting.curves import Curve, Panel
from sb3_incremental.zoo.summary import SUMMARY_FILE, learning_curve, read_summary


def _saved(run: Path, name: str) -> dict[str, Any]:
    """The zoo saves flags and config as an ``OrderedDict``. This loader reads its pairs, and builds no object."""
    paths = (flags.with_name(name) for flags in run.glob("*/args.yml"))
    return {key: value for path in paths for key, value in yaml.load(path.read_bytes(), yaml.BaseLoader)[0]}


def _curve(run: Path) -> Curve:
    flags: dict[str, Any] = {"env": run.name.rpartition("_")[0], "algo": run.parent.name} | _saved(run, "args.yml")
    summary = read_summary(run) or flags | {"curve": learning_curve(run), "grown_at": []}
    label, settings = summary["algo"], {"env_kwargs": flags.get("env_kwargs")} | _saved(run, "config.yml")
    if run.parent.name == "best_runs":
        label, settings = f"{label}, tuned", {"study": run.parents[1].name}
    steps, returns = summary["curve"]["steps"], summary["curve"]["returns"]
    return Curve(Panel(summary["env"]), label, settings, steps, returns, summary["grown_at"])


def run_curves(folder: Path) -> list[Curve]:
    """Those of all runs below ``folder`` that have ended an episode, finished or not."""
    runs = {path.parent.resolve() for pattern in (SUMMARY_FILE, "*monitor.csv") for path in folder.rglob(pattern)}
    return [curve for curve in map(_curve, sorted(runs)) if curve.x]
