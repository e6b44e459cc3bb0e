"""Moving a trained network's weights into a freshly built one of another size."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch as th
from torch import nn
from torch.optim import Optimizer

from sb3_incremental.growth.change import GrowthError
from sb3_incremental.growth.layers import PAPER_OUTPUT_STD, NewRows
from sb3_incremental.growth.optimizers import Move, carried_optimizer
from sb3_incremental.growth.placement import Placement, carry_tensor
from sb3_incremental.networks.heads import Dueling
from sb3_incremental.networks.norms import WideningLayerNorm

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
#: Layers that weigh the columns of their input.
WEIGHING_LAYERS = (nn.Linear, *CONVOLUTIONS, nn.RNNBase, nn.RNNCellBase)
BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def column_axis(layer: nn.Module) -> int:
    """The axis of a layer's input along which it has weights."""
    return 1 if isinstance(layer, (*CONVOLUTIONS, *BATCH_NORMS)) else -1


class Fold(NamedTuple):
    """A layer that has lost inputs, whose bias can stand in for what they added on average."""

    old_layer: nn.Module
    retired: th.Tensor
    #: The old weights of the retired inputs, in the rows of the new layer.
    weights: th.Tensor
    bias: th.Tensor
    unfolded_bias: th.Tensor

    @th.no_grad()
    def set_means(self, means: th.Tensor) -> None:
        """Take the old layer's inputs to have had these means."""
        self.bias.copy_(self.unfolded_bias + self.weights @ means.to(self.weights)[self.retired])


