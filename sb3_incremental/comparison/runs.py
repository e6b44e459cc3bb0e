"""One seed of one method: training it on the new env, and evaluating it on the way."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.callbacks import evaluate
from sb3_incremental.comparison.actions import CountingActions, NewAction, OldActionsOnly
from sb3_incremental.comparison.measures import is_final
from sb3_incremental.jobs import Job
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.models import Mode
from sb3_incremental.zoo.run import SCORE_SEED_SHIFT, Run, build_run
from sb3_incremental.zoo.trained import SavedAgent

#: The first evaluation after day one, and the longest gap between two, as shares of the run.
FIRST_GAP = 0.01
LONGEST_GAP = 0.1
#: Up to that, each gap is this share of the steps so far, so that a ratio is resolved equally well early and late.
GAP_GROWTH = 0.3


def evaluation_steps(budget: int, unit: int, every: int | None = None) -> list[int]:
    """From 0 to the budget, each rounded up to a whole ``unit``.

    :param every: Equal gaps of this many steps, in the place of gaps that widen.
    """
    steps = [0.0]
    while steps[-1] < budget:
        gap = every or np.clip(GAP_GROWTH * steps[-1], FIRST_GAP * budget, LONGEST_GAP * budget)
        steps.append(min(steps[-1] + gap, budget))
    return sorted({unit * math.ceil(step / unit) for step in steps})


def _steps_at_once(model: BaseAlgorithm) -> int:
    """An on-policy agent changes only after a whole rollout."""
    if isinstance(model, OnPolicyAlgorithm):
        return model.n_envs * model.n_steps
    return model.n_envs


@dataclass(frozen=True)
class Trial:
    """All that the runs of a comparison share.

    :param episodes: In each evaluation. For one seed, every evaluation of every method starts from the same env seed.
    :param every: The steps between evaluations. By default they are dense at first, and about twenty in all.
    """

    algo: str
    env: str
    config: Config
    episodes: int
    n_eval_envs: int = 1
    every: int | None = None
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    vec_env: str = "dummy"

    def build(self, seed: int, old: SavedAgent | None, mode: Mode, **changes: object) -> Run:
        return build_run(
            self.algo,
            self.env,
            self.config | changes,
            seed,
            trained=old,
            mode=mode,
            device=self.device,
            vec_env=self.vec_env,
            eval_env_kwargs=self.eval_env_kwargs,
        )

    def grow(self, old: SavedAgent, seed: int) -> Job:
        """The old policy's returns on the new env, and the curve of the agent that grows from it."""
        return self._old_policy(old, seed) | self._curve(seed, old, "grow")

    def retrain(self, old: SavedAgent | None, seed: int, callbacks: Sequence[BaseCallback] = ()) -> Job:
        """The curve of a new agent, which takes the settings that the config leaves open from ``old``."""
        return self._curve(seed, old, "retrain", callbacks)

    def play(self, run: Run, env: VecEnv) -> list[float]:
        """The returns of greedy episodes."""
        return evaluate(run.model, env, self.episodes, seed=run.envs.seed + SCORE_SEED_SHIFT).returns

    def _old_policy(self, old: SavedAgent, seed: int) -> Job:
        """A freshly grown agent ignores the new features, so it is the old policy as long as it takes old actions."""
        changes = {}
        if issubclass(ALL_ALGORITHMS[self.algo], IncrementalAgent):
            # The papers' ways to start new weights change the old values.
            changes["new_weights"] = "safe"
        with self.build(seed, old, "grow", **changes) as run:
            new_actions = _new_actions(run.model)
            env = run.evaluation_env(self.n_eval_envs)
            if new_actions:
                env = OldActionsOnly(env, new_actions)
            return {"old_returns": self.play(run, env), "new_actions": new_actions}

    def _curve(self, seed: int, old: SavedAgent | None, mode: Mode, callbacks: Sequence[BaseCallback] = ()) -> Job:
        started = time.process_time()
        with self.build(seed, old, mode) as run:
            curve = _Curve(self, run, started)
            curve.evaluate()
            run.learn([curve, *callbacks], steps=curve.steps[-1])
            # The last evaluation follows the last update. More are left if a callback has ended the run early.
            while len(curve.scores) < len(curve.steps):
                curve.evaluate()
        return curve.result()


def _new_actions(model: BaseAlgorithm) -> list[NewAction]:
    added = model.last_growth.added_actions  # type: ignore[attr-defined]
    starts = np.ravel(getattr(model.action_space, "start", 0))
    return [(label, component, value - int(starts[component])) for label, component, value in added]


class _Curve(BaseCallback):
    def __init__(self, trial: Trial, run: Run, started: float) -> None:
        super().__init__()
        self.steps = evaluation_steps(run.config["n_timesteps"], _steps_at_once(run.model), trial.every)
        self.scores: list[float] = []
        self._trial = trial
        self._run = run
        self._seconds = [time.process_time() - started]
        self._counts: list[list[np.ndarray]] = []
        self._env = CountingActions(run.evaluation_env(trial.n_eval_envs))
        self._resumed = time.process_time()

    def _on_step(self) -> bool:
        # One step later, the agent has learned from all the steps that an evaluation is counted at.
        is_due = self.num_timesteps - self._run.first_step > self.steps[len(self.scores)]
        if is_due and len(self.scores) < len(self.steps) - 1:
            self.evaluate()
        return True

    def evaluate(self) -> None:
        if self.scores:
            self._seconds.append(self._seconds[-1] + time.process_time() - self._resumed)
        self.scores.append(float(np.mean(self._trial.play(self._run, self._env))))
        self._counts.append(self._env.take_counts())
        self._resumed = time.process_time()

    def result(self) -> Job:
        final = np.flatnonzero(is_final(np.array(self.steps)))
        by_component = zip(*(self._counts[number] for number in final), strict=True)
        totals = [np.sum(counts, axis=0) for counts in by_component]
        return {
            "steps": self.steps,
            "scores": self.scores,
            "seconds": np.round(self._seconds, 2).tolist(),
            "action_shares": [(total / total.sum()).round(4).tolist() for total in totals],
        }
