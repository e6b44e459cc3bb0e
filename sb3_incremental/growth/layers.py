"""Moving a trained network's weights into a larger, freshly built one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch as th
from torch import nn

from sb3_incremental.growth.change import GrowthError, Placement
from sb3_incremental.networks.heads import Dueling, input_layers, output_layer

# "safe" keeps the growth guarantees. The others reproduce the DAE paper's text and its authors' code.
NEW_WEIGHTS = ("safe", "paper", "authors")
PAPER_OUTPUT_STD = 0.01

# For each tensor of a network, by name: the placement along each axis that grew.
Moves = dict[str, dict[int, Placement]]


@dataclass(frozen=True)
class NewRows:
    """How the output rows of new actions start.

    :param source: The old action to copy, in the old numbering. None takes the mean of them all.
    :param bias_shift: Added to the bias; a tensor has one value for each output of an action.
    :param copies: As in :class:`Growth`. These are exact, whatever the other fields say.
    :param blank_biases: A bias for each action. New rows then have no weights, and owe nothing to the old ones.
    """

    source: int | None = None
    bias_shift: float | th.Tensor = 0.0
    copies: Mapping[int, int] = field(default_factory=dict)
    blank_biases: th.Tensor | None = None


def widen(old: th.Tensor, axis: int, placement: Placement, fill: th.Tensor | float = 0.0) -> th.Tensor:
    """``old`` in its new places along ``axis``, and ``fill`` everywhere else."""
    shape = (*old.shape[:axis], placement.size, *old.shape[axis + 1 :])
    filled = old.new_empty(shape).copy_(th.as_tensor(fill))
    return filled.index_copy_(axis, th.as_tensor(placement.index, device=old.device), old)


@th.no_grad()
def transplant(
    old: nn.Module,
    new: nn.Module,
    head: nn.Module,
    features: Placement,
    actions: Placement,
    rows: NewRows,
    *,
    readers: Mapping[nn.Module, Placement] | None = None,
    new_weights: str = "safe",
) -> Moves:
    """Give ``new`` the weights of ``old``. Layers that ``old`` lacks keep their initial ones.

    :param head: The part of ``new`` that turns features into outputs for each action.
    :param readers: Other layers of ``new`` whose inputs have moved.
    """
    inputs = {**(readers or {}), **dict.fromkeys(input_layers(head), features)}
    old_tensors = old.state_dict(keep_vars=True)
    moves: Moves = {}
    for name, target in new.state_dict(keep_vars=True).items():
        if name not in old_tensors:
            continue
        layer_name, _, kind = name.rpartition(".")
        layer, value, axes = new.get_submodule(layer_name), old_tensors[name], {}
        if layer in inputs and value.ndim > 1 and inputs[layer].changes:
            axes[1] = _fitting(inputs[layer], value.shape[1], new, name)
            keeps_fresh = new_weights != "safe" or kind.endswith("sigma")
            if new_weights == "paper" and kind == "weight":
                nn.init.kaiming_normal_(target)
            value = widen(value, 1, axes[1], target[: len(value)] if keeps_fresh else 0.0)
        if layer is output_layer(head) and actions.changes:
            axes[0] = _fitting(actions.tiled(len(value) // len(actions.index)), len(value), new, name)
            value = _add_actions(value, target, kind, actions, rows, new_weights)
        if isinstance(layer, Dueling):
            value = widen(value, 0, actions)
        if value.shape != target.shape:
            raise _misfit(new, name)
        target.copy_(value).requires_grad_(old_tensors[name].requires_grad)
        moves[name] = axes
    return moves


def _add_actions(
    old: th.Tensor, fresh: th.Tensor, kind: str, actions: Placement, rows: NewRows, new_weights: str
) -> th.Tensor:
    by_action = old.unflatten(0, (-1, len(actions.index)))
    fill = fresh.unflatten(0, (-1, actions.size))
    if not kind.endswith("sigma") and new_weights == "safe":
        fill = by_action.mean(dim=1, keepdim=True) if rows.source is None else by_action[:, [rows.source]]
        if kind == "bias":
            fill = fill + th.as_tensor(rows.bias_shift, device=old.device).reshape(-1, 1)
    elif not kind.endswith("sigma") and new_weights == "paper":
        fill = th.randn_like(fill) * PAPER_OUTPUT_STD
    grown = widen(by_action, 1, actions, fill)
    for action, source in rows.copies.items():
        grown[:, action] = grown[:, source]
    return grown.flatten(0, 1)


def _fitting(placement: Placement, old_size: int, network: nn.Module, name: str) -> Placement:
    if len(placement.index) != old_size:
        raise _misfit(network, name)
    return placement


def _misfit(network: nn.Module, name: str) -> GrowthError:
    owner = network.get_submodule("features_extractor" if name.startswith("features_extractor") else "")
    return GrowthError(
        f"Cannot grow {type(owner).__name__}: the shape of {name} depends on the spaces in an unknown way. "
        "Only layers that read the observation directly, and the last one, may change size."
    )
