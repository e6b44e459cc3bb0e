"""A comparison's table and plot."""

from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from sb3_incremental.comparison.measures import Comparison
from sb3_incremental.comparison.wording import Wording, bracketed
from sb3_incremental.plotting.figures import draw_mean
from sb3_incremental.plotting.tables import markdown_table


def table(comparison: Comparison) -> str:
    """A column for the old policy and for each method."""
    words = Wording(comparison)
    methods = comparison.methods
    old_score = words.scores(comparison.mean(comparison.old_scores))
    day_one = [words.scores(comparison.mean(method.scores[:, 0])) for method in methods]
    dips = [words.scores(comparison.worst_dip(method)) for method in methods]
    steps = [bracketed(comparison.steps_to_target(method), words.steps) for method in methods]
    final = [words.scores(comparison.mean(method.final_scores)) for method in methods]
    rows = [
        ["Score on day one", old_score, *day_one],
        ["Worst dip below the old policy", "", *dips],
        [f"Steps to the target of {words.score(comparison.target)}", "", *steps],
        ["Final score", old_score, *final],
    ]
    for label, component, index in comparison.new_actions:
        shares = [bracketed(comparison.share_of(method, component, index), "{:.0%}".format) for method in methods]
        rows.append([f"Chooses {label}", "never", *shares])
    header = [count_seeds(comparison), "old policy", *(method.name for method in methods)]
    return markdown_table(header, rows)


def count_seeds(comparison: Comparison) -> str:
    count = len(comparison.seeds)
    return "1 seed" if count == 1 else f"{count} seeds"


def draw_comparison(axes: Axes, comparison: Comparison, title: str) -> None:
    """The mean curves in their 95% intervals, with lines for the old policy and the target."""
    for method in comparison.methods:
        draw_mean(axes, method.steps, method.scores, method.name)
    axes.axhline(comparison.old_scores.mean(), color="black", linewidth=1, label="old policy")
    axes.axhline(comparison.target, color="grey", linewidth=1, linestyle=":", label="target")
    axes.set_title(f"{title}, {count_seeds(comparison)}", parse_math=False)
    # A ratio of steps is then the same distance early and late, and a dip in the first steps can be seen.
    first_gap = comparison.grown.steps[1]
    axes.set_xscale("symlog", linthresh=first_gap, linscale=0.25)
    round_steps = [digit * 10**power for power in range(len(str(comparison.budget))) for digit in (1, 3)]
    axes.set_xticks([0, *(step for step in round_steps if first_gap <= step <= comparison.budget)])
    axes.set(xlabel="steps on the new env (log scale)", ylabel="greedy score", xlim=(0, comparison.budget))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
