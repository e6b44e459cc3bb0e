"""The one sentence that answers "grow or retrain?"."""

import numpy as np
from scipy import stats

from sb3_incremental.comparison.measures import Comparison
from sb3_incremental.comparison.wording import Wording

SIGNIFICANCE = 0.05


def lead(first: np.ndarray, second: np.ndarray) -> int:
    """1 if the first seeds are clearly higher, -1 if clearly lower, and 0 if they cannot tell.

    This is Welch's test. With a few seeds, a bootstrap interval is too narrow to decide on.
    """
    if len(first) < 2:
        return 0
    difference = first.mean() - second.mean()
    if np.ptp(first) == 0 and np.ptp(second) == 0:
        return int(np.sign(difference))
    test = stats.ttest_ind_from_stats(*_summary(first), *_summary(second), equal_var=False)
    return int(np.sign(difference)) if test.pvalue < SIGNIFICANCE else 0


def _summary(values: np.ndarray) -> tuple[float, float, int]:
    return values.mean(), values.std(ddof=1), len(values)


def _lead_in_speed(comparison: Comparison) -> int:
    """The single seeds and the mean curves must agree."""
    grown = comparison.steps_of_each_seed(comparison.grown)
    retrained = comparison.steps_of_each_seed(comparison.fastest_retraining)
    by_seeds = lead(retrained, grown)
    by_mean_curves = np.sign(1 - comparison.ratio().value)
    return by_seeds if by_seeds == by_mean_curves else 0


def verdict(comparison: Comparison) -> str:
    if len(comparison.seeds) < 2:
        return "One seed cannot tell whether to grow or to retrain: list several, as in --seeds 0 1 2 3 4."
    words = Wording(comparison)
    old_scores = comparison.old_scores
    grown_scores = comparison.grown.final_scores
    retrained_scores = comparison.highest_retraining.final_scores
    scores = f"{words.score(grown_scores.mean())} against retraining's {words.score(retrained_scores.mean())}"
    if lead(old_scores, grown_scores) > 0 and lead(old_scores, retrained_scores) > 0:
        return (
            f"Keep the old policy for now: it scores {words.score(old_scores.mean())}, "
            f"and after {comparison.budget:,} steps the grown agent has only {scores}."
        )

    grown_steps = words.steps(comparison.steps_to_target(comparison.grown).value)
    retrained_steps = words.steps(comparison.steps_to_target(comparison.fastest_retraining).value)
    steps = f"{grown_steps} steps against retraining's {retrained_steps}"
    speed = _lead_in_speed(comparison)
    height = lead(grown_scores, retrained_scores)
    findings = []
    if speed:
        findings.append(f"reached the target {'sooner' if speed > 0 else 'later'} ({steps})")
    if height:
        findings.append(f"ended {'higher' if height > 0 else 'lower'} ({scores})")
    if not findings:
        return (
            f"These {len(comparison.seeds)} seeds cannot tell whether to grow or to retrain: try more seeds or steps."
        )
    if speed * height < 0:
        return f"It depends on how long you can train: the grown agent {' but '.join(findings)}."
    if speed + height < 0:
        return f"Retrain: the grown agent {' and '.join(findings)}."
    caveat = ""
    if comparison.has_dipped:
        dip = words.score(comparison.worst_dip(comparison.grown).value)
        caveat = f", though on the way it fell {dip} below the old policy"
    return f"Grow: the grown agent {' and '.join(findings)}{caveat}."
