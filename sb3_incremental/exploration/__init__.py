"""Exploration strategies: one small interface, and one file for each strategy. Knows no agent."""

from sb3_incremental.exploration.base import Exploration, ExplorationSpec, Outcome, Setting, Situation, make_exploration
from sb3_incremental.exploration.dae import DAE
from sb3_incremental.exploration.epsilon_greedy import EpsilonGreedy
from sb3_incremental.exploration.m_stage import MStage, m_stage_epsilon

__all__ = [
    "DAE",
    "EpsilonGreedy",
    "Exploration",
    "ExplorationSpec",
    "MStage",
    "Outcome",
    "Setting",
    "Situation",
    "m_stage_epsilon",
    "make_exploration",
]
