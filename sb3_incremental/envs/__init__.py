"""Staging wrappers and the benchmark envs. Importing this registers them with gymnasium."""

import gymnasium as gym

from sb3_incremental.envs.atari import make_atari_vec_env, make_incremental_atari_env
from sb3_incremental.envs.masks import MaskFromInfo
from sb3_incremental.envs.wrappers import ExpandingActions, ExpandingObservations

gym.register("ExpandingWorld-v0", "sb3_incremental.envs.expanding_world:ExpandingWorld", max_episode_steps=500)
gym.register("AsymmetricChain-v0", "sb3_incremental.envs.task_chains:Chain")
gym.register("SymmetricChain-v0", "sb3_incremental.envs.task_chains:Chain", kwargs={"symmetric": True})
# The MDP of the m-stage paper's Proposition 1.
gym.register("TrapChain-v0", "sb3_incremental.envs.task_chains:Chain", kwargs={"task_length": 2, "n_actions": 3})
gym.register("GridWorld-v0", "sb3_incremental.envs.coverage_worlds:GridWorld")
gym.register("Labyrinth-v0", "sb3_incremental.envs.coverage_worlds:Labyrinth")
gym.register("LavaWorld-v0", "sb3_incremental.envs.task_chains:LavaWorld")
gym.register("Dispatcher-v0", "sb3_incremental.envs.dispatcher:Dispatcher", max_episode_steps=50)
# The RL Zoo recognises Atari by "AtariEnv" in the entry point.
gym.register("IncrementalAtari-v0", "sb3_incremental.envs.atari:IncrementalAtariEnv")

__all__ = [
    "ExpandingActions",
    "ExpandingObservations",
    "MaskFromInfo",
    "make_atari_vec_env",
    "make_incremental_atari_env",
]
