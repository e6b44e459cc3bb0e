"""What a study is asked, and how a trial answers it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna
from optuna.study import StudyDirection
from optuna.trial import BaseTrial, FixedTrial, FrozenTrial, TrialState

from sb3_incremental.jobs import Job
from sb3_incremental.jobs.results import job_key
from sb3_incremental.names import unknown
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.built_in_spaces import BuiltInSpace, strategy_of
from sb3_incremental.zoo.checks import check_env_kwargs, checked
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.search_spaces import Space, by_dotted_name, with_changes
from sb3_incremental.zoo.space_files import FileSpace
from sb3_incremental.zoo.summary import steps_to_pass

DIRECTIONS = {"return": StudyDirection.MAXIMIZE, "steps": StudyDirection.MINIMIZE}
FINISHED = (TrialState.COMPLETE, TrialState.PRUNED)
#: This many configs of a space are checked before the search begins.
SAMPLES_CHECKED = 40


@dataclass(frozen=True)
class Question:
    """Which changes that ``space`` makes to ``config`` give the best mean ``objective`` over ``seeds``?

    :param fixed: The dotted names that the user has set for all trials.
    :param env_spaces: The env's observations and actions, as text.
    :param env_digest: That of the env's registration and code.
    :param agent_digest: That of the trained agent which each run grows, if there is one.
    """

    algo: str
    env: str
    config: Config
    space: Space
    fixed: set[str]
    seeds: list[int]
    objective: str
    eval_episodes: int
    gym_packages: list[str]
    device: str
    env_spaces: str
    env_digest: str
    agent_digest: str | None

    def __post_init__(self) -> None:
        if self.objective not in DIRECTIONS:
            raise unknown("objective", self.objective, DIRECTIONS)
        if self.objective == "steps" and not passes_stages(self.config):
            raise ValueError("The steps objective needs expand_on_success in the config. Add it, or tune the return.")
        if not self.seeds or min(self.seeds) < 0 or len(set(self.seeds)) < len(self.seeds):
            raise ValueError(f"A trial needs one or more different seeds, of 0 or above; got {self.seeds}.")

    @property
    def settings(self) -> dict[str, Any]:
        """All that the trials of one study must share, apart from the space."""
        settings = {
            "algo": self.algo,
            "env": self.env,
            "config": self.config,
            "seeds": self.seeds,
            "objective": self.objective,
            "eval_episodes": self.eval_episodes,
        }
        if self.agent_digest is not None:
            settings["trained_agent"] = self.agent_digest
        return settings

    @property
    def space_label(self) -> object:
        """Enough to tell most spaces apart. :meth:`gives` tells the others."""
        if isinstance(self.space, BuiltInSpace):
            return self.space.name
        if isinstance(self.space, FileSpace):
            return self.space.entries
        return getattr(self.space, "__name__", type(self.space).__name__)

    def config_for(self, trial: BaseTrial) -> Config:
        # A copy, so that a space which writes to the config cannot change the trials after this one.
        changes = self.space(trial, plain_data(self.config))
        if not isinstance(changes, dict):
            raise ValueError(f"A space must return a dict of the hyperparameters to change, not {changes!r}.")
        config = checked(self.algo, plain_data(with_changes(self.config, changes)))
        self._check_fixed_values(config)
        check_env_kwargs(self.env, config.get("env_kwargs") or {})
        if self.algo in ALGORITHMS:
            strategy_of(self.algo, config)
        return config

    def _check_fixed_values(self, config: Config) -> None:
        before = by_dotted_name(self.config)
        after = by_dotted_name(config)
        for name in sorted(self.fixed):
            # Objects that come from Python text are made anew each time, so their text is compared too.
            if after.get(name) != before.get(name) and repr(after.get(name)) != repr(before.get(name)):
                raise ValueError(f"The space changes {name}, which is also set for all trials. Leave out one of them.")

    def check_space(self, build: Callable[[Config], object]) -> None:
        """Refuse a misspelt name or a wrong value now, and not when some late trial draws it.

        A user's function is only called for real trials.

        :param build: Builds a run without training it, which finds more than a look at its config does.
        """
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
        if isinstance(self.space, FileSpace):
            for params in self.space.every_choice():
                study.enqueue_trial(params)
                build(self.config_for(study.ask()))
        if isinstance(self.space, BuiltInSpace | FileSpace):
            for _ in range(SAMPLES_CHECKED):
                self.config_for(study.ask())

    def gives(self, trial: FrozenTrial, study: optuna.Study) -> bool:
        """Whether this space, given a trial's parameters, draws from the same ranges and makes the same config."""
        if "hyperparams" not in trial.user_attrs:
            # It has only just begun, was pruned by the space itself, or was added by hand.
            return True
        again: Any = FixedTrial(trial.params, trial.number)
        # A space may read it, as it can from a real trial.
        again.study = study
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*out of the range")
                config = self.config_for(again)
        except ValueError, optuna.TrialPruned:
            return False
        is_same_config = job_key(config) == job_key(trial.user_attrs["hyperparams"])
        return is_same_config and again.distributions == trial.distributions

    def job(self, config: Config, seed: int) -> Job:
        job = {
            "algo": self.algo,
            "env": self.env,
            "hyperparams": config,
            "eval_episodes": self.eval_episodes,
            "device": self.device,
            "seed": seed,
        }
        if self.agent_digest is not None:
            job["agent_digest"] = self.agent_digest
        return job

    def score(self, summary: Job) -> float:
        if self.objective == "return":
            return summary["score"]
        # The steps that a trained agent had before do not count.
        before = summary.get("first_step", 0)
        passed_at = [step - before for step in summary["passed_at"]]
        return steps_to_pass(summary | {"passed_at": passed_at, "steps": summary["steps"] - before})


def passes_stages(config: Config) -> bool:
    return config.get("expand_on_success") not in (None, False)


def plain_data(value: Any) -> Any:
    """A copy that YAML can hold, with lists for tuples and Python's numbers for NumPy's."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {plain_data(key): plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain_data(item) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    raise ValueError(
        f"A tuned config must be plain YAML, but it holds {value!r}. Name classes in text, as the zoo does: "
        'policy_kwargs="dict(activation_fn=nn.Tanh)".'
    )
