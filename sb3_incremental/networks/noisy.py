"""NoisyNets with factorised Gaussian noise (Fortunato et al., 2018)."""

import torch as th
from torch import nn
from torch.nn import functional as F

# From this many inputs on, building the perturbed weights costs less than a second matrix product.
MANY_ROWS = 16

#: For each noisy layer, one number for each of its inputs and then for each of its outputs.
Noise = dict[nn.Module, th.Tensor]


class NoisyLinear(nn.Linear):
    """A linear layer that perturbs its weights by the noise that it is given."""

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

    def forward(self, inputs: th.Tensor, noise: Noise | None = None) -> th.Tensor:
        if noise is None:
            return super().forward(inputs)
        noise_in, noise_out = noise[self].split([self.in_features, self.out_features])
        if inputs.shape[0] < MANY_ROWS:
            # The same result, without building the matrix.
            spread = F.linear(inputs * noise_in, self.weight_sigma, self.bias_sigma)
            return th.addcmul(super().forward(inputs), spread, noise_out)
        weight = th.addcmul(self.weight, self.weight_sigma * noise_out.unsqueeze(1), noise_in)
        bias = th.addcmul(self.bias, self.bias_sigma, noise_out)
        return F.linear(inputs, weight, bias)


def noisy_layers(network: nn.Module) -> list[NoisyLinear]:
    return [layer for layer in network.modules() if isinstance(layer, NoisyLinear)]


def draw_noise(network: nn.Module) -> Noise | None:
    """Fresh noise for all of a network's noisy layers. It is drawn in one piece, which saves calls."""
    layers = noisy_layers(network)
    if not layers:
        return None
    sizes = [layer.in_features + layer.out_features for layer in layers]
    normal = th.randn(sum(sizes), device=layers[0].weight.device)
    noise = normal.abs().sqrt_().copysign_(normal)
    return dict(zip(layers, noise.split(sizes), strict=True))
