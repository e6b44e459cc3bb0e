"""Growth triggers and evaluation at the model's stage."""

from sb3_incremental.callbacks.evaluation import StageEvalCallback, evaluate
from sb3_incremental.callbacks.triggers import ExpandAtSteps, ExpandOnInfo, ExpandOnSuccess, ExpandWhen

__all__ = ["ExpandAtSteps", "ExpandOnInfo", "ExpandOnSuccess", "ExpandWhen", "StageEvalCallback", "evaluate"]
