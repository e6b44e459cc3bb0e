"""One optimiser step on a loss: backward pass, clipping and update, captured together."""

from collections.abc import Callable, Sequence
from typing import Any

import torch as th
from torch import nn
from torch.optim import Optimizer

from sb3_incremental.fast.captured import Captured
from sb3_incremental.fast.tape import Outputs
from sb3_incremental.growth.optimizers import YoungWeights

ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


class GradientStep:
    """Minimises the first tensor that ``loss`` returns, and hands all of them back.

    With ``fast``, Adam and AdamW run as one fused kernel inside the capture. Any other optimiser
    takes its own ``step`` after it. Either way the state stays in ``optimizer``, in torch's format.
    """

    _young: YoungWeights
    _settings: tuple
    _last_rate: float | None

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
        self._fast = fast
        self._device = optimizer.param_groups[0]["params"][0].device
        self._captured = Captured(self._backward_and_update, modules, self._device, fast, depends_on)
        self._state: dict | None = None

    def __call__(self, *arguments: Any) -> Outputs:
        if (
            self.optimizer.state is not self._state
            or self._settings != self._read_settings()
            or self._young.all_mature()
        ):
            self._prepare()
        self._young.count_step()
        if not self._fused:
            outputs = list(self._captured(*arguments))
            # The gradients come back as outputs, so that each recording hands over its own.
            for parameter in reversed(self._parameters):
                gradient = outputs.pop()
                parameter.grad = gradient if gradient.numel() else None
            with self._young.stepping():
                self.optimizer.step()
            return tuple(outputs)
        if self.optimizer.param_groups[0]["lr"] != self._last_rate:
            self._last_rate = self.optimizer.param_groups[0]["lr"]
            self._rate.fill_(self._last_rate)
        return self._captured(*arguments)

    def __getstate__(self) -> dict[str, Any]:
        """A copy prepares anew, since its step counts may no longer be views of one vector."""
        return vars(self) | {"_state": None}

    def _read_settings(self) -> tuple:
        """What a recording has built in, apart from tensors."""
        optimizer, group = self.optimizer, self.optimizer.param_groups[0]
        hooked = bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
        return (
            hooked,
            len(optimizer.param_groups),
            self.max_grad_norm,
            *map(group.get, ("betas", "eps", "weight_decay")),
        )

    def _prepare(self) -> None:
        optimizer = self.optimizer
        self._state, self._settings = optimizer.state, self._read_settings()
        hooked, n_groups, *_ = self._settings
        self._parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._fused = (
            self._fast
            and type(optimizer) in (th.optim.Adam, th.optim.AdamW)
            and self._device.type in ("cpu", "cuda")
            and not (hooked or n_groups > 1 or optimizer.param_groups[0]["amsgrad"])
        )
        self._rate = th.zeros((), device=self._device)
        self._last_rate = None
        if self._fused:
            states = [optimizer.state[parameter] for parameter in self._parameters]
            # Views of one vector, so that one addition counts them all.
            self._steps = th.tensor([float(state.get("step", 0)) for state in states], device=self._device)
            for parameter, state, step in zip(self._parameters, states, self._steps, strict=True):
                state["step"] = step
                for name in ADAM_MOMENTS:
                    state[name] = state[name].clone() if name in state else th.zeros_like(parameter)
        self._young = YoungWeights(optimizer)
        self._captured.forget()

    def _backward_and_update(self, *arguments: Any) -> Outputs:
        trainable = [parameter for parameter in self._parameters if parameter.requires_grad]
        with th.enable_grad():
            outputs = self._loss(*arguments)
            found = th.autograd.grad(outputs[0], trainable, allow_unused=True)
        gradients = {
            parameter: grad.contiguous() for parameter, grad in zip(trainable, found, strict=True) if grad is not None
        }
        outputs = tuple(output.detach() for output in outputs)
        with th.no_grad():
            excess = self._excess_norm(list(gradients.values()))
            if not self._fused:
                clipped = (
                    gradients if excess is None else {parameter: grad / excess for parameter, grad in gradients.items()}
                )
                return *outputs, *(clipped.get(parameter, parameter.new_empty(0)) for parameter in self._parameters)
            with self._young.stepping():
                self._fused_adam(gradients, excess)
        return outputs

    def _excess_norm(self, gradients: list[th.Tensor]) -> th.Tensor | None:
        """What to divide the gradients by, to clip them as ``clip_grad_norm_`` does."""
        if self.max_grad_norm is None:
            return None
        if self._device.type == "cpu":
            squares = th.empty(len(gradients))
            for gradient, square in zip(gradients, squares, strict=True):
                th.dot(gradient.view(-1), gradient.view(-1), out=square)
            norm = squares.sum().sqrt_()
        else:
            norm = th.linalg.vector_norm(th.stack(th._foreach_norm(gradients)))
        return norm.div_(th.full_like(norm, self.max_grad_norm)).clamp_(min=1.0)

    def _fused_adam(self, gradients: dict[th.Tensor, th.Tensor], excess: th.Tensor | None) -> None:
        group = self.optimizer.param_groups[0]
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        means, squares, steps = (
            [self.optimizer.state[key][name] for key in gradients] for name in (*ADAM_MOMENTS, "step")
        )
        for counter in [self._steps] if len(steps) == len(self._steps) else steps:
            counter += th.ones_like(counter)
        fused = th._fused_adamw_ if group["decoupled_weight_decay"] else th._fused_adam_
        options = {name: group[name] for name in ("eps", "weight_decay", "amsgrad", "maximize")}
        beta1, beta2 = group["betas"]
        tensors: Any = list(gradients), list(gradients.values()), means, squares, [], steps
        fused(*tensors, lr=self._rate, beta1=beta1, beta2=beta2, grad_scale=excess, **options)
