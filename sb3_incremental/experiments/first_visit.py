"""The DAE paper's Fig. 7: how soon pure exploration first reaches each state."""

from argparse import ArgumentParser, Namespace
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_incremental.experiments import first_visit_report
from sb3_incremental.experiments.first_visit_worlds import WORLDS
from sb3_incremental.experiments.flags import add_budget, add_selection
from sb3_incremental.experiments.report import Report, first_seeds, require, run_all
from sb3_incremental.exploration import EpsilonGreedy, Explorer, EZGreedy, Situation
from sb3_incremental.exploration.base import best_actions
from sb3_incremental.jobs import Job

SEEDS = range(100, 150)
AUTHORS_EXPLORER: dict[str, Any] = dict(net_arch=(512, 512), learning_rate=1e-4, update_every=1, paper_rule=True)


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


def first_visits(world_name: str, method: str, steps: int, seed: int) -> np.ndarray:
    """The map, with the step that first reached each cell, ``steps + 1`` if none did, and -1 for walls.

    There is no time limit: an episode starts again only at a goal.
    """
    world = WORLDS[world_name]
    env: Any = gym.make(world.env_id).unwrapped
    env.reset(seed=seed if world.layout_seed is None else world.layout_seed)
    visits = np.where(world.open_cells(env), steps + 1, -1)
    position = world.locate(env)
    visits[position.cell] = 0

    th.manual_seed(seed)
    strategy = replace(METHODS[method])
    strategy.setup(int(env.action_space.n), len(position.coordinates), 1, np.random.default_rng(seed), fast=True)
    # There is no learner, and at ε = 1 these strategies ask for no values.
    situation: Any = SimpleNamespace(episode_steps=np.zeros(1, int), masks=None, scheduled_epsilon=1.0)
    for step in range(1, steps + 1):
        situation.features = np.array([position.coordinates], np.float32)
        outcome: Any = SimpleNamespace(actions=strategy.act(situation))
        _, _, terminated, _, _ = env.step(outcome.actions[0])
        strategy.observe(situation, outcome)
        position = world.locate(env)
        visits[position.cell] = min(visits[position.cell], step)
        situation.episode_steps += 1
        if terminated:
            env.reset(seed=world.layout_seed)
            position = world.locate(env)
            situation.episode_steps[0] = 0
    return visits


def run(world: str, method: str, steps: int, seeds: list[int]) -> Job:
    return {"first_visits": [first_visits(world, method, steps, seed).tolist() for seed in seeds]}


def add_arguments(parser: ArgumentParser) -> None:
    add_selection(parser, "--worlds", WORLDS)
    add_budget(parser, "steps of a run; by default the paper's for each world")


def measure(options: Namespace) -> Report:
    if "MultiRoom" in options.worlds and not options.redraw:
        require("minigrid", "MultiRoom")
    jobs = []
    for name in options.worlds:
        steps = options.budget or WORLDS[name].steps
        seeds = first_seeds(options, WORLDS[name].n_seeds)
        jobs += [dict(world=name, method=method, steps=steps, seeds=seeds) for method in METHODS]
    runs = run_all(run, jobs, options)
    return Report(first_visit_report.table(runs), {"first-visits": first_visit_report.figure(runs)})
