"""Training through the stages of a task until the last is passed, by growing or by retraining."""

import time

from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.jobs import Job
from sb3_incremental.zoo.envs import EnvSource, Wrapper
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.run import Run, build_run

# Keeps the seeds of later models apart from those of other runs.
SEED_SHIFT = 10_000


class _StopOncePassed(BaseCallback):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def _on_step(self) -> bool:
        return not self._run.passed_at


def pass_stages(
    algo: str,
    env: EnvSource,
    config: Config,
    seed: int,
    retrain: bool = False,
    training_wrapper: Wrapper | None = None,
) -> Job:
    """The step at which each stage was passed, and what the run cost.

    :param config: With ``expand_on_success``, and the most steps in all as ``n_timesteps``.
    :param retrain: Start each stage with a new model and empty replay.
    """
    start = time.perf_counter()
    passed_at: list[int] = []
    steps = 0
    updates = 0
    while True:
        stage = len(passed_at)
        rest = config | {"first_stage": stage, "n_timesteps": config["n_timesteps"] - steps}
        with build_run(algo, env, rest, seed + SEED_SHIFT * stage, training_wrapper=training_wrapper) as run:
            if retrain:
                # After the triggers, so that it sees a test on the step at which it is passed.
                run.triggers.append(_StopOncePassed(run))
            run.learn()
        passed_at += [steps + step for step in run.passed_at]
        steps += run.model.num_timesteps
        updates += run.model._n_updates
        if len(passed_at) == run.n_stages or steps >= config["n_timesteps"]:
            break
    seconds = round(time.perf_counter() - start, 1)
    return {"passed_at": passed_at, "n_stages": run.n_stages, "steps": steps, "updates": updates, "seconds": seconds}
