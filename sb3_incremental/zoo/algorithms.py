"""The names that ``--algo`` takes."""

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


def algorithm_name(text: str) -> str:
    name = text.lower().replace("-", "_")
    if name not in ALGORITHMS:
        raise unknown("algorithm", text, ALGORITHMS)
    return name


def family_of(algo: str) -> str:
    """``dqn``, ``qrdqn`` or ``rainbow``."""
    return algo.rpartition("_")[2]
