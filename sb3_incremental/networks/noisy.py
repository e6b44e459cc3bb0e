"""NoisyNets with factorised Gaussian noise (Fortunato et al., 2018)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th
from torch import nn
from torch.nn import functional as F


class NoisyLinear(nn.Linear):
    """A linear layer that, inside :func:`noise`, perturbs its weights afresh on every call."""

    def __init__(self, in_features: int, out_features: int, sigma: float) -> None:
        super().__init__(in_features, out_features)
        self.weight_sigma = nn.Parameter(th.empty_like(self.weight))
        self.bias_sigma = nn.Parameter(th.empty_like(self.bias))
        self.initial_sigma, self.noise_on = sigma, False
        self.reset_noise()

    def reset_noise(self) -> None:
        for sigmas in (self.weight_sigma, self.bias_sigma):
            nn.init.constant_(sigmas, self.initial_sigma / self.in_features**0.5)

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        mean = super().forward(inputs)
        if not self.noise_on:
            return mean
        normal = th.randn(self.in_features + self.out_features, device=inputs.device)
        noise_in, noise_out = normal.abs().sqrt_().copysign_(normal).split([self.in_features, self.out_features])
        # Equal to adding sigma * outer(noise_out, noise_in) to the weights, without building that matrix.
        return th.addcmul(mean, F.linear(inputs * noise_in, self.weight_sigma, self.bias_sigma), noise_out)


def noisy_layers(*networks: nn.Module) -> list[NoisyLinear]:
    return [layer for network in networks for layer in network.modules() if isinstance(layer, NoisyLinear)]


@contextmanager
def noise(*networks: nn.Module) -> Iterator[None]:
    """Switch on the noise of every noisy layer in these networks."""
    layers = noisy_layers(*networks)
    for layer in layers:
        layer.noise_on = True
    try:
        yield
    finally:
        for layer in layers:
            layer.noise_on = False
