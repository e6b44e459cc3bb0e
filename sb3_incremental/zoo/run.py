"""Turning a config into a run. The commands and the benchmarks all start here."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from rl_zoo3.utils import get_callback_list
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.callbacks import ExpandAtSteps, ExpandOnSuccess
from sb3_incremental.callbacks.evaluation import Episodes, evaluate
from sb3_incremental.zoo.algorithms import ALGORITHMS, ALL_ALGORITHMS, algorithm_name
from sb3_incremental.zoo.checks import checked
from sb3_incremental.zoo.envs import EnvMaker, EnvSource, Wrapper
from sb3_incremental.zoo.keys import GROWTH_KEYS, Config, growth_steps
from sb3_incremental.zoo.models import Mode, TrainedStart, new_model
from sb3_incremental.zoo.registry import is_played_with_noise
from sb3_incremental.zoo.summary import EpisodeLog, curve_of
from sb3_incremental.zoo.trained import SavedAgent

#: Keeps the episodes of a final score apart from those of training and of the evaluations on the way.
SCORE_SEED_SHIFT = 2_000_000


def build_run(
    algo: str,
    env: EnvSource,
    config: Config,
    seed: int,
    *,
    trained: str | Path | SavedAgent | BaseAlgorithm | None = None,
    mode: Mode = "grow",
    device: str = "cpu",
    verbose: int = 0,
    vec_env: str = "dummy",
    eval_env_kwargs: dict[str, Any] | None = None,
    training_wrapper: Wrapper | None = None,
    monitor_dir: Path | None = None,
    reports_stages: bool = False,
) -> Run:
    """Check a config, and build its envs, its model and its triggers. Nothing is trained yet.

    :param algo: A name that ``--algo`` takes.
    :param env: A gymnasium id, or a function that makes the env from the config's ``env_kwargs``.
    :param config: One entry of a file in the zoo's format. Without a ``policy``, one is chosen to suit the env.
    :param trained: A zip, whose statistics and replay come along and whose arguments the config's replace.
        A model is used in place, with the arguments that it has.
    :param mode: Whether to ``"grow"`` the trained agent to the env, to ``"continue"`` it as it is, or to
        ``"retrain"``, which makes a new agent with its settings.
    :param training_wrapper: Goes around each training env, outside the config's wrappers.
    :param monitor_dir: Where the training envs log their episodes. By default nothing is written.
    :param reports_stages: Print a line at each growth and each passed stage.
    """
    algo = algorithm_name(algo)
    agent = ALL_ALGORITHMS[algo]
    config = checked(algo, config)
    if algo not in ALGORITHMS and any(config.get(key) for key in GROWTH_KEYS):
        raise ValueError(f"{algo} cannot move through an env's stages. Use an --algo such as dae_dqn, or use --expand.")
    set_random_seed(seed)
    common: dict[str, Any] = {"seed": seed, "device": device, "verbose": verbose}
    envs = EnvMaker(agent, env, config, seed, vec_env, eval_env_kwargs or {})
    make_model: Callable[[VecEnv], BaseAlgorithm] = partial(new_model, envs, common=common)
    grew_from = None
    if trained is not None:
        start = TrainedStart(envs, trained, mode, common)
        envs = start.envs
        make_model = start.model_in
        grew_from = start.origin()
    with ExitStack() as on_failure:
        training_env = envs.training(monitor_dir, training_wrapper)
        on_failure.callback(training_env.close)
        model = make_model(training_env)
        run = Run(algo, envs, model, model.num_timesteps, grew_from, reports_stages)
        on_failure.pop_all()
    return run


class Run:
    """A model in its training env, with the callbacks that its config asks for. Close it, or use it in ``with``.

    :param first_step: The model's step count when the run began.
    :param grew_from: The ``path``, ``mode`` and ``env`` of the trained agent that it began with.
    """

    def __init__(
        self,
        algo: str,
        envs: EnvMaker,
        model: BaseAlgorithm,
        first_step: int,
        grew_from: dict[str, Any] | None = None,
        reports_stages: bool = False,
    ) -> None:
        self.algo = algo
        self.envs = envs
        self.model = model
        self.first_step = first_step
        self.grew_from = grew_from
        self.n_stages = model.env_stage + model.stages_left + 1 if isinstance(model, IncrementalAgent) else 1
        self._episodes = EpisodeLog()
        self._to_close = ExitStack()
        self._to_close.callback(model.env.close)  # type: ignore[union-attr]
        #: Those that the config lists under ``callback``.
        self.own_callbacks = get_callback_list(self.config)
        self.triggers = self._make_triggers(verbose=int(reports_stages))

    @property
    def config(self) -> Config:
        return self.envs.config

    @property
    def passed_at(self) -> list[int]:
        """The step at which each stage passed the test of ``expand_on_success``."""
        return [step for trigger in self.triggers for step in getattr(trigger, "passed_at", ())]

    @property
    def steps_left(self) -> int:
        if "n_timesteps" not in self.config:
            raise ValueError("The hyperparameters lack n_timesteps. Add it, or pass -n.")
        return self.first_step + self.config["n_timesteps"] - self.model.num_timesteps

    def _make_triggers(self, verbose: int) -> list[BaseCallback]:
        triggers: list[BaseCallback] = []
        if self.config.get("expand_at"):
            triggers.append(ExpandAtSteps(growth_steps(self.config, self.first_step), verbose))
        test = self.config.get("expand_on_success")
        if test is True:
            test = {}
        if isinstance(test, dict):
            triggers.append(ExpandOnSuccess(self.evaluation_env(), **test, verbose=verbose))
        for trigger in triggers:
            # This refuses a schedule that does not fit the env.
            trigger.init_callback(self.model)
        return triggers

    def learn(self, callbacks: Sequence[BaseCallback] = (), steps: int | None = None, log_interval: int = -1) -> Run:
        """Train. The step count and the episodes under way go on from any earlier call.

        :param callbacks: They come before the triggers, so at a step of growth they see the stage that ends.
        :param steps: By default what is left of the config's ``n_timesteps``.
        :param log_interval: As the zoo's flag: -1 keeps the algorithm's own, and -2 logs nothing.
        """
        options: dict[str, Any] = {}
        if log_interval != -1:
            options["log_interval"] = log_interval if log_interval > 0 else None
        self.model.learn(
            self.steps_left if steps is None else steps,
            callback=[self._episodes, *self.own_callbacks, *callbacks, *self.triggers],
            reset_num_timesteps=self.model.num_timesteps == 0 and self.model._last_obs is None,
            **options,
        )
        return self

    def evaluation_env(self, n_envs: int = 1) -> VecEnv:
        """A new one, which is closed with the run."""
        env = self.envs.evaluation(n_envs)
        self._to_close.callback(env.close)
        return env

    @property
    def is_tested_with_noise(self) -> bool:
        return isinstance(self.envs.source, str) and is_played_with_noise(self.envs.source)

    def evaluate(
        self, n_episodes: int = 10, seed: int | None = None, epsilon: float | None = None, n_envs: int = 1
    ) -> Episodes:
        """Play on an evaluation env, at the model's stage and with its statistics. Training is not affected.

        :param seed: Of the episodes. By default one that follows from the run's, and is the same in each call.
        :param epsilon: The chance of a random action. By default 0, but on Atari and MiniGrid the final ε of one
            of our agents.
        """
        if seed is None:
            seed = self.envs.seed + SCORE_SEED_SHIFT
        if epsilon is None:
            epsilon = 0.0
            if self.is_tested_with_noise and isinstance(self.model, IncrementalAgent):
                epsilon = self.model.exploration_final_eps
        with closing(self.envs.evaluation(n_envs)) as env:
            return evaluate(self.model, env, n_episodes, epsilon, seed)

    def summary(self, score: float | None = None, finished: bool = True) -> dict[str, Any]:
        """The content of ``summary.json``."""
        source = self.envs.source
        return {
            "algo": self.algo,
            "env": source if isinstance(source, str) else getattr(source, "__name__", type(source).__name__),
            "seed": self.envs.seed,
            "grew_from": self.grew_from,
            "first_step": self.first_step,
            "steps": self.model.num_timesteps,
            "finished": finished,
            "n_stages": self.n_stages,
            "grown_at": self._grown_at(),
            "passed_at": self.passed_at,
            "score": score,
            "curve": curve_of(self._episodes.returns, self._episodes.lengths, self.first_step),
        }

    def growth_report(self) -> str:
        """What the last growth kept, moved, added and retired."""
        return str(self.model.last_growth)  # type: ignore[attr-defined]

    def _grown_at(self) -> list[int]:
        if isinstance(self.model, IncrementalAgent):
            return list(self.model.grown_at)
        has_grown = self.grew_from is not None and self.grew_from["mode"] == "grow"
        return [self.first_step] if has_grown else []

    def close(self) -> None:
        self._to_close.close()

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
