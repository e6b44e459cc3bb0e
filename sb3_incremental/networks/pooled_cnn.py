"""The steady preset's features extractors for images, which are made to learn from few steps on a CPU."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor
from torch import nn
from torch.nn import functional as F

from sb3_incremental.networks.extractors import image_shape, too_small
from sb3_incremental.networks.halving import halve
from sb3_incremental.networks.scalers import Background
from sb3_incremental.spaces import WHOLE, shape_of

#: An image is halved for as long as its shorter side has at least so many pixels.
HALVED_FROM = 64
SMALLEST_SIDE = 16
N_PARTS = 16
N_PATTERNS = 64
#: What differs from the background is small and faint, and would vanish beside the first layer's biases.
CONTRAST = 10.0


class PooledCNN(BaseFeaturesExtractor):
    """Looks at what differs from the usual background of a shrunken image.

    One convolution finds small parts, and a second finds patterns of those. The features say how strongly each
    part shows in each row and in each column, and how strongly each pattern shows anywhere.
    """

    def __init__(self, observation_space: spaces.Box) -> None:
        channels, height, width = image_shape(observation_space)
        if min(height, width) < SMALLEST_SIDE:
            raise too_small(observation_space)
        find_parts = nn.Conv2d(channels, N_PARTS, kernel_size=6, stride=2)
        with th.no_grad():
            _, _, n_rows, n_columns = find_parts(self.shrink(th.zeros(1, channels, height, width))).shape
        super().__init__(observation_space, N_PARTS * (n_rows + n_columns) + N_PATTERNS)
        self.find_parts = find_parts
        self.read_places = nn.Sequential(nn.GroupNorm(1, N_PARTS), nn.ReLU())
        self.find_patterns = nn.Sequential(
            nn.MaxPool2d(2),
            nn.GroupNorm(1, N_PARTS),
            nn.ReLU(),
            nn.Conv2d(N_PARTS, N_PATTERNS, kernel_size=3),
            nn.GroupNorm(1, N_PATTERNS),
            nn.ReLU(),
        )
        self.background = Background(observation_space.shape)

    def input_layers(self) -> dict[str, nn.Module]:
        return {WHOLE: self.find_parts}

    @staticmethod
    def shrink(images: th.Tensor) -> th.Tensor:
        """Our networks call this ahead of ``forward``, since bytes shrink far quicker than floats do."""
        while min(images.shape[2:]) >= HALVED_FROM:
            images = halve(images)
        return images

    def forward(self, observations: th.Tensor) -> th.Tensor:
        background = self.shrink(self.background.image[None]).contiguous(memory_format=th.channels_last)
        parts = self.find_parts((self.shrink(observations) - background) * CONTRAST)
        _, _, n_rows, n_columns = parts.shape
        in_rows = F.max_pool2d(parts, (1, n_columns))
        in_columns = F.max_pool2d(parts, (n_rows, 1))
        lines = th.cat([_flat(in_rows), _flat(in_columns)], dim=1)
        places = self.read_places(lines.unflatten(1, (-1, 1, N_PARTS)).permute(0, 3, 1, 2))
        patterns = self.find_patterns(parts)
        anywhere = F.max_pool2d(patterns, patterns.shape[2:])
        return th.cat([_flat(places), _flat(anywhere)], dim=1)


class PooledEntries(CombinedExtractor):
    """Has a :class:`PooledCNN` for each image of a Dict that is large enough, and flattens the other entries."""

    def __init__(self, observation_space: spaces.Dict) -> None:
        extractors = nn.ModuleDict()
        n_features = 0
        for key, space in observation_space.spaces.items():
            if isinstance(space, spaces.Box) and is_large_image(space):
                cnn = PooledCNN(space)
                extractors[key] = cnn
                n_features += cnn.features_dim
            else:
                extractors[key] = nn.Flatten()
                n_features += get_flattened_obs_dim(space)
        # The parent's constructor would build a NatureCNN for each image.
        BaseFeaturesExtractor.__init__(self, observation_space, n_features)
        self.extractors = extractors


def is_large_image(space: spaces.Space) -> bool:
    return is_image_space(space) and min(shape_of(space)[1:]) >= SMALLEST_SIDE


def pooled_cnns(extractor: nn.Module | None) -> dict[str, PooledCNN]:
    """Those of a features extractor, by the entry of the observation that each reads."""
    readers = extractor.extractors.items() if isinstance(extractor, CombinedExtractor) else [(WHOLE, extractor)]
    return {key: reader for key, reader in readers if isinstance(reader, PooledCNN)}


def _flat(maps: th.Tensor) -> th.Tensor:
    """With the channels last, so that gradients come back in the layout in which pooling is quick."""
    return maps.permute(0, 2, 3, 1).flatten(1)
