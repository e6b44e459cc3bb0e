"""Convolutional trunks, for heads that have a dense layer of their own."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from sb3_incremental.names import unknown
from sb3_incremental.spaces import WHOLE, has_channels

# Channels, kernel and stride of each convolution.
ARCHITECTURES = {
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "data-efficient": [(32, 5, 5), (64, 5, 5)],
}


def image_shape(observation_space: spaces.Box) -> tuple[int, ...]:
    """Channels, height and width. Any other space is refused."""
    if not has_channels(observation_space):
        raise ValueError(f"CnnPolicy needs images, not {observation_space}. Use MlpPolicy.")
    return observation_space.shape


def too_small(observation_space: spaces.Box) -> ValueError:
    return ValueError(f"Images of shape {observation_space.shape} are too small for this CNN. Use MlpPolicy.")


class ConvTrunk(BaseFeaturesExtractor):
    """Convolutions only. Unlike ``NatureCNN``, it leaves the dense layer to the noisy, dueling head.

    :param architecture: ``"nature"`` (Mnih et al., 2015) or ``"data-efficient"`` (van Hasselt et al., 2019).
    """

    def __init__(self, observation_space: spaces.Box, architecture: str = "nature") -> None:
        if architecture not in ARCHITECTURES:
            raise unknown("architecture", architecture, ARCHITECTURES)
        channels, height, width = image_shape(observation_space)
        layers: list[nn.Module] = []
        for out_channels, kernel, stride in ARCHITECTURES[architecture]:
            layers.append(nn.Conv2d(channels, out_channels, kernel, stride))
            layers.append(nn.ReLU())
            channels = out_channels
            height = (height - kernel) // stride + 1
            width = (width - kernel) // stride + 1
        if min(height, width) < 1:
            raise too_small(observation_space)
        super().__init__(observation_space, channels * height * width)
        self.cnn = nn.Sequential(*layers, nn.Flatten())

    def input_layers(self) -> dict[str, nn.Module]:
        return {WHOLE: self.cnn[0]}

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.cnn(observations)
