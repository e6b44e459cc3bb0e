"""The curves in the folders of ``compare`` and ``benchmark transfer``, for the ``plot`` command."""

from pathlib import Path

from sb3_incremental.jobs import read_records
from sb3_incremental.plotting.curves import Curve, Panel


def comparison_curves(folder: Path) -> list[Curve]:
    curves = []
    for path in sorted(folder.rglob("runs.jsonl")):
        for record in read_records(path):
            job = record["job"]
            result = record["result"]
            if "action_shares" in result:
                panel = Panel(job["task"], "steps on the new env", "greedy score")
                settings = {name: value for name, value in job.items() if name not in ("seed", "hyperparams")}
                settings |= job.get("hyperparams", {})
                curves.append(Curve(panel, job["method"], settings, result["steps"], result["scores"]))
    return curves
