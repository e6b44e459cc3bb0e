"""The timetable of the steps after a growth, in which an agent tries what is new and makes extra updates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

OLD_REPLAY = ("auto", "fade", "keep", "drop")

SHORTEST = 500
#: The time scale is this share of the transitions that the agent used to learn from.
SHARE_OF_EXPERIENCE = 0.1
#: A long run need not mean a hard task, so it is also at most this many times their square root.
ROOT_OF_EXPERIENCE = 15
STEPS_PER_NEW_ACTION = 250
#: MultiDiscrete actions come in their hundreds, and a network generalises among them.
MOST_COUNTED_ACTIONS = 20
#: A network with many inputs learns a few transitions by heart, and forgets the rest. So old ones stay until there
#: are this many new ones for each input.
FADING_STEPS_PER_INPUT = 100
#: For the same reason, each round of updates beyond the second takes this many new transitions for each input.
ROUND_STEPS_PER_INPUT = 4
#: A few long episodes show only a part of the task, so old transitions also stay for this many of them.
FADING_EPISODES = 30

#: Enough for a first guess at the new features' means.
FIRST_TRANSITIONS = 32
FIRST_OLD_SHARE = 0.5
#: Old transitions that stay for longer get at most this share of a batch, so that they cannot drown the new ones.
LASTING_OLD_SHARE = 0.25
HIGHEST_TRY_CHANCE = 0.5
#: The averaged network keeps the old policy for this share of the time scale.
HELD_SHARE = 0.25
#: Tries hide some of the new policy's own mistakes, which it can only correct once they have ended.
HELD_SHARE_WITH_TRIES = 0.6
#: With many inputs it keeps it for longer, which is this share of the steps that those need.
HELD_SHARE_OF_FADING = 0.1
#: Extra updates stop short of sampling more transitions than this for each one collected.
MOST_SAMPLES_PER_STEP = 256
#: An agent is lost after going without a reward for this many of its former episodes, and at least so many steps.
PATIENT_EPISODES = 10
PATIENT_STEPS = 200


def settling_length(n_transitions: int, n_new_actions: int) -> int:
    """The time scale for an agent that has been learning from so many transitions."""
    for_replay = round(min(SHARE_OF_EXPERIENCE * n_transitions, ROOT_OF_EXPERIENCE * math.sqrt(n_transitions)))
    for_actions = STEPS_PER_NEW_ACTION * min(n_new_actions, MOST_COUNTED_ACTIONS)
    return max(SHORTEST, for_replay, for_actions)


def slow_fading_length(n_transitions: int, n_inputs: int, episode_length: float) -> int:
    """How many new transitions it takes to stand in for the ``n_transitions`` that an agent has learned from."""
    for_inputs = FADING_STEPS_PER_INPUT * n_inputs
    for_episodes = round(FADING_EPISODES * episode_length)
    return min(max(for_inputs, for_episodes), n_transitions)


def patience_after(returns: Sequence[float], episode_length: float) -> int | None:
    """How long an agent with these recent episodes may go without a reward. None if it is not used to earning any."""
    if not returns or np.mean(returns) <= 0:
        return None
    return max(round(PATIENT_EPISODES * episode_length), PATIENT_STEPS)


@dataclass
class Settling:
    """Its fields are JSON values, and are saved with the model.

    :param length: The time scale, in steps. The tries of new actions take half of it.
    :param old_replay: ``"auto"`` or ``"fade"`` while they fade. It ends as ``"keep"`` or ``"drop"``.
    :param new_actions: The network's outputs that the growth added.
    :param n_inputs: How many numbers the network reads.
    :param slow_fading: Old transitions fade out over this many steps, if that is more than the length.
    :param patience: The steps without a reward after which the agent is lost. None once there has been one.
    :param is_same_env: Whether the growth only unlocked a stage, so that the env's rules are as they were.
    :param shortens_returns: Whether targets look only one step ahead, for twice the length.
    :param has_old_policy: Whether the averaged network holds a policy that is worth keeping for a while.
    """

    length: int
    old_replay: str = "drop"
    new_actions: list[int] = field(default_factory=list)
    n_inputs: int = 1
    slow_fading: int = 0
    patience: int | None = None
    is_same_env: bool = False
    shortens_returns: bool = False
    has_old_policy: bool = False
    steps: int = 0
    #: Whether the old policy has earned nothing in the new env, and no reward has been found since.
    is_lost: bool = False
    #: The number of new transitions from which the old ones' padding was last worked out.
    padded_at: int = 0
    #: The updates since the averaged network gave up the old policy.
    averaged_updates: int = 0

    @property
    def _is_all_true(self) -> bool:
        """Then the agent has nothing to unlearn, and extra updates only unsettle it."""
        return self.is_same_env and self.old_replay == "keep"

    @property
    def fading(self) -> int:
        """The steps over which old transitions fade out."""
        return max(self.length, self.slow_fading)

    def least_new(self, n_old: int) -> int:
        """The new transitions that the first update waits for. With no old ones beside them, a few would be overfit."""
        longest_wait = self.length // 10
        if n_old == 0:
            return longest_wait
        if self._is_all_true:
            return 0
        return max(min(self.n_inputs, longest_wait), FIRST_TRANSITIONS)

    def old_share(self, n_old: int, n_new: int) -> float | None:
        """The share of a batch to draw from old transitions, or None if age plays no part."""
        if n_old == 0:
            return None
        if self._is_all_true:
            return None
        if self.old_replay == "keep":
            return min(n_old / (n_old + n_new), LASTING_OLD_SHARE)
        if self.old_replay == "drop":
            return 0.0
        first_share = FIRST_OLD_SHARE * (1 - self.steps / self.length)
        lasting_share = LASTING_OLD_SHARE * (1 - self.steps / self.fading)
        return max(first_share, lasting_share, 0.0)

    def try_chance(self, n_actions: int) -> float:
        """The chance of a new action in the place of the chosen one. It starts at their share of all actions."""
        first = min(len(self.new_actions) / n_actions, HIGHEST_TRY_CHANCE)
        return first * max(1 - 2 * self.steps / self.length, 0.0)

    @property
    def one_step(self) -> bool:
        """A return over several steps would blame an action for the tries after it, and add their rewards' noise."""
        return self.shortens_returns and self.steps < 2 * self.length

    @property
    def holds_average(self) -> bool:
        """Values move fast and unevenly at first, which upsets their order. Until then, the old policy predicts."""
        for_values = (HELD_SHARE_WITH_TRIES if self.new_actions else HELD_SHARE) * self.length
        for_inputs = min(FADING_STEPS_PER_INPUT * self.n_inputs, self.slow_fading) * HELD_SHARE_OF_FADING
        return self.has_old_policy and self.steps < max(for_values, for_inputs)

    def rounds(self, most: int, samples_per_step: float) -> int:
        """How often to make a round of updates: ``most`` times for half the length, and then ever fewer.

        :param samples_per_step: The transitions that one round samples, for each that was collected for it.
        """
        if self.is_lost or self._is_all_true:
            return 1
        most = min(most, int(MOST_SAMPLES_PER_STEP / samples_per_step))
        half = self.length / 2
        on_time = most * half / max(self.steps, half)
        backed_by_data = max(self.steps / (ROUND_STEPS_PER_INPUT * self.n_inputs), 2)
        # While old transitions take up part of each batch, a second round makes up for that to the new ones.
        least = min(most, 2) if self.steps < self.slow_fading else 1
        return max(round(min(on_time, backed_by_data)), least, 1)

    def count(self, rewards: np.ndarray) -> bool:
        """Move on by one step of every env. Returns whether the agent has just turned out to be lost."""
        if (self.is_lost or self.patience is not None) and rewards.any():
            self.is_lost = False
            self.patience = None
        if self.is_lost:
            return False
        self.steps += len(rewards)
        # Each env needs the time to reach a reward.
        if self.patience is None or self.steps < self.patience * len(rewards):
            return False
        self.is_lost = True
        self.patience = None
        self.steps = 0
        self.new_actions = []
        self.shortens_returns = False
        self.has_old_policy = False
        self.slow_fading = 0
        self.old_replay = "drop"
        return True
