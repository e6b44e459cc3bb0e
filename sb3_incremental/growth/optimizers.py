"""Keeping an optimiser's state through growth, and giving new weights a normal step size."""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from torch import nn
from torch.optim import Optimizer

from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import Moves, widen

# The state entry that holds the optimiser step at which each weight of a tensor was added.
BORN = "born"
# State that steps are divided or scaled by. Starting it at zero would make the first steps huge.
STEP_SCALES = {"exp_avg_sq", "square_avg", "sum", "exp_inf", "acc_delta", "step_size"}
# A weight is mature once its own bias correction is within this much of 1.
MATURITY_TOLERANCE = 0.1


def grow_optimizer(old: Optimizer, old_network: nn.Module, new_network: nn.Module, moves: Moves) -> Optimizer:
    """An optimiser like ``old`` for ``new_network``. Each old weight keeps its state."""
    old_parameters = dict(old_network.named_parameters())
    group_of = {parameter: number for number, group in enumerate(old.param_groups) for parameter in group["params"]}
    groups = [{**group, "params": []} for group in old.param_groups]
    states = {}
    for name, parameter in new_network.named_parameters():
        before = old_parameters.get(name)
        if before is None:
            groups[0]["params"].append(parameter)
        elif before in group_of:
            groups[group_of[before]]["params"].append(parameter)
            state = dict(old.state.get(before, {}))
            for axis, placement in moves[name].items() if state else ():
                state = _widen_state(state, before.ndim, axis, placement, isinstance(old, th.optim.Adam))
            states[parameter] = state
    accepted = inspect.signature(type(old)).parameters
    new = type(old)(groups, **{name: value for name, value in old.defaults.items() if name in accepted})
    new.state.update({parameter: state for parameter, state in states.items() if state})
    return new


def _widen_state(state: dict, ndim: int, axis: int, placement: Placement, is_adam: bool) -> dict:
    grown = dict(state)
    for name, value in state.items():
        if (
            name != BORN
            and isinstance(value, th.Tensor)
            and value.ndim == ndim
            and value.shape[axis] == len(placement.index)
        ):
            is_scale = name in STEP_SCALES and not is_adam
            grown[name] = widen(value, axis, placement, value.mean(dim=axis, keepdim=True) if is_scale else 0.0)
    if is_adam and (BORN in state or len(placement.added)):
        # Kept as small as broadcasting allows: one number for each row, or each column.
        born = state.get(BORN, state["exp_avg"].new_zeros([1] * ndim))
        born = born.expand([len(placement.index) if dim == axis else -1 for dim in range(ndim)])
        grown[BORN] = widen(born, axis, placement, float(state["step"]))
    return grown


class YoungWeights:
    """Makes Adam step newly added weights as a new optimiser would.

    Adam counts steps for a whole tensor, so weights that join late miss their bias correction and
    take steps of 3 to 7 times the learning rate. This rescales each step by the missing factor.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._tensors = []
        self._steps_left = 0.0
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                state = optimizer.state.get(parameter, {})
                if BORN not in state:
                    continue
                factors = _bias_corrections(*group["betas"]).to(parameter)
                steps_left = len(factors) - (float(state["step"]) - float(state[BORN].max()))
                if steps_left > 0:
                    self._tensors.append((parameter, state, factors))
                    self._steps_left = max(self._steps_left, steps_left)
                else:
                    del state[BORN]

    def count_step(self) -> None:
        self._steps_left -= 1

    def all_mature(self) -> bool:
        """Whether there were young weights, and none needs correcting any more."""
        return bool(self._tensors) and self._steps_left <= 0

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Wrap the optimiser's step in this."""
        before = [parameter.detach().clone() for parameter, _, _ in self._tensors]
        yield
        for (parameter, state, factors), start in zip(self._tensors, before, strict=True):
            step, last = state["step"].to(parameter.device), len(factors) - 1
            own = factors.take((step - state[BORN]).clamp_(max=last).long())
            shared = factors.take(step.clamp(max=last).long())
            parameter.detach().lerp_(start, (shared - own).div_(shared))


def _bias_corrections(beta1: float, beta2: float) -> th.Tensor:
    """Adam's factor on the step size, by the age of a weight. The last entry, 1, stands for all later ages."""
    maturity = math.log(2 * MATURITY_TOLERANCE) / math.log(max(beta1, beta2, 0.5))
    ages = th.arange(math.ceil(maturity) + 1, dtype=th.float64).clamp(min=1)
    return th.cat([(1 - beta2**ages).sqrt() / (1 - beta1**ages), th.ones(1, dtype=th.float64)])
