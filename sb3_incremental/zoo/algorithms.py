"""The names that ``--algo`` takes."""

from rl_zoo3.utils import ALGOS
from sb3_contrib import MaskablePPO
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_incremental import (
    DAEDQN,
    DAEQRDQN,
    DAERainbow,
    IncrementalDQN,
    IncrementalQRDQN,
    IncrementalRainbow,
    MStageDQN,
    MStageQRDQN,
)
from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.names import unknown

#: The agents of this package.
ALGORITHMS: dict[str, type[IncrementalAgent]] = {
    "dae_dqn": DAEDQN,
    "dae_qrdqn": DAEQRDQN,
    "dae_rainbow": DAERainbow,
    "mstage_dqn": MStageDQN,
    "mstage_qrdqn": MStageQRDQN,
    "incremental_dqn": IncrementalDQN,
    "incremental_qrdqn": IncrementalQRDQN,
    "incremental_rainbow": IncrementalRainbow,
}
STOCK_ALGORITHMS: dict[str, type[BaseAlgorithm]] = {**ALGOS, "maskable_ppo": MaskablePPO}
ALL_ALGORITHMS: dict[str, type[BaseAlgorithm]] = {**ALGORITHMS, **STOCK_ALGORITHMS}


def algorithm_name(text: str) -> str:
    """The name under which an algorithm is listed, whatever the letter case of ``text``."""
    name = text.lower().replace("-", "_")
    if name not in ALL_ALGORITHMS:
        raise unknown("algorithm", text, ALL_ALGORITHMS)
    return name


def family_of(algo: str) -> str:
    """The algorithm that this one is a variant of, such as ``dqn``, ``qrdqn``, ``rainbow`` or ``ppo``."""
    if algo in ALGORITHMS or algo == "maskable_ppo":
        return algo.rpartition("_")[2]
    return algo
