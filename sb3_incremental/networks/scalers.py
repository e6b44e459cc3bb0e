"""Layers that let a network work on numbers of a moderate size, whatever the units of its task.

Each keeps the mean of its measurements, so it changes less and less. That state is saved with the weights.
"""

import math

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from torch import nn

from sb3_incremental.spaces import MASK_KEY, entries

# A feature's whole range takes at most this many units, so that a rare flag does not become a huge number.
WIDEST_RANGE = 4.0
# Readings that are far outside all measured ones are clipped to this.
LARGEST_INPUT = 10.0
# A typical return is about this many of the network's own units.
TYPICAL_OUTPUT = 12.0
# Without discounting or terminations, returns are taken to last this many transitions.
LONGEST_HORIZON = 1000
# A median is slow, and so few images already show what lies behind the things that move.
BACKGROUND_IMAGES = 15


class FeatureScaler(nn.Module):
    """Centres each element of a Box entry, and divides it by its spread. One that has never varied gives 0.

    :param key: The entry of the observation that it scales.
    """

    count: th.Tensor
    mean: th.Tensor
    deviation: th.Tensor
    low: th.Tensor
    high: th.Tensor
    gain: th.Tensor

    def __init__(self, key: str, size: int) -> None:
        super().__init__()
        self.key = key
        # Even the count is kept for each element, because growth adds elements that have not been measured.
        for name in ("count", "mean", "deviation", "low", "high", "gain"):
            self.register_buffer(name, th.zeros(size))

    def forward(self, values: th.Tensor) -> th.Tensor:
        shape = values.shape[1:]
        centred = values - self.mean.view(shape)
        return (centred * self.gain.view(shape)).clamp(-LARGEST_INPUT, LARGEST_INPUT)

    @th.no_grad()
    def measure(self, values: th.Tensor) -> None:
        """Take in a batch of this entry."""
        # Squares of large or tiny readings do not fit into float32.
        values = values.reshape(len(values), -1).cpu().double()
        batch_variance, batch_mean = th.var_mean(values, dim=0, correction=0)
        old = {name: buffer.cpu().double() for name, buffer in self.named_buffers()}
        is_first = old["count"] == 0
        share = 1 / (old["count"] + 1)
        shift = batch_mean - old["mean"]
        variance = (1 - share) * (old["deviation"] ** 2 + share * shift**2) + share * batch_variance
        low = values.amin(dim=0)
        low = th.where(is_first, low, th.minimum(low, old["low"]))
        high = values.amax(dim=0)
        high = th.where(is_first, high, th.maximum(high, old["high"]))

        self.count += 1
        self.mean.copy_(old["mean"] + share * shift)
        self.deviation.copy_(variance.sqrt())
        self.low.copy_(low)
        self.high.copy_(high)
        spread = th.maximum(self.deviation, (self.high - self.low) / WIDEST_RANGE)
        has_varied = self.high - self.low > th.finfo(th.float32).tiny * WIDEST_RANGE
        self.gain.copy_(th.where(has_varied, 1 / spread, 0.0))


def make_feature_scalers(observation_space: spaces.Space) -> nn.ModuleList:
    """One for each entry that can have units. Images, masks and discrete values have none."""
    scalers = nn.ModuleList()
    for key, space in entries(observation_space).items():
        if isinstance(space, spaces.Box) and not is_image_space(space) and key != MASK_KEY:
            scalers.append(FeatureScaler(key, math.prod(space.shape)))
    return scalers


class Background(nn.Module):
    """What each pixel of an image usually shows."""

    count: th.Tensor
    image: th.Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.register_buffer("count", th.zeros(shape))
        self.register_buffer("image", th.zeros(shape))

    @th.no_grad()
    def measure(self, images: th.Tensor) -> None:
        """Take in the median of a few images. A mean would hold the ghosts of all that moves."""
        self.count += 1
        self.image.lerp_(images.median(dim=0).values, 1 / self.count)


class ValueScaler(nn.Module):
    """Turns a network's outputs into the units of the task's rewards."""

    #: The return that an output of 1 stands for.
    unit: th.Tensor
    count: th.Tensor
    mean_reward: th.Tensor
    reward_size: th.Tensor
    mean_discount: th.Tensor
    mean_square_discount: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("unit", th.ones(()))
        for name in ("count", "mean_reward", "reward_size", "mean_discount", "mean_square_discount"):
            self.register_buffer(name, th.zeros(()))

    def forward(self, outputs: th.Tensor) -> th.Tensor:
        return outputs * self.unit

    @th.no_grad()
    def measure(self, rewards: th.Tensor, discounts: th.Tensor) -> None:
        """Take in a batch of transitions. The unit follows the size that returns would have if these were independent.

        It does not depend on the network's own values, so the two cannot drive each other up.
        """
        self.count += 1
        share = 1 / float(self.count)
        self.mean_reward.lerp_(rewards.mean(), share)
        self.mean_discount.lerp_(discounts.mean(), share)
        self.mean_square_discount.lerp_(discounts.square().mean(), share)
        batch_square = float(rewards.cpu().double().square().mean())
        mean_square = (1 - share) * float(self.reward_size) ** 2 + share * batch_square
        self.reward_size.fill_(math.sqrt(mean_square))

        mean = float(self.mean_reward)
        variance = max(mean_square - mean**2, 0.0)
        mean_return = mean * _horizon(self.mean_discount)
        return_variance = variance * _horizon(self.mean_square_discount)
        typical_return = math.sqrt(mean_return**2 + return_variance)
        if typical_return > 0:
            self.unit.fill_(typical_return / TYPICAL_OUTPUT)


def _horizon(discount: th.Tensor) -> float:
    """The sum of all powers of a discount."""
    return 1 / max(1 - float(discount), 1 / LONGEST_HORIZON)
