"""Callbacks that move a model and its envs to the next stage."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.bounds import check_between, check_counts
from sb3_incremental.callbacks.evaluation import evaluate, evaluation_seed
from sb3_incremental.growth.vec_envs import envs_have


class _Trigger(BaseCallback):
    model: IncrementalAgent

    def _init_callback(self) -> None:
        if not isinstance(self.model, IncrementalAgent):
            raise TypeError(
                f"{type(self).__name__} needs an agent that can grow, such as IncrementalDQN, "
                f"not {type(self.model).__name__}."
            )

    def _grow(self) -> None:
        self.model.next_stage()
        if self.verbose:
            print(f"Grew to stage {self.model.stage} at step {self.num_timesteps:,}")


class ExpandWhen(_Trigger):
    """Unlocks the next stage, if there is one, at each step where ``condition(model)`` is true."""

    def __init__(self, condition: Callable[[IncrementalAgent], bool], verbose: int = 0) -> None:
        super().__init__(verbose)
        self.condition = condition

    def _on_step(self) -> bool:
        if self.condition(self.model) and self.model.stages_left:
            self._grow()
        return True


class ExpandOnInfo(ExpandWhen):
    """Unlocks the next stage when any env sets ``info[key]`` to true."""

    def __init__(self, key: str = "expand", verbose: int = 0) -> None:
        super().__init__(lambda model: any(info.get(key) for info in self.locals["infos"]), verbose)


class ExpandAtSteps(_Trigger):
    """Unlocks the next stage when ``num_timesteps`` reaches each of ``steps``. A resumed run skips those it has had."""

    def __init__(self, steps: Sequence[int], verbose: int = 0) -> None:
        super().__init__(verbose)
        self.steps = [int(float(step)) for step in steps]
        if any(later <= earlier for earlier, later in pairwise([-1, *self.steps])):
            raise ValueError(f"steps must be non-negative and increasing; got {self.steps}.")

    def _init_callback(self) -> None:
        super()._init_callback()
        model = self.model
        self._due = []
        for stage, step in enumerate(self.steps, start=1):
            if step > model.num_timesteps or stage > model.env_stage:
                self._due.append(step)
        if len(self._due) > model.stages_left:
            raise ValueError(
                f"ExpandAtSteps has {len(self._due)} steps to go, but the env has {model.stages_left} more stages. "
                "List fewer steps, or stage the env with ExpandingActions or ExpandingObservations."
            )

    def _on_step(self) -> bool:
        while self._due and self.num_timesteps >= self._due[0]:
            del self._due[0]
            self._grow()
        return True


class ExpandOnSuccess(_Trigger):
    """Tests the model, unlocks the next stage when it passes, and ends training once it passes the last.

    :param eval_freq: Steps between tests, counted over all envs.
    :param reward_threshold: The mean return that passes, or a list with one for each stage.
        By default every test episode must end with ``info["is_success"]``.
    :param n_eval_episodes: By default 5 with a threshold, and 1 without.
    :param epsilon: The chance of a random action in a test.
    """

    def __init__(
        self,
        eval_env: GymEnv,
        eval_freq: int = 2000,
        reward_threshold: float | Sequence[float] | None = None,
        n_eval_episodes: int | None = None,
        epsilon: float = 0.0,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        if eval_freq < 1:
            raise ValueError(f"eval_freq must be at least 1, not {eval_freq}.")
        if n_eval_episodes is None:
            n_eval_episodes = 1 if reward_threshold is None else 5
        check_counts(n_eval_episodes=n_eval_episodes)
        check_between(0, 1, epsilon=epsilon)
        self.eval_env = IncrementalAgent._wrap_env(eval_env)
        self.eval_freq = int(eval_freq)
        self.reward_threshold = reward_threshold
        self.n_eval_episodes = n_eval_episodes
        self.epsilon = epsilon
        #: The step at which each stage was passed.
        self.passed_at: list[int] = []

    def _init_callback(self) -> None:
        super()._init_callback()
        self._n_stages = self.model.env_stage + self.model.stages_left + 1
        if self._n_stages > 1 and not envs_have(self.eval_env, "set_stage"):
            raise ValueError("The evaluation env is not staged. Wrap it as the training env is wrapped.")
        if np.ndim(self.reward_threshold) and np.size(self.reward_threshold) != self._n_stages:  # type: ignore[arg-type]
            raise ValueError(
                f"reward_threshold needs one value for each of the {self._n_stages} stages; "
                f"got {self.reward_threshold}."
            )

    def _on_step(self) -> bool:
        is_due = self.num_timesteps % self.eval_freq < self.model.n_envs
        if not (is_due and self._passes()):
            return True
        self.passed_at.append(self.num_timesteps)
        if self.verbose:
            print(f"Passed stage {self.model.env_stage + 1} of {self._n_stages} at step {self.num_timesteps:,}")
        if not self.model.stages_left:
            return False
        self.model.next_stage()
        return True

    def _passes(self) -> bool:
        episodes = evaluate(self.model, self.eval_env, self.n_eval_episodes, self.epsilon, evaluation_seed(self.model))
        mean_return = float(np.mean(episodes.returns))
        self.logger.record("stage_test/mean_reward", mean_return)
        if self.reward_threshold is not None:
            thresholds = np.broadcast_to(np.asarray(self.reward_threshold, float), self._n_stages)
            return mean_return >= thresholds[self.model.env_stage]
        if not episodes.successes:
            raise ValueError(
                'The env does not say what passes a stage. Give reward_threshold, or set info["is_success"].'
            )
        return all(episodes.successes)