class Surgery:
    """Fills new modules from old ones, and remembers enough to carry an optimiser's state along.

    :param new_weights: One of ``NEW_WEIGHTS``.
    """

    def __init__(self, new_weights: str = "safe") -> None:
        self.new_weights = new_weights
        self.folds: list[Fold] = []
        #: Entries whose new entities are read with old weights, each with the placement of an entity's own features.
        self.entity_features: dict[str, Placement] = {}
        self._moves: dict[th.Tensor, Move] = {}
        self._left_fresh: set[th.Tensor] = set()

    def stack(
        self,
        old: nn.Module,
        new: nn.Module,
        inputs: Placement,
        outputs: Placement | None = None,
        rows: NewRows | None = None,
    ) -> Placement:
        """Move a sequence of dense layers, whose hidden ones may be wider. Returns the placement of what it gives.

        :param outputs: The placement of the actions that the last layer has rows for, if it has any.
        :param rows: How the rows of new actions start. By default they are zeros.
        """
        old_layers, new_layers = _in_order(old), _in_order(new)
        if list(map(type, old_layers)) != list(map(type, new_layers)):
            raise GrowthError("net_arch can widen the hidden layers, but their number must stay.")
        dense = [layer for layer in new_layers if isinstance(layer, nn.Linear | Dueling)]
        for old_layer, new_layer in zip(old_layers, new_layers, strict=True):
            if isinstance(old_layer, Dueling) and isinstance(new_layer, Dueling):
                assert outputs is not None
                return self._dueling(old_layer, new_layer, inputs, outputs, rows)
            if not (isinstance(old_layer, nn.Linear) and isinstance(new_layer, nn.Linear)):
                self.per_feature(old_layer, new_layer, inputs)
            elif outputs is not None and new_layer is dense[-1]:
                inputs = self._output_layer(old_layer, new_layer, inputs, outputs, rows)
            else:
                units = _wider(old_layer.out_features, new_layer.out_features)
                self.layer(old_layer, new_layer, inputs, units)
                inputs = units
        return inputs

    @th.no_grad()
    def layer(self, old: nn.Module, new: nn.Module, inputs: Placement, units: Placement | None = None) -> None:
        """Move one of the ``WEIGHING_LAYERS``. Old units ignore new inputs, and new units keep their random weights."""
        old_tensors = dict(old.named_parameters(recurse=False))
        for name, target in new.named_parameters(recurse=False):
            source = old_tensors[name]
            value: th.Tensor = source
            axes = {}
            if _weighs_inputs(name) and inputs.changes:
                _check_size(new, inputs, source.shape[1], target.shape[1])
                value = carry_tensor(value, 1, inputs, self._new_columns(name, target, len(source), inputs))
                axes[1] = inputs
            if units is not None and units.changes:
                value = carry_tensor(value, 0, units, target)
                axes[0] = units
            self._write(source, target, value, axes, type(new).__name__)
        self._prepare_folds(old, new, inputs, units)

    def _new_columns(self, name: str, fresh: th.Tensor, n_rows: int, inputs: Placement) -> th.Tensor | float:
        """The weights that old rows give to new inputs."""
        is_zero = self.new_weights == "safe" or isinstance(inputs, _Units)
        if is_zero and not name.endswith("sigma"):
            return 0.0
        if self.new_weights == "paper" and name == "weight":
            nn.init.kaiming_normal_(fresh)
        # An output layer may have fewer rows than it had.
        return fresh[th.arange(n_rows) % len(fresh)]

    def _prepare_folds(self, old: nn.Module, new: nn.Module, inputs: Placement, units: Placement | None) -> None:
        biases = dict(new.named_parameters(recurse=False))
        for name, weights in old.named_parameters(recurse=False):
            bias = biases.get(name.replace("weight", "bias"))
            if not len(inputs.retired) or not _weighs_inputs(name) or name.endswith("sigma") or bias is None:
                continue
            retired = th.as_tensor(inputs.retired, device=bias.device)
            # A convolution adds up a constant channel over its whole kernel.
            lost = weights[:, retired].reshape(len(weights), len(retired), -1).sum(dim=2)
            if units is not None:
                lost = carry_tensor(lost, 0, units)
            self.folds.append(Fold(old, retired, lost, bias, bias.clone()))

    @th.no_grad()
    def _output_layer(
        self, old: nn.Linear, new: nn.Linear, inputs: Placement, actions: Placement, rows: NewRows | None
    ) -> Placement:
        outputs = actions.tiled(max(old.out_features // actions.old_size, 1))
        _check_size(new, outputs, old.out_features, new.out_features)
        self.layer(old, new, inputs, outputs)
        if len(actions.added):
            for tensor, kind in self._rows_of(new):
                self._start_rows(tensor.unflatten(0, (-1, actions.size)), kind, actions, rows)
        return outputs

    def _rows_of(self, layer: nn.Linear) -> list[tuple[th.Tensor, str]]:
        """All that has a row for each output of a layer that has been moved, with the kind of each."""
        tensors: list[tuple[th.Tensor, str]] = [
            (tensor, name) for name, tensor in layer.named_parameters(recurse=False)
        ]
        for fold in self.folds:
            if fold.bias is layer.bias:
                tensors += [(fold.weights, "weight"), (fold.unfolded_bias, "bias")]
        return tensors

    def _start_rows(self, by_action: th.Tensor, kind: str, actions: Placement, rows: NewRows | None) -> None:
        added = th.as_tensor(actions.added, device=by_action.device)
        kept = by_action[:, th.as_tensor(actions.places, device=by_action.device)]
        if kind.endswith("sigma") or self.new_weights == "authors":
            pass
        elif self.new_weights == "paper":
            by_action[:, added] = th.randn_like(by_action[:, added]) * PAPER_OUTPUT_STD
        elif rows is None:
            by_action[:, added] = 0.0
        elif rows.blank_biases is not None:
            by_action[:, added] = rows.blank_biases[added] if kind == "bias" else 0.0
        else:
            start = kept.mean(dim=1, keepdim=True) if rows.source is None else kept[:, [rows.source]]
            if kind == "bias":
                start = start + th.as_tensor(rows.bias_shift, device=start.device).reshape(-1, 1)
            by_action[:, added] = start
        for action, source in rows.copies.items() if rows else ():
            by_action[:, action] = by_action[:, source]

    @th.no_grad()
    def _dueling(
        self, old: Dueling, new: Dueling, inputs: Placement, actions: Placement, rows: NewRows | None
    ) -> Placement:
        self.stack(old.value, new.value, inputs)
        self.tensor(old.centre, new.centre, {0: actions}, fill=0.0)
        hidden = self.stack(old.advantage[:-1], new.advantage[:-1], inputs)
        old_last, new_last = old.advantage[-1], new.advantage[-1]
        assert isinstance(old_last, nn.Linear) and isinstance(new_last, nn.Linear)
        outputs = self._output_layer(old_last, new_last, hidden, actions, rows)
        if old.centre[actions.retired].any():
            shares = old.centre[actions.retired] / (1 - new.centre.sum())
            self._subtract_retired_rows(old_last, new_last, hidden, actions, shares)
        return outputs

    def _subtract_retired_rows(
        self, old: nn.Linear, new: nn.Linear, inputs: Placement, actions: Placement, shares: th.Tensor
    ) -> None:
        """Lower all advantages by this mix of the retired ones, which were part of the baseline.

        Lowering them by d lowers the rest of the baseline by d times their share, which ``shares`` allows for.
        """
        retired_weights = old.weight.unflatten(0, (-1, actions.old_size))[:, actions.retired]
        retired_biases = old.bias.unflatten(0, (-1, actions.old_size))[:, actions.retired]
        weights = (retired_weights * shares[:, None]).sum(dim=1)
        for tensor, kind in self._rows_of(new):
            if kind == "bias":
                shift = retired_biases @ shares
            elif tensor is new.weight:
                shift = carry_tensor(weights, 1, inputs)
            elif kind == "weight":
                shift = weights[:, inputs.retired]  # Of a fold.
            else:
                continue
            tensor.unflatten(0, (-1, actions.size)).sub_(shift[:, None])

    def per_feature(self, old: nn.Module, new: nn.Module, features: Placement) -> None:
        """Move a layer that treats each feature by itself, such as a norm. New features keep their initial values."""
        old_tensors = own_tensors(old)
        for name, target in own_tensors(new).items():
            source = old_tensors[name]
            is_per_feature = source.shape == (features.old_size,) and target.shape == (features.size,)
            self.tensor(source, target, {0: features} if is_per_feature else {}, owner=type(new).__name__)
        if isinstance(new, WideningLayerNorm):
            new.read_born_with()

    @th.no_grad()
    def tensor(
        self,
        old: th.Tensor,
        new: th.Tensor,
        axes: Mapping[int, Placement],
        fill: float | None = None,
        owner: str = "a layer",
    ) -> None:
        """Move one tensor. New entries keep their initial values, unless ``fill`` is given."""
        axes = {axis: placement for axis, placement in axes.items() if placement.changes}
        value = old
        is_old = th.ones_like(old, dtype=th.bool)
        for axis, placement in axes.items():
            value = carry_tensor(value, axis, placement, fill or 0.0)
            is_old = carry_tensor(is_old, axis, placement)
        if axes and fill is None and value.shape == new.shape:
            value = th.where(is_old, value, new)
        self._write(old, new, value, axes, owner)

    def leave_fresh(self, tensors: Iterable[th.Tensor]) -> None:
        """Keep :meth:`rest` from filling these with old tensors that happen to have their names."""
        self._left_fresh.update(tensors)

    def rest(self, old: nn.Module, new: nn.Module) -> None:
        """Copy by name all that has not been moved. What ``old`` lacks keeps its initial values."""
        old_tensors = old.state_dict(keep_vars=True)
        for name, target in new.state_dict(keep_vars=True).items():
            if not isinstance(target, th.Tensor) or name not in old_tensors or self.has_dealt_with(target):
                continue
            self.tensor(old_tensors[name], target, {}, owner=f"{name} in {type(new).__name__}")

    def has_dealt_with(self, tensor: th.Tensor) -> bool:
        return tensor in self._moves or tensor in self._left_fresh

    def optimizer(self, old: Optimizer, parameters: Iterable[th.Tensor], corrects_young: bool = True) -> Optimizer:
        """An optimiser like ``old`` for these new parameters. Each old weight keeps its state.

        :param corrects_young: Whether its steps will be taken under ``YoungWeights``.
        """
        return carried_optimizer(old, parameters, self._moves, corrects_young)

    def _write(
        self, old: th.Tensor, new: th.Tensor, value: th.Tensor, axes: Mapping[int, Placement], owner: str
    ) -> None:
        if value.shape != new.shape:
            raise _misfit(owner, old.shape, new.shape)
        new.copy_(value).requires_grad_(old.requires_grad)
        self._moves[new] = Move(old, axes)


class _Units(Placement):
    """The placement of a hidden layer's units."""


def own_tensors(module: nn.Module) -> dict[str, th.Tensor]:
    """What a module saves, apart from what its children do."""
    tensors = module.state_dict(keep_vars=True).items()
    return {name: tensor for name, tensor in tensors if "." not in name and isinstance(tensor, th.Tensor)}


def _in_order(module: nn.Module) -> list[nn.Module]:
    if not isinstance(module, nn.Sequential):
        return [module]
    return [layer for child in module for layer in _in_order(child)]


def _weighs_inputs(name: str) -> bool:
    return name in ("weight", "weight_sigma", "weight_ih", "weight_ih_l0", "weight_ih_l0_reverse")


def _wider(old: int, new: int) -> Placement:
    if new < old:
        raise GrowthError(f"net_arch can only widen layers, but one of {old} units would get {new}.")
    return _Units(Placement.same(old).index, new)


def _check_size(layer: nn.Module, placement: Placement, old_size: int, new_size: int) -> None:
    if (placement.old_size, placement.size) != (old_size, new_size):
        raise _misfit(type(layer).__name__, [old_size], [new_size])


def _misfit(owner: str, old: Sequence[int], new: Sequence[int]) -> GrowthError:
    return GrowthError(
        f"Cannot grow {owner} from shape {tuple(old)} to {tuple(new)}, since it depends on the spaces in an unknown "
        "way. Only the inputs of Linear, Conv and recurrent layers, and the network's last layer, may change."
    )
