"""The learning curves in the folders of ``train``, ``tune`` and the zoo."""

import os
from pathlib import Path
from typing import Any

import yaml

from sb3_incremental.plotting.curves import Curve, Panel
from sb3_incremental.zoo.summary import SUMMARY_FILE, learning_curve, read_summary

#: The text that YAML has for no value.
NOTHING = ("", "null", "{}", None)


def run_curves(folder: Path) -> list[Curve]:
    """Those of all runs below ``folder`` that have ended an episode, finished or not."""
    files = [*folder.rglob(SUMMARY_FILE), *folder.rglob("*monitor.csv")]
    runs = sorted({path.parent.resolve() for path in files})
    curves = [_curve(run) for run in runs]
    return [curve for curve in curves if len(curve.x) > 0]


def _curve(run: Path) -> Curve:
    flags = _saved(run, "args.yml")
    summary = read_summary(run) or _summary_so_far(run, flags)
    label = summary["algo"]
    settings = _saved(run, "config.yml")
    if flags.get("env_kwargs") not in NOTHING:
        settings.setdefault("env_kwargs", flags["env_kwargs"])
    if origin := _origin(summary, flags):
        label += f", {origin}"
        settings["from"] = _trained_agent(run, summary, flags)
    if run.parent.name == "best_runs":
        label += ", tuned"
        settings = {"study": run.parents[1].name}
    curve = summary["curve"]
    return Curve(Panel(summary["env"]), label, settings, curve["steps"], curve["returns"], summary["grown_at"])
