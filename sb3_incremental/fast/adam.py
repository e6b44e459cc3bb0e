"""Adam and AdamW as one kernel that a recording can hold, on the state of torch's own optimiser."""

import torch as th
from torch.optim import Optimizer

from sb3_incremental.growth.optimizers import YoungWeights

MOMENTS = ("exp_avg", "exp_avg_sq")
OPTIONS = ("eps", "weight_decay", "maximize")
BUILT_IN = (*OPTIONS, "decoupled_weight_decay", "amsgrad", "differentiable")


def can_fuse(optimizer: Optimizer) -> bool:
    if type(optimizer) not in (th.optim.Adam, th.optim.AdamW) or "step" in vars(optimizer):
        return False
    for group in optimizer.param_groups:
        numbers = (*group["betas"], group["eps"], group["weight_decay"])
        if group["amsgrad"] or group["differentiable"] or any(map(th.is_tensor, numbers)):
            return False
    return True


class FusedAdam:
    """Takes the steps of ``optimizer``, for as long as only its learning rates change."""

    def __init__(self, optimizer: Optimizer, device: th.device) -> None:
        self._optimizer = optimizer
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        trainable = [parameter for parameter in parameters if parameter.requires_grad]
        counts = [float(optimizer.state[parameter].get("step", 0)) for parameter in trainable]
        # Each parameter's count is a view of this vector, so that one addition advances them all.
        self._counts = th.tensor(counts, dtype=th.float32, device=device)
        for parameter, count in zip(trainable, self._counts, strict=True):
            state = optimizer.state[parameter]
            state["step"] = count
            for name in MOMENTS:
                state[name] = _laid_out_like(parameter, state.get(name))
        # Tensors, because a recording would build numbers in.
        self._rates = th.zeros(len(optimizer.param_groups), dtype=th.float32, device=device)
        self._last_rates: list[float] = []
        self.young = YoungWeights(optimizer)

    def read_options(self) -> list[object]:
        """The optimiser's settings that a recording of :meth:`step` builds in."""
        return [(*group["betas"], *map(group.get, BUILT_IN)) for group in self._optimizer.param_groups]

    def before_step(self) -> None:
        """The part of a step that no recording holds."""
        self.young.count_step()
        rates = [float(group["lr"]) for group in self._optimizer.param_groups]
        if rates != self._last_rates:
            self._last_rates = rates
            for number, rate in enumerate(rates):
                self._rates[number] = rate

    def step(self, divisor: th.Tensor | None) -> None:
        """Divide the parameters' gradients by ``divisor``, and follow them."""
        groups = self._optimizer.param_groups
        reached = [[parameter for parameter in group["params"] if parameter.grad is not None] for group in groups]
        with self.young.stepping():
            self._count([parameter for parameters in reached for parameter in parameters])
            for group, parameters, rate in zip(groups, reached, self._rates, strict=True):
                if parameters:
                    self._step_group(group, parameters, rate, divisor)

    def _count(self, parameters: list[th.Tensor]) -> None:
        if len(parameters) == len(self._counts):
            self._counts.add_(1)
            return
        for parameter in parameters:
            self._optimizer.state[parameter]["step"].add_(1)

    def _step_group(self, group: dict, parameters: list[th.Tensor], rate: th.Tensor, divisor: th.Tensor | None) -> None:
        states = [self._optimizer.state[parameter] for parameter in parameters]
        kernel = th._fused_adamw_ if group["decoupled_weight_decay"] else th._fused_adam_
        kernel(
            parameters,
            [parameter.grad for parameter in parameters if parameter.grad is not None],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            lr=rate,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            amsgrad=False,
            grad_scale=divisor,
            **{name: group[name] for name in OPTIONS},
        )


def _laid_out_like(parameter: th.Tensor, moment: th.Tensor | None) -> th.Tensor:
    """The kernel walks through memory, so a moment's numbers must lie in the same order as its parameter's."""
    if moment is None:
        return th.zeros_like(parameter)
    if moment.stride() == parameter.stride() and moment.dtype == parameter.dtype and moment.device == parameter.device:
        return moment
    return th.empty_like(parameter).copy_(moment)
