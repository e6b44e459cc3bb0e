"""What strategies share that lower ε on a clock of their own, which growth sets back."""

from dataclasses import dataclass
from typing import ClassVar

from sb3_incremental.exploration.base import Exploration, Outcome, Setting, Situation
from sb3_incremental.growth.change import Placement


@dataclass(eq=False)
class Annealing(Exploration, is_base=True):
    """An anneal takes the agent's ``exploration_fraction`` of the steps that are left when it starts."""

    counters: ClassVar[tuple[str, ...]] = ("steps", "anneal_steps")

    def _begin_anneal(self) -> None:
        self.steps = self.anneal_steps = 0

    def start(self, setting: Setting, from_scratch: bool) -> None:
        super().start(setting, from_scratch)
        if from_scratch:
            self._begin_anneal()
        # Growth on a run's very last step leaves nothing to anneal over, so the next run decides.
        if self.anneal_steps <= 1:
            self.anneal_steps = max(round(setting.anneal_fraction * setting.steps_left), 1)

    @property
    def progress(self) -> float:
        """How much of the anneal is over."""
        return self.steps / max(self.anneal_steps, 1)

    def observe(self, situation: Situation, outcome: Outcome) -> None:
        self.steps += self.n_envs

    def grow(self, actions: Placement, features: Placement) -> None:
        super().grow(actions, features)
        self._begin_anneal()

    def metrics(self) -> dict[str, float]:
        return {"anneal_progress": min(self.progress, 1.0)}
