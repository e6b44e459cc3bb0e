"""The keys of a config that are no arguments of the agent."""

from typing import Any

#: One env's entry of a hyperparameter file in the RL Zoo's format.
Config = dict[str, Any]

#: The zoo's keys for the envs and the length of a run.
ZOO_KEYS = (
    "n_timesteps",
    "n_envs",
    "normalize",
    "frame_stack",
    "callback",
    "env_kwargs",
    "env_wrapper",
    "vec_env_wrapper",
    "monitor_kwargs",
)
#: The zoo's keys for the action noise of DDPG, TD3 and SAC.
NOISE_KEYS = ("noise_type", "noise_std")
#: When a run moves to the next stage of a staged env.
GROWTH_KEYS = ("expand_at", "expand_on_success")
#: How a trained agent's env has changed. They are passed to ``expand``, and mean nothing to a new agent.
CHANGE_KEYS = ("action_map", "observation_map", "copy_actions", "renamed", "retired")
#: All that is passed to ``expand``.
EXPAND_KEYS = (*CHANGE_KEYS, "net_arch", "old_replay")
#: What a zip records better than its run's config does, and what was true only of the start of that run.
STARTING_KEYS = (*CHANGE_KEYS, "net_arch", "policy", "policy_kwargs", "first_stage")
#: Arguments of the agent that come from the command's flags.
SET_BY_FLAGS = ("env", "seed", "verbose", "device", "tensorboard_log", "_init_setup_model")


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def growth_steps(config: Config, first_step: int) -> list[int]:
    """The config's ``expand_at``, with each share of the run turned into a step."""
    steps = []
    for point in config.get("expand_at") or []:
        is_share = 0 < point < 1
        steps.append(first_step + round(point * config["n_timesteps"]) if is_share else int(point))
    return steps
