"""The m-stage paper's envs (Rao and Narasimhan): tasks in a row, where each must be solved to reach the next."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_incremental.bounds import check_counts

ROOM_SIDE = 5
STEPS_PER_ROOM = 6
ROOM_REWARD = 5.0
MOVES = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1) if row or column]
CELL_PIXELS = 16
COLOURS = {"floor": (225, 225, 225), "goal": (240, 180, 40), "lava": (230, 90, 30), "agent": (40, 100, 200)}


class _TaskChain(gym.Env):
    """An env whose observation is the number of the agent's cell, and which ends its own episodes in time."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 8}  # type: ignore[misc]

    def __init__(self, picture: np.ndarray, n_actions: int, max_steps: int, render_mode: str | None) -> None:
        self.observation_space = spaces.Discrete(picture.shape[0] * picture.shape[1])
        self.action_space = spaces.Discrete(n_actions)
        # Named as in gymnasium's TimeLimit, where m-stage looks for T.
        self._max_episode_steps = max_steps
        self._picture, self.render_mode = picture, render_mode
        self._start = self._cell = self._steps = self._solved = self._cells_per_task = 0

    def _move(self, action: int) -> tuple[float, bool]:
        """Update the cell, and return the reward and whether the episode is over."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell, self._steps, self._solved = self._start, 0, 0
        return self._cell, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        reward, terminated = self._move(int(action))
        self._steps += 1
        observation = self._cell + self._solved * self._cells_per_task
        return observation, reward, terminated, not terminated and self._steps >= self._max_episode_steps, {}

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        picture = self._picture.copy()
        column, row = divmod(self._cell, len(picture))
        picture[row, column] = COLOURS["agent"]
        return picture.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)


class Chain(_TaskChain):
    """Action 1 steps right, and the last cell of each task pays 1 when first reached.

    An episode has just enough steps to reach the last.

    :param symmetric: Other actions step left. Otherwise they lead to a trap, which ends the episode.
    :param shows_progress: Number each cell anew for each task solved. Without that, the symmetric chain is not Markov.
    """

    def __init__(
        self,
        n_tasks: int = 10,
        symmetric: bool = False,
        task_length: int = 5,
        n_actions: int = 2,
        shows_progress: bool = False,
        render_mode: str | None = None,
    ) -> None:
        check_counts(n_tasks=n_tasks, task_length=task_length, n_actions=n_actions)
        if n_actions < 2:
            raise ValueError("A chain needs at least 2 actions.")
        length = n_tasks * task_length
        start = length if symmetric else 1
        picture = np.full((1, start + length + 1, 3), COLOURS["floor"], np.uint8)
        picture[0, start + task_length :: task_length] = COLOURS["goal"]
        picture[0, 0] = COLOURS["floor" if symmetric else "lava"]
        super().__init__(picture, n_actions, length, render_mode)
        self._start, self._symmetric, self._n_tasks, self._task_length = start, symmetric, n_tasks, task_length
        if shows_progress:
            self._cells_per_task = picture.shape[1]
            self.observation_space = spaces.Discrete(picture.shape[1] * (n_tasks + 1))

    def _move(self, action: int) -> tuple[float, bool]:
        if action != 1 and not self._symmetric:
            self._cell = 0
            return 0.0, True
        self._cell += 1 if action == 1 else -1
        solves = self._cell == self._start + (self._solved + 1) * self._task_length
        self._solved += solves
        return float(solves), self._solved == self._n_tasks


class LavaWorld(_TaskChain):
    """Rooms of 5 by 5, with eight moves. A room's exit pays 5 and leads to the next room's entrance.

    Lava ends the episode. An episode has six steps for each room, and each room has a safe path of four.
    The paper gives no layouts, so these are drawn from ``layout_seed``.

    :param lava_share: The chance that a cell off the safe path is lava.
    :param stall_probability: The chance that a move has no effect.
    """

    def __init__(
        self,
        n_rooms: int = 5,
        layout_seed: int = 0,
        lava_share: float = 0.3,
        stall_probability: float = 0.01,
        render_mode: str | None = None,
    ) -> None:
        check_counts(n_rooms=n_rooms)
        rng = np.random.RandomState(layout_seed)
        self.lava = rng.random_sample((n_rooms, ROOM_SIDE, ROOM_SIDE)) < lava_share
        #: The row of each room's safe path in each column. It starts at the entrance and ends at the exit.
        self.paths = rng.randint(ROOM_SIDE, size=(n_rooms, ROOM_SIDE))
        for column in range(1, ROOM_SIDE):
            self.paths[:, column] = (self.paths[:, column - 1] + rng.randint(-1, 2, n_rooms)).clip(0, ROOM_SIDE - 1)
        rooms = np.arange(n_rooms)
        self.lava[rooms[:, None], self.paths, np.arange(ROOM_SIDE)] = False
        picture = np.where(self.lava[..., None], COLOURS["lava"], COLOURS["floor"]).astype(np.uint8)
        picture[rooms, self.paths[:, -1], -1] = COLOURS["goal"]
        super().__init__(np.concatenate(picture, axis=1), len(MOVES), n_rooms * STEPS_PER_ROOM, render_mode)
        self._start, self._stall_probability = int(self.paths[0, 0]), stall_probability

    def _move(self, action: int) -> tuple[float, bool]:
        if self.np_random.random() < self._stall_probability:
            return 0.0, False
        room, (column, row) = self._solved, divmod(self._cell % ROOM_SIDE**2, ROOM_SIDE)
        down, right = MOVES[action]
        row, column = min(max(row + down, 0), ROOM_SIDE - 1), min(max(column + right, 0), ROOM_SIDE - 1)
        self._cell = (room * ROOM_SIDE + column) * ROOM_SIDE + row
        if column < ROOM_SIDE - 1 or row != self.paths[room, -1]:
            return 0.0, bool(self.lava[room, row, column])
        self._solved += 1
        if self._solved < len(self.paths):
            self._cell = self._solved * ROOM_SIDE**2 + int(self.paths[self._solved, 0])
        return ROOM_REWARD, self._solved == len(self.paths)
