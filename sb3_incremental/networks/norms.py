"""A layer norm that can gain units without changing what it gives for the old ones."""

from typing import Any

import torch as th
from torch import nn


class WideningLayerNorm(nn.LayerNorm):
    """Normalises all units by the mean and variance of those that it was born with, which come first.

    Until its layer is widened, that is a plain ``LayerNorm``.
    """

    born_with: th.Tensor

    def __init__(self, n_units: int) -> None:
        super().__init__(n_units)
        self.register_buffer("born_with", th.tensor(n_units))
        self.read_born_with()

    def read_born_with(self) -> None:
        """Call this after changing ``born_with``. A recording could not read a tensor's value in ``forward``."""
        self._n_first = int(self.born_with)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.read_born_with()

    def forward(self, values: th.Tensor) -> th.Tensor:
        if self._n_first == self.normalized_shape[0]:
            return super().forward(values)
        variance, mean = th.var_mean(values[..., : self._n_first], dim=-1, correction=0, keepdim=True)
        return th.addcmul(self.bias, (values - mean) * th.rsqrt(variance + self.eps), self.weight)
