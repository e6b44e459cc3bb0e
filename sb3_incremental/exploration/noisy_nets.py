"""NoisyNets (Fortunato et al., 2018) for any agent."""

from dataclasses import dataclass

from sb3_incremental.bounds import check_positive
from sb3_incremental.exploration.base import Exploration, Noise


@dataclass(eq=False)
class NoisyNets(Exploration, name="noisy_nets"):
    """Acts greedily on a head whose weights are noisy. It adds no ε.

    :param sigma: The initial noise, σ₀. A Rainbow with ``noisy=True`` keeps its own ``noise_sigma``.
    :param reset_at_growth: Set the learned noise back to σ₀ when the model grows.
    """

    sigma: float = 0.5
    reset_at_growth: bool = True

    follows_schedule = False

    def __post_init__(self) -> None:
        check_positive(sigma=self.sigma)

    def network_noise(self) -> Noise:
        return Noise(self.sigma, self.reset_at_growth)
