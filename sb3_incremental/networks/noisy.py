"""NoisyNets with factorised Gaussian noise (Fortunato et al., 2018)."""

import torch as th
from torch import nn
from torch.nn import functional as F

# From this many inputs on, building the perturbed weights costs less than a second matrix product.
MANY_ROWS = 16


class NoisyLinear(nn.Linear):
    """A linear layer that can perturb its weights afresh on every call."""

    takes_noise = True

    def __init__(self, in_features: int, out_features: int, sigma: float) -> None:
        super().__init__(in_features, out_features)
        self.weight_sigma = nn.Parameter(th.empty_like(self.weight))
        self.bias_sigma = nn.Parameter(th.empty_like(self.bias))
        self.initial_sigma = sigma
        self.reset_noise()

    def reset_noise(self) -> None:
        for sigmas in (self.weight_sigma, self.bias_sigma):
            nn.init.constant_(sigmas, self.initial_sigma / self.in_features**0.5)

    def forward(self, inputs: th.Tensor, noisy: bool = False) -> th.Tensor:
        if not noisy:
            return super().forward(inputs)
        normal = th.randn(self.in_features + self.out_features, device=inputs.device)
        noise = normal.abs().sqrt_().copysign_(normal)
        noise_in, noise_out = noise.split([self.in_features, self.out_features])
        if inputs.shape[0] < MANY_ROWS:
            # The same result, without building the matrix.
            spread = F.linear(inputs * noise_in, self.weight_sigma, self.bias_sigma)
            return th.addcmul(super().forward(inputs), spread, noise_out)
        weight = th.addcmul(self.weight, self.weight_sigma * noise_out.unsqueeze(1), noise_in)
        bias = th.addcmul(self.bias, self.bias_sigma, noise_out)
        return F.linear(inputs, weight, bias)


def noisy_layers(network: nn.Module) -> list[NoisyLinear]:
    return [layer for layer in network.modules() if isinstance(layer, NoisyLinear)]
