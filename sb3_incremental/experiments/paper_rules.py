"""The DAE paper's rules, where this package's defaults depart from them."""

from sb3_incremental.zoo.keys import Config

#: Options of the DAE strategy.
PAPER_DAE: Config = {"paper_rule": True, "learning_rate": 1e-3}
#: Old transitions stay in replay as they are, and a growth brings no extra updates and no forced tries of new actions.
PAPER_GROWTH: Config = {"old_replay": "keep"}
#: The range of values in Rainbow's paper, which suits Atari's clipped rewards.
PAPER_VALUE_RANGE: Config = {"v_min": -10.0, "v_max": 10.0}
