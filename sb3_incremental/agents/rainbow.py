"""Rainbow (Hessel et al., 2018) that can grow."""

import math
from dataclasses import KW_ONLY
from typing import Any, ClassVar

from stable_baselines3.common.policies import BasePolicy

from sb3_incremental.agents.dqn import IncrementalDQN
from sb3_incremental.agents.options import agent_class
from sb3_incremental.agents.policies import RainbowCnnPolicy
from sb3_incremental.bounds import check_between
from sb3_incremental.learning.categorical import CategoricalLoss
from sb3_incremental.learning.loss import Loss

ADAM_EPSILON = 1.5e-4


@agent_class
class IncrementalRainbow(IncrementalDQN):
    """DQN with all six of Rainbow's parts. Each switches off alone, and with all off this is DQN.

    :param noisy: Explore with NoisyNets. ε then defaults to 0.
    :param noise_sigma: The initial noise, σ₀.
    :param categorical: Learn a distribution of returns (C51). Adam's ε then defaults to 1.5e-4.
    :param n_atoms: The number of returns that the distribution can take.
    :param v_min: The lowest of them. By default it moves out as far as the task's returns need.
    :param v_max: The highest, which by default moves too.
    """

    n_steps: int = 3
    _: KW_ONLY
    double_q: bool = True
    dueling: bool = True
    prioritized_replay: bool = True
    noisy: bool = True
    noise_sigma: float = 0.5
    categorical: bool = True
    n_atoms: int = 51
    v_min: float | None = None
    v_max: float | None = None

    family: ClassVar[str] = "rainbow"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = IncrementalDQN.policy_aliases | {
        "CnnPolicy": RainbowCnnPolicy
    }

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The lowest and the highest return that C51 can represent now, or None without C51."""
        support = self.learner.online.support if self.categorical else None
        return None if support is None else (support[0].item(), support[-1].item())

    def _complete(self, given: dict[str, Any]) -> None:
        ends = {name: value for name, value in (("v_min", self.v_min), ("v_max", self.v_max)) if value is not None}
        check_between(-math.inf, math.inf, **ends)
        if len(ends) == 2 and not ends["v_min"] < ends["v_max"]:
            raise ValueError(f"C51 needs v_min < v_max; got {self.v_min} and {self.v_max}.")
        if self.noisy:
            self.exploration_initial_eps = given.get("exploration_initial_eps", 0.0)
            self.exploration_final_eps = given.get("exploration_final_eps", 0.0)
        if self.categorical and "optimizer_class" not in self.policy_kwargs:
            self.policy_kwargs.setdefault("optimizer_kwargs", {"eps": ADAM_EPSILON})

    def _make_loss(self) -> Loss:
        return CategoricalLoss(self.n_atoms, self.v_min, self.v_max) if self.categorical else Loss()

    def head_options(self) -> dict[str, Any]:
        options = super().head_options()
        if self.noisy:
            options["noise_sigma"] = self.noise_sigma
        if self.categorical:
            options["atoms"] = CategoricalLoss(self.n_atoms, self.v_min, self.v_max).first_atoms()
            # The atoms take care of the scale.
            options.pop("scale_values", None)
        return options
