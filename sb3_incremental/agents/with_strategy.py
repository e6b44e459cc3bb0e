"""Agents with their exploration strategy chosen, and its main options as arguments."""

from dataclasses import dataclass
from typing import Any, ClassVar

from sb3_incremental.agents.dqn import IncrementalDQN
from sb3_incremental.agents.options import agent_class
from sb3_incremental.agents.qrdqn import IncrementalQRDQN
from sb3_incremental.agents.rainbow import IncrementalRainbow
from sb3_incremental.exploration import DAE, Exploration, MStage


class _StrategyOption:
    """An attribute of an agent that is really one of its strategy, whose default it shares."""

    def __set_name__(self, owner: Any, name: str) -> None:
        self._name = name

    def __get__(self, agent: Any, owner: Any) -> Any:
        return getattr(owner.strategy if agent is None else agent.exploration, self._name)

    def __set__(self, agent: Any, value: Any) -> None:
        setattr(agent.exploration, self._name, value)


def _strategy_option() -> Any:
    return _StrategyOption()


@dataclass(kw_only=True, eq=False, repr=False, init=False)
class _WithDAE:
    strategy: ClassVar[type[Exploration] | None] = DAE
    shortcuts: ClassVar[tuple[str, ...]] = ("td_error_threshold", "min_epsilon", "max_epsilon")

    td_error_threshold: float = _strategy_option()
    min_epsilon: float | None = _strategy_option()
    max_epsilon: float = _strategy_option()


@dataclass(kw_only=True, eq=False, repr=False, init=False)
class _WithMStage:
    strategy: ClassVar[type[Exploration] | None] = MStage
    shortcuts: ClassVar[tuple[str, ...]] = ("m_stages", "episode_length", "anneal_episodes")

    m_stages: int = _strategy_option()
    episode_length: int | None = _strategy_option()
    anneal_episodes: int | None = _strategy_option()


@agent_class
class DAEDQN(_WithDAE, IncrementalDQN):  # type: ignore[misc]
    """DQN with :class:`DAE`. Takes ``td_error_threshold`` (the paper's τ), ``min_epsilon`` and ``max_epsilon``."""


@agent_class
class DAEQRDQN(_WithDAE, IncrementalQRDQN):  # type: ignore[misc]
    """QR-DQN with :class:`DAE`, and the arguments of :class:`DAEDQN`."""


@agent_class
class DAERainbow(_WithDAE, IncrementalRainbow):  # type: ignore[misc]
    """Rainbow with :class:`DAE`, and the arguments of :class:`DAEDQN`."""


@agent_class
class MStageDQN(_WithMStage, IncrementalDQN):  # type: ignore[misc]
    """DQN with :class:`MStage`. Takes ``m_stages``, ``episode_length`` (T) and ``anneal_episodes`` (H)."""


@agent_class
class MStageQRDQN(_WithMStage, IncrementalQRDQN):  # type: ignore[misc]
    """QR-DQN with :class:`MStage`, and the arguments of :class:`MStageDQN`."""
