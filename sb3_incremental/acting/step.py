"""What the env answered to one action from each of its copies."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sb3_incremental.spaces import describe, entries, from_entries


class Step:
    """:param observations: What the agent sees next. Where an episode ended, this is the next episode's first."""

    def __init__(
        self,
        actions: np.ndarray,
        observations: Any,
        rewards: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        self.actions = actions
        self.observations = observations
        self.rewards = rewards
        self.dones = dones
        self.infos = infos
        #: The envs whose episode ended.
        self.ended = dones.nonzero()[0]
        #: The observations that the actions led to.
        self.reached = last_observations(observations, self.ended, infos)

    def terminated(self, envs: np.ndarray) -> list[bool]:
        return [self.dones[env] and not self.infos[env].get("TimeLimit.truncated") for env in envs]

    def check_finite(self, count: int) -> None:
        _check_finite(self.rewards, None, count)
        check_observations(self.reached, count)
        if len(self.ended):
            check_observations(self.observations, count)


def last_observations(
    observations: Any, ended: np.ndarray, infos: list[dict[str, Any]], restore: Callable[[Any], Any] | None = None
) -> Any:
    """The observations, with each ended episode's last in the place of the next episode's first.

    :param restore: A function to pass those last observations through.
    """
    if len(ended) == 0:
        return observations
    parts = {key: part.copy() for key, part in entries(observations).items()}
    for env in ended:
        last = infos[env].get("terminal_observation")
        if last is None:
            continue
        last_parts = entries(last if restore is None else restore(last))
        for key, part in parts.items():
            part[env] = last_parts[key]
    return from_entries(parts)


def check_observations(observations: Mapping[str, np.ndarray] | np.ndarray, count: int) -> None:
    for key, values in entries(observations).items():
        _check_finite(values, key, count)


def _check_finite(values: np.ndarray, key: str | None, count: int) -> None:
    if values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
        name = "the reward" if key is None else describe(key)
        raise ValueError(f"At step {count}, {name} is NaN or infinite. Nothing was learned from it; mend the env.")
