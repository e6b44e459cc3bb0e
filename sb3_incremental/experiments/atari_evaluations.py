"""Training on an Atari game, with pauses in which whole games are played for their raw scores."""

import time

from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.callbacks import evaluate
from sb3_incremental.jobs import Job
from sb3_incremental.zoo.run import Run

EVALUATION_EPSILON = 0.001
EVALUATION_SEED_SHIFT = 1_000_000


class _Evaluations(BaseCallback):
    """Plays ``n_games`` whole games side by side at each of ``steps``."""

    def __init__(self, run: Run, steps: list[int], n_games: int) -> None:
        super().__init__()
        self._env = run.evaluation_env(n_games)
        self._env.seed(run.envs.seed + EVALUATION_SEED_SHIFT)
        self._due = list(steps)
        self._n_games = n_games
        self.scores: list[list[float]] = []
        self.seconds = 0.0

    def _on_step(self) -> bool:
        while self._due and self.num_timesteps >= self._due[0]:
            del self._due[0]
            start = time.perf_counter()
            episodes = evaluate(self.model, self._env, self._n_games, EVALUATION_EPSILON)
            self.scores.append(episodes.returns)
            self.seconds += time.perf_counter() - start
        return True


def learn_and_evaluate(run: Run, steps: int, n_evaluations: int, n_games: int) -> Job:
    """The score of each game of each evaluation. These are evenly spread over a run of so many steps."""
    at_steps = [steps * number // n_evaluations for number in range(1, n_evaluations + 1)]
    evaluations = _Evaluations(run, at_steps, n_games)
    start = time.perf_counter()
    # An evaluation on a step of growth comes first, and so measures the stage that has just ended.
    run.learn([evaluations])
    seconds = time.perf_counter() - start - evaluations.seconds
    return {"at_steps": at_steps, "scores": evaluations.scores, "training_seconds": round(seconds, 1)}
