"""The tables and the figure of the transfer benchmark."""

from matplotlib.figure import Figure

from sb3_incremental.comparison.measures import Comparison, Estimate, geometric_mean_ratio
from sb3_incremental.comparison.report import draw_comparison
from sb3_incremental.comparison.wording import Wording, bracketed
from sb3_incremental.experiments.transfer_tasks import REPORTING, TASKS, TUNING
from sb3_incremental.plotting.figures import flowing_panels
from sb3_incremental.plotting.tables import markdown_table

PANELS_PER_ROW = 3
STEPS_HEADER = [
    "Task",
    "Seeds",
    "Steps, grown",
    "Steps, retrained",
    "Ratio",
    "CPU seconds, grown",
    "CPU seconds, retrained",
]
SCORES_HEADER = ["Task", "Old policy", "Target", "Final, grown", "Final, retrained", "Worst dip", "Tolerated dip"]


def tables(comparisons: dict[str, Comparison]) -> str:
    steps = markdown_table(STEPS_HEADER, [_steps_row(*item) for item in comparisons.items()])
    scores = markdown_table(SCORES_HEADER, [_scores_row(*item) for item in comparisons.items()])
    means = [_mean_line(group, comparisons) for group in (REPORTING, TUNING)]
    return "\n".join([steps, *filter(None, means), scores])


def _ratio(estimate: Estimate) -> str:
    return bracketed(estimate, "{:.2f}".format)


def _steps_row(name: str, comparison: Comparison) -> list[object]:
    words = Wording(comparison)
    methods = [comparison.grown, comparison.fastest_retraining]
    steps = [bracketed(comparison.steps_to_target(method), words.steps) for method in methods]
    seconds = [f"{comparison.seconds_to_target(method):.1f}" for method in methods]
    if comparison.is_there_already:
        ratio = "there already"
    elif comparison.steps_to_target(comparison.grown).value >= comparison.budget:
        ratio = f"over {_ratio(comparison.ratio())}"
    else:
        ratio = _ratio(comparison.ratio())
    return [name, len(comparison.seeds), *steps, ratio, *seconds]


def _scores_row(name: str, comparison: Comparison) -> list[object]:
    words = Wording(comparison)
    return [
        name,
        words.scores(comparison.mean(comparison.old_scores)),
        words.score(comparison.target),
        words.scores(comparison.mean(comparison.grown.final_scores)),
        words.scores(comparison.mean(comparison.highest_retraining.final_scores)),
        words.scores(comparison.worst_dip(comparison.grown)),
        words.score(comparison.tolerated_dip),
    ]


def _mean_line(group: str, comparisons: dict[str, Comparison]) -> str | None:
    """A task whose old policy is there already counts in no mean."""
    counted = {
        name: comparison
        for name, comparison in comparisons.items()
        if TASKS[name].group == group and not comparison.is_there_already
    }
    if not counted:
        return None
    mean = geometric_mean_ratio(list(counted.values()))
    return f"Geometric mean of the ratios of the {group} tasks ({', '.join(counted)}): {_ratio(mean)}.\n"


def figure(comparisons: dict[str, Comparison]) -> Figure:
    picture, panels = flowing_panels(len(comparisons), PANELS_PER_ROW, width=4.4, height=3)
    for axes, (name, comparison) in zip(panels, comparisons.items(), strict=True):
        draw_comparison(axes, comparison, name)
    panels[0].legend(fontsize="small")
    return picture
