"""The DAE paper's Fig. 4: steps to pass the ten stages of Expanding World, with its authors' settings."""

from functools import partial
from typing import Any, SupportsFloat

import gymnasium as gym

from sb3_incremental.experiments.staged_run import pass_stages

ENV = "ExpandingWorld-v0"
AUTHORS_LEARNER = {
    "n_timesteps": 200_000,
    "policy": "MlpPolicy",
    "policy_kwargs": {"net_arch": [160, 160]},
    "learning_rate": 3e-4,
    "gamma": 0.7,
    "batch_size": 32,
    "train_freq": 1,
    "buffer_size": 10_000,
    "learning_starts": 250,
    "target_update_interval": 300,
    "exploration_initial_eps": 0.1,
    "exploration_final_eps": 0.1,
    "new_weights": "authors",
    "expand_on_success": {"eval_freq": 2000, "epsilon": 0.01},
}
AUTHORS_DAE = {"name": "dae", "min_epsilon": 0.1, "max_epsilon": 0.2, "update_every": 1, "new_action_logit": -100.0}
RETRAIN = "retrain"
#: Each of the paper's methods, as changes to the learner.
PAPER_METHODS: dict[str, dict[str, Any]] = {
    "dae": {"exploration": AUTHORS_DAE},
    "epsilon_greedy": {},
    RETRAIN: {},
    "ucb": {"exploration": "ucb"},
    "argmin_q": {"exploration": "argmin_q"},
    "softmax": {"exploration": "softmax"},
    "noisy_nets": {"exploration": {"name": "noisy_nets", "sigma": 0.25}},
    "rnd": {"exploration": "rnd", "exploration_initial_eps": 0.0, "exploration_final_eps": 0.0},
}


class NeverTerminal(gym.Wrapper):
    """Reports every episode's end as a truncation, because the authors' targets bootstrap through them all."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, False, terminated or truncated, info


def run(method: str, hyperparams: dict[str, Any], bootstraps_ends: bool, seed: int) -> dict[str, Any]:
    wrapper = NeverTerminal if bootstraps_ends else None
    return pass_stages(partial(gym.make, ENV), "incremental_dqn", hyperparams, seed, method == RETRAIN, wrapper)
