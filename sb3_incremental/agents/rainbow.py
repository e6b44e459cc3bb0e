"""Rainbow (Hessel et al., 2018) that can grow."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_incremental.agents.dqn import IncrementalDQN
from sb3_incremental.agents.losses import categorical_cross_entropy, project_distribution
from sb3_incremental.agents.policies import RainbowCnnPolicy
from sb3_incremental.growth.layers import NewRows

ADAM_EPSILON = 1.5e-4
# From the lowest atom to the highest, a new action's logits fall this far behind those it copies.
NEW_ACTION_TILT = 1.0


class IncrementalRainbow(IncrementalDQN):
    """DQN with all six of Rainbow's parts. Each switches off alone, and with all off this is DQN.

    ``double_q``, ``dueling`` and ``prioritized_replay`` default to True here, and ``n_steps`` to 3.

    :param noisy: Explore with NoisyNets. ε then defaults to 0.
    :param noise_sigma: The initial noise, σ₀.
    :param categorical: Learn a distribution of returns (C51). Adam's ε then defaults to 1.5e-4.
    :param n_atoms: The number of returns that the distribution can take.
    :param v_min: The lowest of them. The range should cover the task's discounted returns.
    :param v_max: The highest.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = IncrementalDQN.policy_aliases | {
        "CnnPolicy": RainbowCnnPolicy
    }
    categorical = True

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        *args: Any,
        noisy: bool = True,
        noise_sigma: float = 0.5,
        categorical: bool = True,
        n_atoms: int = 51,
        v_min: float = -10.0,
        v_max: float = 10.0,
        **kwargs: Any,
    ) -> None:
        if n_atoms < 2 or not v_min < v_max:
            raise ValueError(f"C51 needs n_atoms >= 2 and v_min < v_max; got {n_atoms} atoms on [{v_min}, {v_max}].")
        self.noisy, self.noise_sigma = noisy, noise_sigma
        self.categorical, self.n_atoms, self.v_min, self.v_max = categorical, n_atoms, v_min, v_max
        defaults: dict[str, Any] = {"double_q": True, "dueling": True, "prioritized_replay": True, "n_steps": 3}
        if noisy:
            defaults.update(exploration_initial_eps=0.0, exploration_final_eps=0.0)
        policy_kwargs = kwargs.get("policy_kwargs") or {}
        if categorical and "optimizer_class" not in policy_kwargs:
            kwargs["policy_kwargs"] = {"optimizer_kwargs": {"eps": ADAM_EPSILON}} | policy_kwargs
        super().__init__(policy, env, *args, **(defaults | kwargs))

    @classmethod
    def _loading_defaults(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """A DQN is a Rainbow with the parts that it lacks switched off."""
        parts = ("noisy", "categorical", "double_q", "dueling", "prioritized_replay")
        return {part: False for part in parts if part not in saved}

    def _head_options(self) -> dict[str, Any]:
        options = super()._head_options()
        if self.noisy:
            options["noise_sigma"] = self.noise_sigma
        if self.categorical:
            options["atoms"] = (self.v_min, self.v_max, self.n_atoms)
        return options

    def _outputs(self, network: Any, observations: Any) -> th.Tensor:
        return network.logits(observations) if self.categorical else network(observations)

    def _expected(self, outputs: th.Tensor) -> th.Tensor:
        return self._online.expectation(outputs) if self.categorical else outputs

    def _errors(
        self, current: th.Tensor, following: th.Tensor, rewards: th.Tensor, discounts: th.Tensor
    ) -> tuple[th.Tensor, th.Tensor]:
        if not self.categorical:
            return super()._errors(current, following, rewards, discounts)
        support = self._online.support
        returns = th.addcmul(rewards.unsqueeze(1), discounts.unsqueeze(1), support)
        losses = categorical_cross_entropy(current, project_distribution(returns, following.softmax(dim=1), support))
        return losses, losses

    def _new_rows(self, copies: dict[int, int]) -> NewRows:
        if not self.categorical:
            return super()._new_rows(copies)
        # The mean of the old logits can have a higher expectation than any of them. A copy of one, tilted down, cannot.
        return NewRows(source=0, bias_shift=-NEW_ACTION_TILT * th.linspace(0, 1, self.n_atoms), copies=copies)
