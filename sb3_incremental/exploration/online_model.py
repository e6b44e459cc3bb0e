"""A small network that a strategy trains on the stream of states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_incremental.bounds import check_counts
from sb3_incremental.exploration.base import Exploration
from sb3_incremental.fast import Captured, GradientStep
from sb3_incremental.growth.change import Placement
from sb3_incremental.growth.layers import NewRows
from sb3_incremental.growth.surgery import Surgery
from sb3_incremental.networks.heads import make_head


class OnlineModel:
    """An MLP from features to logits, which takes one Adam step on every ``batch_size`` examples it is shown.

    It lives on the CPU whatever the agent's device: a GPU would spend longer launching it than running it.

    :param label: An example of one label, for its shape and dtype.
    """

    def __init__(
        self,
        n_features: int,
        n_outputs: int,
        loss: Callable[[th.Tensor, th.Tensor], th.Tensor],
        label: Any,
        *,
        net_arch: Sequence[int],
        learning_rate: float,
        batch_size: int,
        fast: bool,
    ) -> None:
        self._loss = loss
        self._label = label
        self._fast = fast
        self._options: dict[str, Any] = dict(
            net_arch=net_arch, learning_rate=learning_rate, batch_size=batch_size, fast=fast
        )
        self.network = make_head(n_features, n_outputs, net_arch)
        self._use(th.optim.Adam(self.network.parameters(), lr=learning_rate))
        self._predict = Captured(self._forward, [self.network], th.device("cpu"), fast)
        self._features = np.zeros((batch_size, n_features), np.float32)
        self._labels = np.zeros((batch_size, *label.shape), label.dtype)
        self._waiting = 0

    def _use(self, optimizer: th.optim.Optimizer) -> None:
        self.optimizer = optimizer
        self._step = GradientStep(self._batch_loss, optimizer, [self.network], fast=self._fast)

    @th.no_grad()
    def _forward(self, features: th.Tensor) -> tuple[th.Tensor]:
        return (self.network(features),)

    def _batch_loss(self, features: th.Tensor, labels: th.Tensor) -> tuple[th.Tensor]:
        return (self._loss(self.network(features), labels),)

    def logits(self, features: np.ndarray) -> np.ndarray:
        """Valid until the next call."""
        return self._predict.views(features)[0]

    def learn(self, features: np.ndarray, labels: np.ndarray) -> None:
        while len(labels):
            count = min(len(labels), len(self._labels) - self._waiting)
            free = slice(self._waiting, self._waiting + count)
            self._features[free] = features[:count]
            self._labels[free] = labels[:count]
            self._waiting = free.stop % len(self._labels)
            if self._waiting == 0:
                self._step(self._features, self._labels)
            features = features[count:]
            labels = labels[count:]

    def grown(self, features: Placement, outputs: Placement, rows: NewRows, new_weights: str = "safe") -> OnlineModel:
        """A model of the new size with the same old outputs. Examples that still wait for a batch are dropped."""
        new = OnlineModel(features.size, outputs.size, self._loss, self._label, **self._options)
        surgery = Surgery(new_weights)
        surgery.stack(self.network, new.network, features, outputs, rows)
        if features.means is not None:
            for fold in surgery.folds:
                fold.set_means(th.as_tensor(features.means))
        new._use(surgery.optimizer(self.optimizer, new.network.parameters()))
        return new

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "waiting_features": th.tensor(self._features[: self._waiting]),
            "waiting_labels": th.tensor(self._labels[: self._waiting]),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.optimizer.param_groups[0]["lr"] = self._options["learning_rate"]
        for parameter_state in self.optimizer.state.values():
            parameter_state["step"] = parameter_state["step"].cpu()
        self._waiting = 0
        self.learn(state["waiting_features"].cpu().numpy(), state["waiting_labels"].cpu().numpy())


@dataclass(eq=False, kw_only=True)
class WithModels(Exploration, is_base=True):
    """The base of strategies that train such networks, and save them by name.

    :param learning_rate: Of the strategy's networks.
    :param net_arch: Their hidden layers.
    :param update_every: Each takes a step after this many examples for each env. The DAE paper's is 1.
    """

    learning_rate: float = 1e-3
    net_arch: Sequence[int] = (40,)
    update_every: int = 4

    def __post_init__(self) -> None:
        check_counts(update_every=self.update_every)

    def setup(self, n_actions: int, n_features: int, n_envs: int, rng: np.random.Generator, fast: bool) -> None:
        super().setup(n_actions, n_features, n_envs, rng, fast)
        self._fast = fast

    def _make_model(self, n_features: int, n_outputs: int, loss: Callable[..., th.Tensor], label: Any) -> OnlineModel:
        options: dict[str, Any] = dict(net_arch=self.net_arch, learning_rate=self.learning_rate, fast=self._fast)
        return OnlineModel(n_features, n_outputs, loss, label, batch_size=self.update_every * self.n_envs, **options)

    def _models(self) -> dict[str, OnlineModel]:
        return {name: value for name, value in vars(self).items() if isinstance(value, OnlineModel)}

    def state_dict(self) -> dict[str, Any]:
        return {name: model.state_dict() for name, model in self._models().items()}

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        for name, model in self._models().items():
            model.load_state_dict(state[name])


def chance_loss(logits: th.Tensor, labels: th.Tensor) -> th.Tensor:
    """For a model whose one output is the logit of a probability."""
    return F.binary_cross_entropy_with_logits(logits.squeeze(1), labels)


def chances(model: OnlineModel, features: np.ndarray) -> np.ndarray:
    """The probabilities that such a model gives."""
    logits = model.logits(features)[:, 0].astype(np.float64)
    # This form of the sigmoid cannot overflow.
    return 0.5 + 0.5 * np.tanh(0.5 * logits)
