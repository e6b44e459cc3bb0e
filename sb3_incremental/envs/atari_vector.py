"""ale-py's native, threaded vector env behind SB3's VecEnv interface."""

import time
from typing import Any

import gymnasium as gym
import numpy as np
from ale_py.vector_env import AtariVectorEnv
from stable_baselines3.common.monitor import Monitor, ResultsWriter
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from sb3_incremental.envs.stages import Staged, StagePlan
from sb3_incremental.envs.wrappers import stage_of_each

FRAME_STACK = 4
MAX_FRAMES = 108_000


class NativeAtariVecEnv(Staged, VecEnv):
    """Reports the raw score and the length of each whole game in ``info["episode"]``, as ``Monitor`` does."""

    n_stack = FRAME_STACK
    render_mode = None
    _writer: ResultsWriter | None = None

    def __init__(
        self, rom: str, n_envs: int, *, stickiness: float, evaluation: bool, groups: list[list[int]] | None
    ) -> None:
        self.emulator = AtariVectorEnv(
            rom,
            n_envs,
            autoreset_mode="SameStep",
            stack_num=FRAME_STACK,
            repeat_action_probability=stickiness,
            max_num_frames_per_episode=MAX_FRAMES,
            reward_clipping=False,
        )
        n_actions = int(self.emulator.single_action_space.n)  # type: ignore[attr-defined]
        self._action_stages = stage_of_each(groups or [list(range(n_actions))], n_actions, "the actions")
        self.plan = StagePlan(len(groups) if groups else 1, self._action_stages)
        self._evaluation = evaluation
        self._start_time = time.time()
        super().__init__(n_envs, self.emulator.single_observation_space, gym.spaces.Discrete(n_actions))

    def log_games_to(self, filename: str) -> None:
        """Write each game's score to a file in ``Monitor``'s format."""
        self._writer = ResultsWriter(filename, header={"t_start": self._start_time})

    def action_masks(self) -> np.ndarray:
        return self._action_stages <= self.stage

    def reset(self) -> np.ndarray:
        seeds = None if self._seeds[0] is None else np.array(self._seeds) % np.iinfo(np.int32).max
        observations, info = self.emulator.reset(seed=seeds)
        self._reset_seeds()
        self._lives = info["lives"]
        self._scores = np.zeros(self.num_envs)
        self._steps = np.zeros(self.num_envs, int)
        self._life_steps = np.ones(self.num_envs, int)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        actions = np.asarray(actions)
        self.check_unlocked(actions[self._action_stages[actions].argmax()])
        self.emulator.send(actions)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.emulator.recv()
        self._scores += rewards
        self._steps += 1
        lives, self._lives = self._lives, info["lives"]
        game_over = terminated | truncated
        dones = game_over if self._evaluation else game_over | ((self._lives < lives) & (self._lives > 0))
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env in dones.nonzero()[0]:
            if game_over[env]:
                episode = {
                    "r": float(self._scores[env]),
                    "l": int(self._steps[env]),
                    "t": round(time.time() - self._start_time, 6),
                }
                infos[env] = {"episode": episode, "terminal_observation": info["final_obs"][env]}
                self._scores[env] = self._steps[env] = 0
                if self._writer is not None:
                    self._writer.write_row(episode)
            else:
                infos[env] = {"terminal_observation": observations[env].copy()}
            infos[env]["TimeLimit.truncated"] = bool(truncated[env] and not terminated[env])
            self._life_steps[env] = 0
        # The emulator knows nothing of lives as episodes, so frames of the last one are blanked here.
        self._life_steps += 1
        for env in (self._life_steps < FRAME_STACK).nonzero()[0]:
            observations[env, : FRAME_STACK - self._life_steps[env]] = 0
        return observations, (rewards if self._evaluation else np.sign(rewards)).astype(np.float32), dones, infos

    def close(self) -> None:
        self.emulator.close()
        if self._writer is not None:
            self._writer.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        result = getattr(self, method_name)(*method_args, **method_kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]
