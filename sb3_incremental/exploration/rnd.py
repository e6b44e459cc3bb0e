"""Random network distillation (Burda et al., 2019)."""

from dataclasses import dataclass

import numpy as np
import torch as th

from sb3_incremental.bounds import check_counts, check_positive
from sb3_incremental.exploration.base import Outcome
from sb3_incremental.exploration.online_model import WithModels
from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import NewRows


def _squared_error(outputs: th.Tensor, wanted: th.Tensor) -> th.Tensor:
    errors = (outputs - wanted).flatten()
    return th.dot(errors, errors)


@dataclass(eq=False)
class RND(WithModels, name="rnd"):
    """Rewards reaching states on which a trained network cannot yet predict a fixed random one. ε is the agent's.

    Both networks read the agent's features. The bonus is added once, when a transition enters replay.

    :param scale: The bonus of a state whose error is the root mean square of all errors so far.
    :param n_outputs: Of the two networks.
    """

    scale: float = 0.1
    n_outputs: int = 40

    counters = ("n_errors", "squared_errors")

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(scale=self.scale)
        check_counts(n_outputs=self.n_outputs)

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        label = np.zeros(self.n_outputs, np.float32)
        self.fixed = self._make_model(n_features, self.n_outputs, _squared_error, label)
        self.predictor = self._make_model(n_features, self.n_outputs, _squared_error, label)
        self.n_errors = 0
        self.squared_errors = 0.0
        self._n_unlogged = 0
        self._unlogged_total = 0.0

    def bonus(self, outcome: Outcome) -> np.ndarray:
        features = outcome.next_features()
        wanted = self.fixed.logits(features)
        errors = np.square(self.predictor.logits(features) - wanted, dtype=float).sum(axis=1)
        self.predictor.learn(features, wanted)
        self.n_errors += len(errors)
        self.squared_errors += float(errors @ errors)
        typical_error = (self.squared_errors / self.n_errors) ** 0.5
        bonuses = errors * (self.scale / max(typical_error, 1e-12))
        self._n_unlogged += len(bonuses)
        self._unlogged_total += sum(bonuses.tolist())
        return bonuses

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        # Random weights for new features, or states that differ only in those would not be novel.
        outputs = Placement.same(self.n_outputs)
        self.fixed = self.fixed.grown(features, outputs, NewRows(), new_weights="authors")
        self.predictor = self.predictor.grown(features, outputs, NewRows(), new_weights="authors")

    def metrics(self) -> dict[str, float]:
        metrics = {"bonus": self._unlogged_total / self._n_unlogged} if self._n_unlogged else {}
        self._n_unlogged = 0
        self._unlogged_total = 0.0
        return metrics
