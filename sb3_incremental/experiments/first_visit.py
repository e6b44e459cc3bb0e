"""The DAE paper's Fig. 7: how soon pure exploration first reaches each state."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_incremental.experiments import first_visit_report
from sb3_incremental.experiments.report import Report, require, run_all
from sb3_incremental.exploration import EpsilonGreedy, Explorer, EZGreedy, Situation
from sb3_incremental.exploration.base import best_actions
from sb3_incremental.zoo.flags import count

SEEDS = range(100, 150)
MOUNTAIN_CAR_BINS = 12
LAYOUT_SEED = 0
AUTHORS_EXPLORER: dict[str, Any] = dict(net_arch=(512, 512), learning_rate=1e-4, update_every=1)


@dataclass(eq=False)
class AuthorsExplorer(Explorer, is_base=True):
    """The rule in the authors' code for this figure: take Φ's likeliest action, and make it less likely."""

    @staticmethod
    def _explorer_loss(logits: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return -F.cross_entropy(logits, actions)

    def exploratory_actions(self, situation: Situation) -> np.ndarray:
        return best_actions(self.explorer.logits(situation.features), situation.masks)


METHODS = {
    "epsilon_greedy": EpsilonGreedy(),
    "ez_greedy": EZGreedy(),
    "explorer": Explorer(**AUTHORS_EXPLORER),
    "authors_explorer": AuthorsExplorer(**AUTHORS_EXPLORER),
}


class World(NamedTuple):
    """``locate(env)`` gives the agent's coordinates, scaled to [0, 1], and its row and column on the map.

    ``open_cells(env)`` is the map: True where the agent may be.
    """

    env_id: str
    steps: int
    most_seeds: int
    locate: Callable[[Any], tuple[Any, Any]]
    open_cells: Callable[[Any], np.ndarray]


def _in_grid(env: Any) -> tuple[Any, Any]:
    return env.cell / (env.size - 1), env.cell


def _in_valley(env: Any) -> tuple[Any, Any]:
    space = env.observation_space
    scaled = (np.array(env.state) - space.low) / (space.high - space.low)
    return scaled, (MOUNTAIN_CAR_BINS * np.array([1 - scaled[1], scaled[0]])).astype(int).clip(0, MOUNTAIN_CAR_BINS - 1)


def _in_rooms(env: Any) -> tuple[Any, Any]:
    x, y = env.agent_pos
    return (x / (env.width - 1), y / (env.height - 1), env.agent_dir / 3), (y, x)


def _whole_grid(env: Any) -> np.ndarray:
    return np.ones((env.size, env.size), bool)


def _rooms_and_doors(env: Any) -> np.ndarray:
    cells = np.zeros((env.height, env.width), bool)
    for number, room in enumerate(env.rooms):
        (x, y), (width, height) = room.top, room.size
        cells[y + 1 : y + height - 1, x + 1 : x + width - 1] = True
        if number:
            cells[room.entryDoorPos[::-1]] = True
    return cells


WORLDS = {
    "MountainCar": World("MountainCar-v0", 5000, 50, _in_valley, lambda env: np.ones((MOUNTAIN_CAR_BINS,) * 2, bool)),
    "GridWorld": World("GridWorld-v0", 5000, 50, _in_grid, _whole_grid),
    "Labyrinth": World("Labyrinth-v0", 700, 50, _in_grid, _whole_grid),
    "MultiRoom": World("minigrid:MiniGrid-MultiRoom-N6-v0", 20_000, 10, _in_rooms, _rooms_and_doors),
}


def first_visits(world: str, method: str, steps: int, seed: int) -> np.ndarray:
    """The map, with the step that first reached each cell, ``steps + 1`` if none did, and -1 for walls.

    There is no time limit: an episode starts again only at a goal.
    """
    env_id, _, _, locate, open_cells = WORLDS[world]
    env = gym.make(env_id).unwrapped
    # MultiRoom's seed draws its layout, and the protocol has one.
    layout_seed = LAYOUT_SEED if world == "MultiRoom" else None
    env.reset(seed=seed if layout_seed is None else layout_seed)
    visits = np.where(open_cells(env), steps + 1, -1)
    coordinates, cell = locate(env)
    visits[tuple(cell)] = 0
    th.manual_seed(seed)
    strategy = replace(METHODS[method])
    strategy.setup(int(env.action_space.n), len(coordinates), 1, np.random.default_rng(seed), fast=True)  # type: ignore[attr-defined]
    situation: Any = SimpleNamespace(episode_steps=np.zeros(1, int), masks=None, scheduled_epsilon=1.0)
    for step in range(1, steps + 1):
        situation.features = np.array([coordinates], np.float32)
        outcome: Any = SimpleNamespace(actions=strategy.act(situation))
        terminated = env.step(outcome.actions[0])[2]
        strategy.observe(situation, outcome)
        coordinates, cell = locate(env)
        visits[tuple(cell)] = min(visits[tuple(cell)], step)
        situation.episode_steps += 1
        if terminated:
            env.reset(seed=layout_seed)
            coordinates, situation.episode_steps[0] = locate(env)[0], 0
    return visits


def run(world: str, method: str, steps: int, seeds: list[int]) -> dict[str, Any]:
    return {"first_visits": [first_visits(world, method, steps, seed).tolist() for seed in seeds]}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS), metavar="WORLD", help="%(choices)s")
    add("--budget", type=count, help="steps of a run; by default the paper's for each world")


def measure(options: Namespace) -> Report:
    if "MultiRoom" in options.worlds:
        require("minigrid", "MultiRoom")
    jobs = [
        dict(
            world=name,
            method=method,
            steps=options.budget or WORLDS[name].steps,
            seeds=options.seeds[: WORLDS[name].most_seeds],
        )
        for name in options.worlds
        for method in METHODS
    ]
    runs = run_all(run, jobs, options)
    return Report(first_visit_report.table(runs), {"first-visits": first_visit_report.figure(runs)})
