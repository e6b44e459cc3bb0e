"""Grids with no reward, in which to measure how quickly a strategy visits every cell."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_incremental.bounds import check_counts

#: Up, down, left and right, as changes of the row and the column.
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
CELL_PIXELS = 8
COLOURS = {"floor": (225, 225, 225), "wall": (40, 40, 40), "agent": (40, 100, 200)}


class GridWorld(gym.Env):
    """An open square, entered at the middle of its top row. Episodes never end.

    The observation is the row and the column, each scaled to [0, 1].
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 8}  # type: ignore[misc]

    def __init__(self, size: int = 23, render_mode: str | None = None) -> None:
        check_counts(size=size)
        self.size, self.render_mode = size, render_mode
        self.observation_space, self.action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(len(MOVES))
        #: Cells have odd rows and columns here, and what lies between two of them may be a wall.
        self.walls = np.pad(np.zeros((2 * size - 1, 2 * size - 1), bool), 1, constant_values=True)
        self.cell = self._start = np.array([0, size // 2])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = self._start
        return self._observation(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self.walls[tuple(2 * self.cell + 1 + MOVES[action])]:
            self.cell = self.cell + MOVES[action]
        return self._observation(), 0.0, False, False, {}

    def _observation(self) -> np.ndarray:
        return (self.cell / max(self.size - 1, 1)).astype(np.float32)

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        picture = np.where(self.walls[..., None], COLOURS["wall"], COLOURS["floor"]).astype(np.uint8)
        picture[tuple(2 * self.cell + 1)] = COLOURS["agent"]
        return picture.repeat(CELL_PIXELS, axis=0).repeat(CELL_PIXELS, axis=1)


class Labyrinth(GridWorld):
    """A maze with one path between any two cells, entered at its top left. ``layout_seed`` draws it."""

    def __init__(self, size: int = 5, layout_seed: int = 0, render_mode: str | None = None) -> None:
        super().__init__(size, render_mode)
        self.cell = self._start = np.zeros(2, int)
        rng, path = np.random.RandomState(layout_seed), [np.ones(2, int)]
        self.walls[:] = True
        # A depth-first walk that digs into cells which are still solid.
        while path:
            self.walls[tuple(path[-1])] = False
            ahead = [path[-1] + 2 * move for move in MOVES]
            solid = [cell for cell in ahead if cell.min() > 0 and cell.max() < 2 * size and self.walls[tuple(cell)]]
            if solid:
                path.append(solid[rng.randint(len(solid))])
                self.walls[tuple((path[-2] + path[-1]) // 2)] = False
            else:
                path.pop()
