"""What a study leaves in its folder."""

import warnings
from pathlib import Path

import optuna
import yaml
from matplotlib import pyplot
from optuna.visualization import matplotlib as plots

from sb3_incremental.files import replacing
from sb3_incremental.zoo.summary import write_summary


def write_report(study: optuna.Study, folder: Path) -> None:
    """``best.yml``, the best trial's runs, and the history, sensitivity and importance plots."""
    settings, best = study.user_attrs["settings"], study.best_trial
    name, seeds = settings["objective"], ", ".join(map(str, settings["seeds"]))
    command = f"sb3-incremental train --algo {settings['algo']} --env {settings['env']} -conf best.yml"
    with replacing(folder / "best.yml") as draft:
        draft.write_text(
            f"# Trial {best.number}: mean {name} {best.value:g} over seeds {seeds}. To repeat one of its runs:\n"
            f"# {command} --eval-episodes {settings['eval_episodes']} --num-threads 1 --device cpu --seed SEED\n"
            + yaml.safe_dump({settings["env"]: best.user_attrs["hyperparams"]}, default_flow_style=None)
        )
    for summary in best.user_attrs["runs"]:
        write_summary(folder / "best_runs" / f"seed_{summary['seed']}", summary)
    pictures = {
        "history": plots.plot_optimization_history,
        "sensitivity": plots.plot_slice,
        "importances": plots.plot_param_importances,
    }
    if len(study.get_trials(False, [optuna.trial.TrialState.COMPLETE])) < 2:
        del pictures["importances"]
    for picture, plot in pictures.items():
        with warnings.catch_warnings(), pyplot.rc_context(), replacing(folder / f"{picture}.png") as draft:
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            plot(study, target_name=name)  # type: ignore[operator]
            for axes in pyplot.gcf().axes:
                axes.tick_params(which="minor", labelbottom=False)
            pyplot.savefig(draft, dpi=90, bbox_inches="tight")
            pyplot.close()
    print(f"Best is trial {best.number}: mean {name} {best.value:g} with {best.params}\nConfig and plots: {folder}")
