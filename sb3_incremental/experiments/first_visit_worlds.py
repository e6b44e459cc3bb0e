"""The four worlds of the DAE paper's Fig. 7, each with a map on which the agent can be located."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

MOUNTAIN_CAR_BINS = 12


class Position(NamedTuple):
    """The agent's coordinates, scaled to [0, 1], and its row and column on the map."""

    coordinates: np.ndarray
    cell: tuple[int, ...]


class World(NamedTuple):
    """Both functions take the unwrapped env. ``open_cells`` gives the map, which is True where the agent may be.

    :param layout_seed: For a world whose seed draws its layout, since the protocol has only one.
    """

    env_id: str
    steps: int
    locate: Callable[[Any], Position]
    open_cells: Callable[[Any], np.ndarray]
    n_seeds: int = 50
    layout_seed: int | None = None


def _in_grid(env: Any) -> Position:
    return Position(env.cell / (env.size - 1), tuple(env.cell))


def _whole_grid(env: Any) -> np.ndarray:
    return np.ones((env.size, env.size), bool)


def _in_valley(env: Any) -> Position:
    space = env.observation_space
    scaled = (np.array(env.state) - space.low) / (space.high - space.low)
    place, speed = scaled
    # High speeds are at the top of the map.
    bins = (MOUNTAIN_CAR_BINS * np.array([1 - speed, place])).astype(int)
    return Position(scaled, tuple(bins.clip(0, MOUNTAIN_CAR_BINS - 1)))


def _whole_valley(env: Any) -> np.ndarray:
    return np.ones((MOUNTAIN_CAR_BINS, MOUNTAIN_CAR_BINS), bool)


def _in_rooms(env: Any) -> Position:
    x, y = env.agent_pos
    coordinates = np.array([x / (env.width - 1), y / (env.height - 1), env.agent_dir / 3])
    return Position(coordinates, (y, x))


def _rooms_and_doors(env: Any) -> np.ndarray:
    cells = np.zeros((env.height, env.width), bool)
    for room in env.rooms:
        x, y = room.top
        width, height = room.size
        cells[y + 1 : y + height - 1, x + 1 : x + width - 1] = True
    # The first room has no door by which it is entered.
    for room in env.rooms[1:]:
        x, y = room.entryDoorPos
        cells[y, x] = True
    return cells


WORLDS = {
    "MountainCar": World("MountainCar-v0", 5000, _in_valley, _whole_valley),
    "GridWorld": World("GridWorld-v0", 5000, _in_grid, _whole_grid),
    "Labyrinth": World("Labyrinth-v0", 700, _in_grid, _whole_grid),
    "MultiRoom": World(
        "minigrid:MiniGrid-MultiRoom-N6-v0", 20_000, _in_rooms, _rooms_and_doors, n_seeds=10, layout_seed=0
    ),
}
