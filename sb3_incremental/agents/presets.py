"""Agents with their exploration strategy chosen, and its main options as arguments."""

from typing import Any, ClassVar

from sb3_incremental.agents.dqn import IncrementalDQN
from sb3_incremental.agents.qrdqn import IncrementalQRDQN
from sb3_incremental.agents.rainbow import IncrementalRainbow
from sb3_incremental.agents.saving import IncrementalAgent
from sb3_incremental.exploration import DAE, Exploration, MStage, make_exploration


def _forwarded(name: str) -> property:
    return property(
        lambda agent: getattr(agent.exploration, name), lambda agent, value: setattr(agent.exploration, name, value)
    )


class _Preset(IncrementalAgent):
    strategy: ClassVar[type[Exploration]]
    #: Options of the strategy that the agent takes directly. ``exploration={...}`` takes all of them.
    shortcuts: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        for name in cls.shortcuts:
            setattr(cls, name, _forwarded(name))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        exploration = self._exploration_options(kwargs)
        super().__init__(*args, exploration=exploration, **kwargs)

    @classmethod
    def _exploration_options(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        options = {"name": cls.strategy.name} | super()._exploration_options(kwargs)
        options |= {name: kwargs.pop(name) for name in cls.shortcuts if name in kwargs}
        if not isinstance(make_exploration(options), cls.strategy):
            raise ValueError(
                f"{cls.__name__} explores with {cls.strategy.name}. For {options['name']}, use an Incremental agent."
            )
        return options


class _WithDAE(_Preset):
    strategy = DAE
    shortcuts = ("td_error_threshold", "min_epsilon", "max_epsilon")


class _WithMStage(_Preset):
    strategy = MStage
    shortcuts = ("m_stages", "episode_length", "anneal_episodes")


class DAEDQN(_WithDAE, IncrementalDQN):
    """DQN with :class:`DAE`. Takes ``td_error_threshold`` (the paper's τ), ``min_epsilon`` and ``max_epsilon``."""


class DAEQRDQN(_WithDAE, IncrementalQRDQN):
    """QR-DQN with :class:`DAE`, and the arguments of :class:`DAEDQN`."""


class DAERainbow(_WithDAE, IncrementalRainbow):
    """Rainbow with :class:`DAE`, and the arguments of :class:`DAEDQN`."""


class MStageDQN(_WithMStage, IncrementalDQN):
    """DQN with :class:`MStage`. Takes ``m_stages``, ``episode_length`` (T) and ``anneal_episodes`` (H)."""


class MStageQRDQN(_WithMStage, IncrementalQRDQN):
    """QR-DQN with :class:`MStage`, and the arguments of :class:`MStageDQN`."""
