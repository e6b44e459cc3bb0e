"""``sb3-incremental compare``: the old policy, the grown agent and a retrained one, on the user's env."""

import argparse
import re
from functools import partial
from pathlib import Path
from pprint import pformat
from typing import Any

from sb3_incremental.callbacks.evaluation import for_evaluation
from sb3_incremental.comparison.measures import GROWN, RETRAINED, Comparison
from sb3_incremental.comparison.report import draw_comparison, table
from sb3_incremental.comparison.runs import Trial
from sb3_incremental.comparison.verdict import verdict
from sb3_incremental.files import replacing
from sb3_incremental.jobs import Job, run_jobs
from sb3_incremental.plotting.figures import panels, save_figure
from sb3_incremental.zoo.checks import check_env_kwargs
from sb3_incremental.zoo.flags import Parser, StoreKeywords, count, device, whole
from sb3_incremental.zoo.folders import file_name
from sb3_incremental.zoo.parcels import AgentParcel, EnvParcel, digest_of
from sb3_incremental.zoo.train_options import TrainOptions, add_config_flags, add_trained_agent_flags, check_combination
from sb3_incremental.zoo.trained import SavedAgent

KEY_LENGTH = 10
MOST_SEED = 2**31 - 1


def make_parser() -> argparse.ArgumentParser:
    parser = Parser(
        "sb3-incremental compare",
        usage="%(prog)s -i ZIP --env ENV [--seeds SEED ...] [flags]",
        description="Grow or retrain? Run the old policy, the grown agent and a retrained one on the new env.",
        argument_default=argparse.SUPPRESS,
    )
    add_config_flags(parser)
    add = parser.add_argument
    add("--seeds", nargs="+", type=_seed, default=[0, 1, 2, 3, 4], metavar="SEED", help="0 1 2 3 4 by default")
    add("--dry-run", action="store_true", default=False, help="check all and show what would grow, but do not train")
    # These are always on. They are accepted so that a command line of train can be reused.
    add("--expand", action="store_true", default=True, help=argparse.SUPPRESS)
    add("-P", "--progress", action="store_true", help=argparse.SUPPRESS)
    add_trained_agent_flags(parser)

    add = parser.add_argument_group("evaluation").add_argument
    add("--eval-freq", type=count, default=None, metavar="STEPS", help="by default about 20 times, most of them early")
    add("--eval-episodes", type=count, default=10, metavar="N", help="10 by default")
    add("--n-eval-envs", type=count, metavar="N", help="1 by default")
    add("--eval-env-kwargs", nargs="+", action=StoreKeywords, metavar="NAME:VALUE", help="changes for evaluation")

    add = parser.add_argument_group("where it runs and is kept").add_argument
    add("-f", "--log-folder", metavar="FOLDER", help="results go below FOLDER/compare; logs by default")
    add("--n-jobs", type=count, default=None, help="runs at a time; by default as many as the machine allows")
    add("--ray-address", default=None, help="train on this Ray cluster")
    add("--device", type=device, default="cpu", help="cpu by default")
    add("--vec-env", choices=["dummy", "subproc"], help="subproc gives each env a process")
    return parser


def _seed(text: str) -> int:
    if not 0 <= whole(text) <= MOST_SEED:
        raise argparse.ArgumentTypeError(f"must be from 0 to {MOST_SEED}, not {text}")
    return whole(text)


def main(arguments: list[str]) -> None:
    typed = vars(make_parser().parse_args(arguments))
    options, old = _read_options(typed)
    env_parcel = EnvParcel(options.env, options.gym_packages)
    trial = _trial_of(options, every=typed["eval_freq"])
    seeds = list(dict.fromkeys(typed["seeds"]))
    print(_check_both_start(trial, old, seeds[0]))
    if typed["dry_run"]:
        print("This was a dry run, so nothing was trained or saved.")
        return

    agent_parcel = AgentParcel(old, remote=typed["ray_address"] is not None)
    settings = _settings_text(trial, options.conf_file, agent_parcel, env_parcel)
    key = digest_of(settings)[:KEY_LENGTH]
    folder = Path(options.log_folder, "compare", f"{file_name(options.env)}_{key}")
    _write(folder / "settings.txt", settings)
    print(f"Log path: {folder}")
    jobs = [
        dict(task=options.env, key=key, method=method, seed=seed) for seed in seeds for method in (GROWN, RETRAINED)
    ]
    function = partial(_run_job, trial, agent_parcel, env_parcel)
    runs = run_jobs(function, jobs, folder / "runs.jsonl", typed["n_jobs"], typed["ray_address"], options.device)
    _report(Comparison(runs), options.env, folder)


def _read_options(typed: dict[str, Any]) -> tuple[TrainOptions, SavedAgent]:
    options = TrainOptions.as_typed(typed)
    old = options.saved_agent()
    if old is None:
        raise ValueError("Name the old agent with -i: its .zip, or the folder of its run.")
    if "env" not in typed and "env" not in old.flags:
        raise ValueError("Name the new env with --env.")
    check_combination(typed)
    return options, old


def _trial_of(options: TrainOptions, every: int | None) -> Trial:
    eval_env_kwargs = options.eval_env_kwargs or {}
    check_env_kwargs(options.env, eval_env_kwargs)
    return Trial(
        algo=options.algo,
        env=options.env,
        config=options.load_config(),
        episodes=options.eval_episodes,
        n_eval_envs=options.n_eval_envs,
        every=every,
        eval_env_kwargs=eval_env_kwargs,
        device=options.device,
        vec_env=options.vec_env,
    )


def _check_both_start(trial: Trial, old: SavedAgent, seed: int) -> str:
    """Make both agents here, so that a mistake shows before any training. Returns what the growth does."""
    with trial.build(seed, old, "grow") as run:
        for_evaluation(run.model, run.evaluation_env())
        report = run.growth_report()
    trial.build(seed, old, "retrain").close()
    return report


def _settings_text(trial: Trial, conf_file: str | None, agent: AgentParcel, env: EnvParcel) -> str:
    """All that the results depend on, apart from the seeds."""
    settings = vars(trial) | {"old_agent_digest": agent.digest, "env_digest": env.digest}
    # The text of a function does not show what it does.
    if conf_file is not None and conf_file.lower().endswith(".py"):
        settings["conf_file_digest"] = digest_of(Path(conf_file).read_bytes().hex())
    return re.sub(r" at 0x[0-9a-fA-F]+", "", pformat(settings, width=120)) + "\n"


def _run_job(trial: Trial, agent: AgentParcel, env: EnvParcel, task: str, key: str, method: str, seed: int) -> Job:
    """``task`` and ``key`` only label the job, for the ``plot`` command."""
    env.register()
    with agent.opened() as old:
        return trial.grow(old, seed) if method == GROWN else trial.retrain(old, seed)


def _report(comparison: Comparison, env: str, folder: Path) -> None:
    figure, grid = panels(1, 1, width=8, height=4.8)
    draw_comparison(grid[0, 0], comparison, env)
    grid[0, 0].legend()
    save_figure(figure, folder / "curves.png", dpi=110)
    figures = table(comparison)
    sentence = verdict(comparison)
    _write(folder / "table.md", f"{figures}\n{sentence}\n")
    print(
        f"\n{figures}\nBrackets hold 95% intervals over seeds. The curves are in {folder / 'curves.png'}\n\n{sentence}"
    )


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
