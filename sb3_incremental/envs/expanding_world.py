"""Expanding World (Ding, Jiang, Chen and Chen, AAAI 2023)."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_incremental.envs.stages import Staged, StagePlan, Unlockable
from sb3_incremental.names import unknown
from sb3_incremental.spaces import WHOLE

GOAL = 2
HISTORY = 4
CELL_PIXELS = 48
COLOURS = {"locked": (40, 40, 40), "open": (225, 225, 225), "unclaimed": (240, 180, 40), "agent": (40, 100, 200)}


class ExpandingWorld(Staged, gym.Env):
    """A point in {0, 1, 2}^d, where stage k has d = k + 1.

    Action 0 does nothing; ``2i + 1`` and ``2i + 2`` move down and up along dimension i. Being at 2 in one
    dimension and 0 in all others pays 1, once an episode for each dimension. Claiming all d ends the
    episode with ``info["is_success"]``.

    :param observation: ``"history"`` is the authors': for each dimension, its last four positions and
        then whether its reward was unclaimed at those steps, oldest first. ``"positions"`` is the
        paper's bare point, which is not Markov.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 8}  # type: ignore[misc]
    action_space: Unlockable

    def __init__(self, max_dim: int = 10, observation: str = "history", render_mode: str | None = None) -> None:
        if observation not in ("history", "positions"):
            raise unknown("observation", observation, ("history", "positions"))
        if max_dim < 1:
            raise ValueError(f"max_dim must be at least 1, not {max_dim}.")
        self.max_dim = max_dim
        self.render_mode = render_mode
        self._shows_history = observation == "history"
        highs_of_a_dimension = np.repeat([GOAL, 1], HISTORY) if self._shows_history else np.array([GOAL])
        high = np.tile(highs_of_a_dimension, max_dim).astype(np.float32)
        self.observation_space = spaces.Box(np.zeros_like(high), high)
        dimensions = np.arange(max_dim)
        self.action_space = Unlockable(np.concatenate([[0], dimensions.repeat(2)]))
        self.plan = StagePlan(max_dim, self.action_space.stages, {WHOLE: dimensions.repeat(len(highs_of_a_dimension))})
        self._begin()

    def _begin(self) -> None:
        self._position = [0] * self.max_dim
        self._unclaimed = [1] * self.max_dim
        self._history = np.zeros((self.max_dim, 2, HISTORY), np.float32)
        self._history[:, 1] = 1

    def set_stage(self, stage: int) -> None:
        super().set_stage(stage)
        self.action_space.stage = stage

    def action_masks(self) -> np.ndarray:
        return self.action_space.stages <= self.stage

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._begin()
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.check_unlocked(action)
        self.check_not_left_behind(action)
        position = self._position
        if action > 0:
            dimension, is_up = divmod(int(action) - 1, 2)
            moved = position[dimension] + (1 if is_up else -1)
            position[dimension] = min(max(moved, 0), GOAL)
        reward = 0.0
        if sum(position) == max(position) == GOAL:
            reached = position.index(GOAL)
            reward = float(self._unclaimed[reached])
            self._unclaimed[reached] = 0
        self._history[:, :, :-1] = self._history[:, :, 1:]
        self._history[:, 0, -1] = position
        self._history[:, 1, -1] = self._unclaimed
        success = not any(self._unclaimed[: self.stage + 1])
        return self._observation(), reward, success, False, {"is_success": success}

    def _observation(self) -> np.ndarray:
        shown = (self._history if self._shows_history else self._history[:, 0, -1]).copy()
        shown[self.stage + 1 :] = 0
        return shown.reshape(-1)

    def render(self) -> Any:
        """A column for each dimension, with position 0 at the bottom."""
        if self.render_mode is None:
            return None
        cells = np.full((GOAL + 1, self.max_dim, 3), COLOURS["locked"], np.uint8)
        for dimension in range(self.stage + 1):
            cells[:, dimension] = COLOURS["open"]
            cells[GOAL, dimension] = COLOURS["unclaimed" if self._unclaimed[dimension] else "open"]
            cells[self._position[dimension], dimension] = COLOURS["agent"]
        image = cells[::-1].repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)
        image[::CELL_PIXELS] = image[:, ::CELL_PIXELS] = 0
        return image
