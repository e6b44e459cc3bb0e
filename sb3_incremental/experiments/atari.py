"""One run of the DAE paper's Incremental Atari protocol."""

import time

from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental.callbacks import evaluate
from sb3_incremental.envs.atari import N_LATER_GROUPS
from sb3_incremental.envs.atari_vector import FRAME_STACK
from sb3_incremental.experiments.paper_rules import PAPER_DAE, PAPER_GROWTH, PAPER_VALUE_RANGE
from sb3_incremental.jobs import Job
from sb3_incremental.zoo.algorithms import ALGORITHMS, algorithm_name, family_of
from sb3_incremental.zoo.checks import checked
from sb3_incremental.zoo.config import find_entry, shipped_files
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.run import Run, build_run

ENV = "IncrementalAtari-v0"
PAPER_STEPS = 50_000_000
# The paper names only the first four of its fourteen games. The other ten are our choice.
GAMES = (
    "Boxing",
    "Defender",
    "ChopperCommand",
    "DoubleDunk",
    "Alien",
    "BankHeist",
    "BattleZone",
    "FishingDerby",
    "Frostbite",
    "Hero",
    "Jamesbond",
    "Kangaroo",
    "RoadRunner",
    "Seaquest",
)
ALL_ACTIONS = ":all"
METHODS = (f"incremental_rainbow{ALL_ACTIONS}", "incremental_rainbow", "dae_rainbow")
SETTINGS = {"standard": "atari", "data-efficient": "atari-data-efficient"}
EVALUATION_EPSILON = 0.001
EVALUATION_SEED_SHIFT = 1_000_000
# In a small budget, these take at most this share of the steps.
LARGEST_SHARES = {"buffer_size": 1.0, "learning_starts": 0.05, "target_update_interval": 0.02}


def growth_steps(steps: int) -> list[int]:
    return [steps * stage // (N_LATER_GROUPS + 1) for stage in range(1, N_LATER_GROUPS + 1)]


def algo_of(method: str) -> str:
    algo = algorithm_name(method.removesuffix(ALL_ACTIONS))
    if algo not in ALGORITHMS:
        raise ValueError(f"{algo} cannot unlock actions. Use one of: {', '.join(ALGORITHMS)}.")
    return algo


def hyperparameters(method: str, settings: str, steps: int) -> Config:
    """The shipped Atari settings of a method's agent, with the paper's rules, fitted into a budget."""
    algo = algo_of(method)
    config = checked(algo, find_entry(shipped_files(algo), [SETTINGS[settings]]))
    # The env does its own preprocessing.
    config.pop("env_wrapper", None)
    config.update(n_timesteps=steps, frame_stack=FRAME_STACK)
    config.update(PAPER_GROWTH)
    if algo.startswith("dae_"):
        config["exploration"] = PAPER_DAE
    if family_of(algo) == "rainbow":
        config.update(PAPER_VALUE_RANGE)
    if method.endswith(ALL_ACTIONS):
        config["first_stage"] = N_LATER_GROUPS
    else:
        config["expand_at"] = growth_steps(steps)
    for name, share in LARGEST_SHARES.items():
        most = max(round(share * steps), 1)
        config[name] = min(config.get(name, most), most)
    return config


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


def run(
    game: str, method: str, seed: int, steps: int, settings: str, evaluations: int, eval_games: int, device: str
) -> Job:
    """Train, and return the raw score of each whole game of each evaluation. The seed also draws the action groups."""
    config = hyperparameters(method, settings, steps)
    config["env_kwargs"] = {"game": game, "group_seed": seed}
    at_steps = [steps * number // evaluations for number in range(1, evaluations + 1)]
    with build_run(algo_of(method), ENV, config, seed, device=device) as training:
        tests = _Evaluations(training, at_steps, eval_games)
        start = time.perf_counter()
        # An evaluation on a step of growth comes first, and so measures the stage that has just ended.
        training.learn([tests])
        seconds = time.perf_counter() - start - tests.seconds
        grown_at = training.summary()["grown_at"]
    return {"at_steps": at_steps, "scores": tests.scores, "grown_at": grown_at, "training_seconds": round(seconds, 1)}
