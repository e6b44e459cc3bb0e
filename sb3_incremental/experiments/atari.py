"""One run of the DAE paper's Incremental Atari protocol."""

import time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_incremental import ExpandAtSteps, evaluate, make_atari_vec_env, make_incremental_atari_env
from sb3_incremental.envs.atari import N_LATER_GROUPS
from sb3_incremental.zoo.algorithms import ALGORITHMS, algorithm_name
from sb3_incremental.zoo.checks import GROWTH_KEYS, ZOO_KEYS, checked
from sb3_incremental.zoo.config import find_entry, shipped_files

PAPER_STEPS = 50_000_000
# The paper names only the first four of its fourteen games. The other ten are our choice.
GAMES = (
    *("Boxing", "Defender", "ChopperCommand", "DoubleDunk", "Alien", "BankHeist", "BattleZone"),
    *("FishingDerby", "Frostbite", "Hero", "Jamesbond", "Kangaroo", "RoadRunner", "Seaquest"),
)
ALL_ACTIONS = ":all"
METHODS = (f"incremental_rainbow{ALL_ACTIONS}", "incremental_rainbow", "dae_rainbow")
SETTINGS = {"standard": "atari", "data-efficient": "atari-data-efficient"}
EVALUATION_EPSILON = 0.001
# In a small budget, these take at most this share of the steps.
LARGEST_SHARES = {"buffer_size": 1.0, "learning_starts": 0.05, "target_update_interval": 0.02}


def growth_steps(steps: int) -> list[int]:
    return [steps * stage // (N_LATER_GROUPS + 1) for stage in range(1, N_LATER_GROUPS + 1)]


def hyperparameters(method: str, settings: str, steps: int) -> dict[str, Any]:
    """The shipped Atari settings of a method's agent, fitted into a budget."""
    algo = algorithm_name(method.removesuffix(ALL_ACTIONS))
    entry = checked(algo, find_entry(shipped_files(algo), [SETTINGS[settings]]))
    options = {name: value for name, value in entry.items() if name not in (*ZOO_KEYS, *GROWTH_KEYS)}
    for name, share in LARGEST_SHARES.items():
        options[name] = min(options.get(name, steps), max(round(share * steps), 1))
    return options


class _Evaluations(BaseCallback):
    def __init__(self, eval_env: Any, steps: list[int], n_games: int) -> None:
        super().__init__()
        self.eval_env, self._due, self._n_games = eval_env, steps, n_games
        self.scores: list[list[float]] = []
        self.seconds = 0.0

    def _on_step(self) -> bool:
        while self._due and self.num_timesteps >= self._due[0]:
            self._due, start = self._due[1:], time.perf_counter()
            self.scores.append(evaluate(self.model, self.eval_env, self._n_games, EVALUATION_EPSILON).returns)  # type: ignore[arg-type]
            self.seconds += time.perf_counter() - start
        return True


def run(
    game: str, method: str, seed: int, steps: int, settings: str, evaluations: int, eval_games: int, device: str
) -> dict[str, Any]:
    """Train, and return the raw score of each whole game of each evaluation. The seed also draws the action groups."""
    grows = not method.endswith(ALL_ACTIONS)

    def make_env(n_envs: int, env_seed: int, evaluation: bool) -> Any:
        if grows:
            return make_incremental_atari_env(game, n_envs, env_seed, group_seed=seed, evaluation=evaluation)
        return make_atari_vec_env(game, n_envs, env_seed, evaluation=evaluation)

    agent = ALGORITHMS[algorithm_name(method.removesuffix(ALL_ACTIONS))]
    model = agent(env=make_env(1, seed, False), seed=seed, device=device, **hyperparameters(method, settings, steps))
    at_steps = [steps * number // evaluations for number in range(1, evaluations + 1)]
    tests = _Evaluations(make_env(eval_games, seed + 1_000_000, True), at_steps, eval_games)
    start = time.perf_counter()
    # Evaluation comes first, so that one on a growth point measures the stage that has just ended.
    model.learn(steps, callback=[tests, *[ExpandAtSteps(growth_steps(steps))] * grows])
    return {
        "at_steps": at_steps,
        "scores": tests.scores,
        "grown_at": model.grown_at,
        "training_seconds": round(time.perf_counter() - start - tests.seconds, 1),
    }
