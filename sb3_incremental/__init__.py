"""DQN-family agents for Stable-Baselines3 that grow with their task."""

from sb3_incremental.agents.dqn import IncrementalDQN
from sb3_incremental.agents.qrdqn import IncrementalQRDQN
from sb3_incremental.agents.rainbow import IncrementalRainbow
from sb3_incremental.agents.to_sb3 import export_to_sb3
from sb3_incremental.agents.with_strategy import DAEDQN, DAEQRDQN, DAERainbow, MStageDQN, MStageQRDQN
from sb3_incremental.callbacks import (
    ExpandAtSteps,
    ExpandOnInfo,
    ExpandOnSuccess,
    ExpandWhen,
    StageEvalCallback,
    evaluate,
)
from sb3_incremental.envs import (
    ExpandingActions,
    ExpandingObservations,
    MaskFromInfo,
    make_atari_vec_env,
    make_incremental_atari_env,
)
from sb3_incremental.exploration import DAE, EpsilonGreedy, Exploration, MStage, m_stage_epsilon
from sb3_incremental.export import export_policy
from sb3_incremental.growth.change import GrowthError
from sb3_incremental.stock import expand

__version__ = "0.1.0"

__all__ = [
    "DAE",
    "DAEDQN",
    "DAEQRDQN",
    "DAERainbow",
    "EpsilonGreedy",
    "ExpandAtSteps",
    "ExpandOnInfo",
    "ExpandOnSuccess",
    "ExpandWhen",
    "ExpandingActions",
    "ExpandingObservations",
    "Exploration",
    "GrowthError",
    "IncrementalDQN",
    "IncrementalQRDQN",
    "IncrementalRainbow",
    "MStage",
    "MStageDQN",
    "MStageQRDQN",
    "MaskFromInfo",
    "StageEvalCallback",
    "evaluate",
    "expand",
    "export_policy",
    "export_to_sb3",
    "m_stage_epsilon",
    "make_atari_vec_env",
    "make_incremental_atari_env",
]
