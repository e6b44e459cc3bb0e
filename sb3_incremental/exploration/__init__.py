"""Exploration strategies: one small interface, and one file for each strategy. Knows no agent."""

from sb3_incremental.exploration.argmin_q import ArgminQ
from sb3_incremental.exploration.base import Exploration, ExplorationSpec, Outcome, Setting, Situation, make_exploration
from sb3_incremental.exploration.combined import Combined
from sb3_incremental.exploration.dae import DAE
from sb3_incremental.exploration.epsilon_greedy import EpsilonGreedy
from sb3_incremental.exploration.explorer import Explorer
from sb3_incremental.exploration.ez_greedy import EZGreedy
from sb3_incremental.exploration.frontier import Frontier
from sb3_incremental.exploration.m_stage import MStage, m_stage_epsilon
from sb3_incremental.exploration.meta_policy import MetaPolicy
from sb3_incremental.exploration.noisy_nets import NoisyNets
from sb3_incremental.exploration.rnd import RND
from sb3_incremental.exploration.softmax import Softmax
from sb3_incremental.exploration.ucb import UCB
from sb3_incremental.exploration.vdbe import VDBE

__all__ = [
    "DAE",
    "RND",
    "UCB",
    "VDBE",
    "ArgminQ",
    "Combined",
    "EZGreedy",
    "EpsilonGreedy",
    "Exploration",
    "ExplorationSpec",
    "Explorer",
    "Frontier",
    "MStage",
    "MetaPolicy",
    "NoisyNets",
    "Outcome",
    "Setting",
    "Situation",
    "Softmax",
    "m_stage_epsilon",
    "make_exploration",
]
