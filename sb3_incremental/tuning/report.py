"""What a study leaves in its folder."""

import warnings
from collections.abc import Callable
from pathlib import Path

import optuna
import yaml
from matplotlib import pyplot
from optuna.trial import FrozenTrial, TrialState
from optuna.visualization import matplotlib as plots

from sb3_incremental.files import replacing
from sb3_incremental.tuning.question import Question
from sb3_incremental.zoo.shell import quoted
from sb3_incremental.zoo.storage import config_of
from sb3_incremental.zoo.summary import write_summary
from sb3_incremental.zoo.trained import SavedAgent

BEST_FILE = "best.yml"


def write_report(study: optuna.Study, question: Question, trained: SavedAgent | None, folder: Path) -> None:
    """``best.yml``, the best trial's runs, and the history, sensitivity and importance plots."""
    n_complete = len(study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]))
    if n_complete == 0:
        raise ValueError("Every trial was pruned, so none is the best. Ask for more with --n-trials.")
    best = study.best_trial
    result = f"mean {question.objective} {best.value:g} over seeds {', '.join(map(str, question.seeds))}"
    command = train_command(question, best, trained, folder / BEST_FILE)
    _write_best(folder, question, best, f"Trial {best.number}: {result}. To repeat one of its runs:\n{command}")
    for summary in best.user_attrs["runs"]:
        write_summary(folder / "best_runs" / f"seed_{summary['seed']}", summary)
    _draw(plots.plot_optimization_history, study, question.objective, folder / "history.png")
    if best.params:
        _draw(plots.plot_slice, study, question.objective, folder / "sensitivity.png")
    if best.params and n_complete > 1:
        _draw(plots.plot_param_importances, study, question.objective, folder / "importances.png")
    print(f"Best is trial {best.number}: {result}, with {best.params}")
    print(f"Config and plots: {folder}")
    print(f"To repeat one of its runs: {command}")


def train_command(question: Question, trial: FrozenTrial, trained: SavedAgent | None, config_file: Path) -> str:
    """The command that repeats one of a trial's runs. Its paths are absolute, so it runs from any folder."""
    words = ["sb3-incremental", "train", "--algo", question.algo, "--env", question.env]
    if question.gym_packages:
        words += ["--gym-packages", *question.gym_packages]
    words += ["-conf", str(config_file.resolve())]
    if trained is not None:
        words += ["-i", str(trained.path.resolve()), "--expand", *_flags_for_files(trained)]
    words += ["--eval-episodes", str(question.eval_episodes), "--num-threads", "1"]
    words += ["--device", trial.user_attrs.get("device", "cpu"), "--seed", "SEED"]
    return " ".join(quoted(word) for word in words)


def _flags_for_files(trained: SavedAgent) -> list[str]:
    """The files that came with the agent are named, so that ``train`` fails if one of them has gone."""
    flags = []
    if trained.replay_file is not None:
        flags += ["--replay-buffer", str(trained.replay_file.resolve())]
    if trained.statistics_file is not None:
        flags += ["--vecnormalize", str(trained.statistics_file.resolve())]
    if not trained.truncate_last_trajectory:
        flags += ["--truncate-last-trajectory", "false"]
    return flags


def _write_best(folder: Path, question: Question, best: FrozenTrial, header: str) -> None:
    comment = "".join(f"# {line}\n" for line in header.splitlines())
    entry = yaml.safe_dump({question.env: config_of(best)}, default_flow_style=None, allow_unicode=True)
    with replacing(folder / BEST_FILE) as draft:
        draft.write_text(comment + entry, encoding="utf-8")


def _draw(plot: Callable[..., object], study: optuna.Study, objective: str, path: Path) -> None:
    # Optuna draws through pyplot, and sets its style.
    with warnings.catch_warnings(), pyplot.rc_context(), replacing(path) as draft:
        # It warns that its plots are experimental, and that they say little while trials are few.
        warnings.simplefilter("ignore")
        plot(study, target_name=objective)
        figure = pyplot.gcf()
        for axes in figure.axes:
            axes.tick_params(which="minor", labelbottom=False)
            texts = [axes.xaxis.label, *axes.get_yticklabels()]
            # Only a logarithmic axis has formulas as its ticks. The rest may be the user's names and choices.
            if axes.get_xscale() != "log":
                texts += axes.get_xticklabels()
            for text in texts:
                text.set_parse_math(False)
        figure.savefig(draft, dpi=90, bbox_inches="tight")
        pyplot.close(figure)
