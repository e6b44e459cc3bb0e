"""The settings that decide what an Atari step, episode and score mean."""

from dataclasses import dataclass
from numbers import Integral, Real

from sb3_incremental.bounds import check_counts

#: Thirty minutes of play.
MAX_FRAMES = 108_000
#: The buttons that start a game take up to three steps, and the agent must get one.
FEWEST_STEPS = 4


@dataclass(frozen=True, kw_only=True)
class Rules:
    """The fields from ``mode`` on have the names of ALE's options, and those from ``noop_max`` on of SB3's."""

    rom: str
    mode: int | None = None
    difficulty: int | None = None
    repeat_action_probability: float = 0.0
    full_action_space: bool = False
    max_num_frames_per_episode: int = MAX_FRAMES
    noop_max: int = 30
    frame_skip: int = 4
    screen_size: int = 84
    terminal_on_life_loss: bool = True
    clip_reward: bool = True

    def __post_init__(self) -> None:
        check_counts(
            frame_skip=self.frame_skip,
            screen_size=self.screen_size,
            max_num_frames_per_episode=self.max_num_frames_per_episode,
        )
        if not isinstance(self.noop_max, Integral) or self.noop_max < 0:
            raise ValueError(f"noop_max must be a whole number of at least 0, not {self.noop_max!r}.")
        stickiness = self.repeat_action_probability
        if not isinstance(stickiness, Real) or not 0 <= stickiness < 1:
            raise ValueError(f"The chance of a sticky action must be at least 0 and below 1, not {stickiness!r}.")
        if self.max_num_frames_per_episode < FEWEST_STEPS * self.frame_skip:
            raise ValueError(
                f"max_num_frames_per_episode must be at least {FEWEST_STEPS * self.frame_skip}, or the game would "
                f"end while it is being started; got {self.max_num_frames_per_episode}."
            )
        for name in ("full_action_space", "terminal_on_life_loss", "clip_reward"):
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name} must be True or False, not {getattr(self, name)!r}.")
