"""The learning curves in the folders of ``train``, ``tune`` and the zoo."""

from pathlib import Path
from typing import Any

import yaml

from sb3_incremental.plotting.curves import Curve, Panel
from sb3_incremental.zoo.folders import CONFIG_FILE, FLAGS_FILE
from sb3_incremental.zoo.summary import SUMMARY_FILE, learning_curve, read_summary

#: How a flag that was not given reads as text.
UNSET: tuple[object, ...] = (None, "", "null", "-1", {})
MODES = {"grow": "grown", "continue": "continued"}


def run_curves(folder: Path) -> list[Curve]:
    """Those of all runs below ``folder`` that have ended an episode, finished or not."""
    files = [*folder.rglob(SUMMARY_FILE), *folder.rglob("*monitor.csv")]
    runs = sorted({path.parent.resolve() for path in files})
    curves = [_curve(run) for run in runs]
    return [curve for curve in curves if len(curve.x) > 0]


def _curve(run: Path) -> Curve:
    flags = _saved(run, FLAGS_FILE)
    summary = read_summary(run)
    # Another program may have left a file of that name.
    if not isinstance(summary, dict) or "curve" not in summary:
        summary = _summary_so_far(run, flags)
    words = [summary["algo"]]
    if origin := _origin(summary, flags):
        words.append(origin)
    if run.parent.name == "best_runs":
        words.append("tuned")
        settings: dict[str, object] = {"study": run.parents[1].name}
    else:
        settings = _settings(run, descendants=[])
    curve = summary["curve"]
    label = ", ".join(words)
    return Curve(Panel(summary["env"]), label, settings, curve["steps"], curve["returns"], summary["grown_at"])


def _summary_so_far(run: Path, flags: dict[str, Any]) -> dict[str, Any]:
    """For a run that is under way, was killed, or is the zoo's. Its folder is ALGO/ENV_N."""
    return {
        "algo": flags.get("algo", run.parent.name),
        "env": flags.get("env", run.name.rpartition("_")[0]),
        "grew_from": flags.get("grew_from"),
        "curve": learning_curve(run, int(flags.get("first_step", 0))),
        "grown_at": [],
    }


def _origin(summary: dict[str, Any], flags: dict[str, Any]) -> str | None:
    """How the run began, unless that was with a new agent."""
    if isinstance(summary.get("grew_from"), dict):
        return MODES[summary["grew_from"]["mode"]]
    if flags.get("trained_agent") in UNSET:
        return None
    # Earlier runs and the zoo's name only the agent's file.
    grew_at_once = int(flags.get("first_step", -1)) in summary["grown_at"]
    return "grown" if grew_at_once else "continued"


def _settings(run: Path, descendants: list[Path]) -> dict[str, object]:
    """All that makes a run another experiment, which includes the settings of the run that it began with."""
    flags = _saved(run, FLAGS_FILE)
    settings = _saved(run, CONFIG_FILE)
    # The zoo keeps these flags out of the config.
    for name in ("env_kwargs", "n_timesteps"):
        if flags.get(name) not in UNSET:
            settings[name] = flags[name]
    if flags.get("trained_agent") in UNSET:
        return settings
    agent_file = Path(flags["trained_agent"])
    lineage = [*descendants, run]
    parent = _run_that_saved(agent_file, run)
    if parent is None or parent in lineage:
        return settings | {"from": str(agent_file)}
    # Seeds that each go on from a run of their own are one experiment, if those runs were one.
    parent_flags = _saved(parent, FLAGS_FILE)
    inherited = {"algo": parent_flags["algo"], "env": parent_flags["env"]} | _settings(parent, lineage)
    if agent_file.stem == "best_model" or agent_file.stem.startswith("rl_model_"):
        inherited["file"] = agent_file.name
    return settings | {f"from.{name}": value for name, value in inherited.items()}


def _run_that_saved(agent_file: Path, run: Path) -> Path | None:
    """A relative path was typed in some folder, which is most often one above the run's."""
    for start in run.parents:
        path = start / agent_file
        for folder in (path, path.parent):
            if _saved(folder, FLAGS_FILE):
                return folder.resolve()
    return None


def _saved(run: Path, name: str) -> dict[str, Any]:
    """A run's flags or config, with each value as text. This loader builds no object, so any folder is safe."""
    for flags_file in run.glob(f"*/{FLAGS_FILE}"):
        path = flags_file.with_name(name)
        if path.exists():
            content = yaml.load(path.read_bytes(), yaml.BaseLoader)
            # The zoo saves an OrderedDict, which reads as a list with the list of its pairs in it.
            return dict(content[0] if isinstance(content, list) else content or {})
    return {}
