"""The layers between a network's features and its action values."""

from collections.abc import Sequence
from itertools import pairwise

import torch as th
from torch import nn

from sb3_incremental.networks.noisy import Noise, NoisyLinear
from sb3_incremental.networks.norms import WideningLayerNorm


class Layers(nn.Sequential):
    """A ``Sequential`` that hands the noise, if there is any, to the layers that take it."""

    takes_noise = True

    def forward(self, values: th.Tensor, noise: Noise | None = None) -> th.Tensor:
        for layer in self:
            values = layer(values, noise) if hasattr(layer, "takes_noise") else layer(values)
        return values


class Dueling(nn.Module):
    """State value plus centred advantages (Wang et al., 2016, eq. 9).

    Advantages are centred on the actions that the network was born with. So a new action can
    start from any value, and leave the others as they were.
    """

    takes_noise = True
    centre: th.Tensor

    def __init__(self, value: Layers, advantage: Layers, n_actions: int) -> None:
        super().__init__()
        self.value = value
        self.advantage = advantage
        self.register_buffer("centre", th.full((n_actions,), 1 / n_actions))

    def forward(self, features: th.Tensor, noise: Noise | None = None) -> th.Tensor:
        advantages = self.advantage(features, noise).unflatten(1, (-1, len(self.centre)))
        baseline = self.value(features, noise) - advantages @ self.centre
        return (advantages + baseline.unsqueeze(2)).flatten(1)


def make_head(
    n_features: int,
    n_actions: int,
    hidden: Sequence[int],
    activation: type[nn.Module] = nn.ReLU,
    *,
    per_action: int = 1,
    dueling: bool = False,
    noise_sigma: float | None = None,
    layer_norm: bool = False,
) -> Layers:
    """An MLP whose output ``i * n_actions + a`` is number ``i`` of action ``a``, as in contrib's QR-DQN.

    A dueling head shares all hidden layers but the last.
    """

    def linear(n_in: int, n_out: int) -> nn.Linear:
        return nn.Linear(n_in, n_out) if noise_sigma is None else NoisyLinear(n_in, n_out, noise_sigma)

    def hidden_layers(sizes: Sequence[int]) -> list[nn.Module]:
        layers: list[nn.Module] = []
        for n_in, n_out in pairwise(sizes):
            layers.append(linear(n_in, n_out))
            if layer_norm:
                layers.append(WideningLayerNorm(n_out))
            layers.append(activation())
        return layers

    def stream(sizes: Sequence[int], n_outputs: int) -> Layers:
        return Layers(*hidden_layers(sizes), linear(sizes[-1], n_outputs))

    sizes = [n_features, *hidden]
    if not dueling:
        return stream(sizes, per_action * n_actions)
    value = stream(sizes[-2:], per_action)
    advantage = stream(sizes[-2:], per_action * n_actions)
    return Layers(*hidden_layers(sizes[:-1]), Dueling(value, advantage, n_actions))


def output_layer(head: nn.Module) -> nn.Module:
    """The layer of a head that has rows for each action."""
    if isinstance(head, Dueling):
        return output_layer(head.advantage)
    return output_layer(head[-1]) if isinstance(head, nn.Sequential) else head
