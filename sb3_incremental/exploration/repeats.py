"""Making exploratory actions last for several steps (Dabney, Ostrovski and Barreto, 2021)."""

import numpy as np

ZIPF_EXPONENT = 2.0


def repeat_actions(
    repeating: list[list[int]],
    actions: np.ndarray,
    explored: np.ndarray,
    episode_steps: np.ndarray,
    masks: np.ndarray | None,
    max_repeat: int,
    rng: np.random.Generator,
) -> list[list[int]]:
    """Overwrite ``actions`` and ``explored`` where a repetition is under way, and start one for each new exploration.

    A repetition is ``[env, action, steps left]``. It ends with its episode, or when its action turns illegal.
    Returns those that go on after this step.
    """
    current = {
        env: (action, left)
        for env, action, left in repeating
        if episode_steps[env] > 0 and (masks is None or masks[env, action])
    }
    for env in explored.nonzero()[0].tolist():
        if env not in current:
            current[env] = int(actions[env]), min(int(rng.zipf(ZIPF_EXPONENT)), max_repeat)
    for env, (action, _) in current.items():
        actions[env] = action
        explored[env] = True
    return [[env, action, left - 1] for env, (action, left) in current.items() if left > 1]
