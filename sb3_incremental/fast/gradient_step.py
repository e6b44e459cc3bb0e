"""One optimiser step on a loss: the backward pass, clipping and the update, recorded together."""

import sys
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch as th
from torch import nn
from torch.optim import Optimizer

from sb3_incremental.fast import known
from sb3_incremental.fast.adam import FusedAdam, can_fuse
from sb3_incremental.fast.arguments import Argument, TensorArgument
from sb3_incremental.fast.captured import Captured, Outputs
from sb3_incremental.fast.snapshot import Container, Snapshot
from sb3_incremental.growth.optimizers import YoungWeights

# An update needs about this much memory on every step anyway, so its recordings may hold more than others.
MAX_BYTES = 512 << 20
# Gradients with fewer numbers than this are joined before their norm is taken, which saves a call for each.
SMALL_GRADIENT = 8192
# What clip_grad_norm_ adds to the norm.
NORM_EPSILON = 1e-6

_read_flags = attrgetter("__class__", "requires_grad", "_backward_hooks", "_post_accumulate_grad_hooks")


class GradientStep:
    """Minimises the first tensor that ``loss`` returns, and hands all of them back.

    Without ``fast``, this is torch's ordinary ``zero_grad``, ``backward``, ``clip_grad_norm_`` and ``step``.
    With it, the gradients come from a recording. Adam and AdamW are part of that, and any other optimiser takes
    its own ``step`` afterwards. Either way the state stays in ``optimizer``, and the gradients are left in ``.grad``.

    :param modules: Every network that ``loss`` uses. See :class:`Captured` for this and for ``depends_on``.
    """

    def __init__(
        self,
        loss: Callable[..., Outputs],
        optimizer: Optimizer,
        modules: Sequence[nn.Module],
        *,
        max_grad_norm: float | None = None,
        fast: bool = True,
        depends_on: Callable[[], object] = tuple,
    ) -> None:
        self.optimizer = optimizer
        self.max_grad_norm = max_grad_norm
        self._loss = loss
        self._parameters = _parameters_of(optimizer)
        self._device = self._parameters[0].device
        self._fast = fast and known.can_record(self._device)
        self._ordinary = Captured(self._ordinary_step, modules, self._device, enabled=False)
        self.captured = Captured(self._recorded_step, modules, self._device, self._fast, depends_on, MAX_BYTES)
        self._snapshot: Snapshot | None = None
        self._all_known = False
        self._ran_no_user_code = False
        self._hooks: list[object] = []
        self._adam: FusedAdam | None = None

    def __call__(self, *arguments: Argument, unchanged: bool = False) -> Outputs:
        """:param unchanged: The caller's promise that none of the user's code has run since the last call."""
        is_checked = unchanged and self._ran_no_user_code
        self._ran_no_user_code = False
        if not (is_checked or self._is_ready_to_record()):
            return self._ordinary(*arguments)
        if self._adam is not None:
            self._adam.before_step()
        outputs, gradients = self.captured(*arguments, unchanged=is_checked)
        # Each recording has gradient tensors of its own.
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = gradient
        if self._adam is None:
            self._step_optimizer()
        else:
            self._ran_no_user_code = self.captured.was_repeated
        return outputs

    def __getstate__(self) -> dict[str, Any]:
        """A copy prepares anew, for its own tensors."""
        return vars(self) | {"_snapshot": None, "_adam": None, "_ran_no_user_code": False}

    def _ordinary_step(self, *arguments: TensorArgument) -> Outputs:
        outputs = self._backward(arguments)
        if self.max_grad_norm is not None:
            nn.utils.clip_grad_norm_(_parameters_of(self.optimizer), self.max_grad_norm)
        self._step_optimizer()
        return outputs

    def _recorded_step(self, *arguments: TensorArgument) -> tuple[Outputs, list[th.Tensor | None]]:
        outputs = self._backward(arguments)
        gradients = [parameter.grad for parameter in self._parameters]
        found = [gradient for gradient in gradients if gradient is not None]
        divisor = None if self.max_grad_norm is None else _excess_norm(found, self.max_grad_norm)
        if self._adam is not None:
            self._adam.step(divisor)
        elif divisor is not None:
            th._foreach_div_(found, divisor)
        return outputs, gradients

    def _backward(self, arguments: Sequence[TensorArgument]) -> Outputs:
        with th.enable_grad():
            outputs = self._loss(*arguments)
        self.optimizer.zero_grad()
        trainable = [parameter for parameter in _parameters_of(self.optimizer) if parameter.requires_grad]
        outputs[0].backward(inputs=trainable)
        return tuple(output.detach() for output in outputs)

    def _step_optimizer(self) -> None:
        with YoungWeights(self.optimizer).stepping():
            self.optimizer.step()

    def _is_ready_to_record(self) -> bool:
        if not self._fast:
            return False
        has_matured = self._adam is not None and self._adam.young.all_mature()
        if self._snapshot is None or not self._snapshot.holds() or has_matured:
            self._prepare()
        return self._all_known and not any(self._hooks)

    @th.inference_mode(False)
    def _prepare(self) -> None:
        optimizer = self.optimizer
        self._parameters = _parameters_of(optimizer)
        self._all_known = all(_is_known_parameter(parameter, self._device) for parameter in self._parameters)
        self._hooks = [*known.hook_tables([optimizer, sys.modules[Optimizer.__module__]])]
        for parameter in self._parameters:
            self._hooks += [parameter._backward_hooks, parameter._post_accumulate_grad_hooks]
        watched: list[Container] = [optimizer.param_groups, *(group["params"] for group in optimizer.param_groups)]
        self._adam = None
        if self._all_known and can_fuse(optimizer):
            self._adam = FusedAdam(optimizer, self._device)
            watched += [vars(optimizer), optimizer.state, *optimizer.state.values()]
        self._snapshot = Snapshot(watched, self._read_settings)
        self.captured.forget()

    def _read_settings(self) -> object:
        """What a recording builds in, apart from the modules and the optimiser's state."""
        lists = [id(group["params"]) for group in self.optimizer.param_groups]
        flags = list(map(_read_flags, self._parameters))
        options = None if self._adam is None else self._adam.read_options()
        return self.optimizer, self.max_grad_norm, lists, flags, options


def _parameters_of(optimizer: Optimizer) -> list[th.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _is_known_parameter(parameter: th.Tensor, device: th.device) -> bool:
    """Whether it is in single precision and fills its memory without gaps, as its gradient then does."""
    if not known.is_known_tensor(parameter) or parameter.dtype != th.float32 or parameter.device != device:
        return False
    return parameter.is_contiguous() or parameter.is_contiguous(memory_format=th.channels_last)


def _excess_norm(gradients: list[th.Tensor], max_norm: float) -> th.Tensor:
    """What to divide the gradients by, to clip them as ``clip_grad_norm_`` does."""
    vectors = [gradient.as_strided([gradient.numel()], [1]) for gradient in gradients]
    small = [vector for vector in vectors if len(vector) < SMALL_GRADIENT]
    parts = [vector for vector in vectors if len(vector) >= SMALL_GRADIENT]
    if small:
        parts.append(th.cat(small))
    squared = th.dot(parts[0], parts[0])
    for part in parts[1:]:
        squared.add_(th.dot(part, part))
    return squared.sqrt_().add_(NORM_EPSILON).div_(max_norm).clamp_(min=1.0)
