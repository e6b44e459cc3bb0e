"""Keeping an optimiser's state through growth, and giving new weights a normal step size."""

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch as th
from torch.optim import Optimizer

from sb3_incremental.growth.placement import Placement, carry_tensor
from sb3_incremental.signatures import signature_of

# The state entry that holds the optimiser step at which each weight of a tensor was added.
BORN = "born"
# State that steps are divided or scaled by. Starting it at zero would make the first steps huge.
STEP_SCALES = {"exp_avg_sq", "square_avg", "sum", "exp_inf", "acc_delta", "step_size"}
# A weight is mature once its own bias correction is within this much of 1.
MATURITY_TOLERANCE = 0.1


class Move(NamedTuple):
    """The old tensor that a new one was filled from, and the placement along each axis that changed."""

    source: th.Tensor
    axes: Mapping[int, Placement]


def carried_optimizer(
    old: Optimizer, parameters: Iterable[th.Tensor], moves: Mapping[th.Tensor, Move], corrects_young: bool
) -> Optimizer:
    """An optimiser like ``old`` for these parameters. Each old weight keeps its group and its state."""
    group_of = {parameter: number for number, group in enumerate(old.param_groups) for parameter in group["params"]}
    groups = [{**group, "params": []} for group in old.param_groups]
    counts_ages = corrects_young and isinstance(old, th.optim.Adam)
    states = {}
    for parameter in parameters:
        if parameter not in moves:
            groups[0]["params"].append(parameter)
            continue
        source, axes = moves[parameter]
        if source not in group_of:
            continue
        groups[group_of[source]]["params"].append(parameter)
        if old.state.get(source):
            states[parameter] = {name: _copied(value) for name, value in old.state[source].items()}
            for axis, placement in axes.items():
                states[parameter] = _carried_state(states[parameter], source.ndim, axis, placement, counts_ages)
    accepted = signature_of(type(old)).parameters
    new = type(old)(groups, **{name: value for name, value in old.defaults.items() if name in accepted})
    new.state.update(states)
    return new


def _copied(value: Any) -> Any:
    return value.clone() if isinstance(value, th.Tensor) else value


def _carried_state(state: dict[str, Any], ndim: int, axis: int, placement: Placement, counts_ages: bool) -> dict:
    carried = dict(state)
    for name, value in state.items():
        is_per_weight = isinstance(value, th.Tensor) and value.ndim == ndim and value.shape[axis] == placement.old_size
        if name == BORN or not is_per_weight:
            continue
        starts_at_mean = name in STEP_SCALES and not counts_ages
        fill = value.mean(dim=axis, keepdim=True) if starts_at_mean else 0.0
        carried[name] = carry_tensor(value, axis, placement, fill)
    if counts_ages and (BORN in state or len(placement.added)):
        # Kept as small as broadcasting allows: one number for each row, or each column.
        born = state.get(BORN, state["exp_avg"].new_zeros([1] * ndim))
        born = born.expand([placement.old_size if dim == axis else -1 for dim in range(ndim)])
        carried[BORN] = carry_tensor(born, axis, placement, float(state["step"]))
    return carried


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
            step = state["step"].to(parameter.device)
            last = len(factors) - 1
            own = factors[(step - state[BORN]).clamp_(max=last).long()]
            shared = factors[step.clamp(max=last).long().reshape(1)]
            parameter.detach().lerp_(start, (shared - own).div_(shared))


@cache
def _bias_corrections(beta1: float, beta2: float) -> th.Tensor:
    """Adam's factor on the step size, by the age of a weight. The last entry, 1, stands for all later ages."""
    maturity = math.log(2 * MATURITY_TOLERANCE) / math.log(max(beta1, beta2, 0.5))
    ages = th.arange(math.ceil(maturity) + 1, dtype=th.float64).clamp(min=1)
    return th.cat([(1 - beta2**ages).sqrt() / (1 - beta1**ages), th.ones(1, dtype=th.float64)])
