"""A job dispatcher in four releases, which stands for a user's own env: named, unscaled, and changing."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SECONDS_BETWEEN_JOBS = 20.0
LONGEST_QUEUE_S = 900.0
LATE_FINE_USD = 6.0
CLOUD_FEE_USD = 3.5
BOOST_SPEEDUP = 2.5
BOOST_KWH = 20.0
OUTAGE_PROBABILITY = 0.15
#: The seconds of a job's work that each server does in a second.
SPEEDS = {"a": 1.0, "b": 0.75, "c": 0.5, "d": 1.25}
#: The server to which an action sends the job.
SERVER_OF = {"run_a": "a", "run_b": "b", "run_c": "c", "run_d": "d", "boost_a": "a"}
#: What is drawn anew for each job, uniformly between two bounds.
OFFER_RANGES = {
    "work_s": (30.0, 160.0),
    "due_s": (100.0, 320.0),
    "pay_usd": (6.0, 18.0),
    "cloud_usd": (0.0, 12.0),
    "power_usd_mwh": (40.0, 400.0),
}


class Release(NamedTuple):
    features: tuple[str, ...]
    actions: tuple[str, ...]


_JOB = ("work_s", "due_s")
_PRICES = ("pay_usd", "cloud_usd", "power_usd_mwh")
_SERVERS = ("queue_a_s", "queue_b_s", "queue_c_s", "heat_a_c", "heat_b_c", "heat_c_c")
_FOUR_SERVERS = ("queue_a_s", "queue_b_s", "queue_c_s", "queue_d_s", "heat_a_c", "heat_b_c", "heat_c_c", "heat_d_c")
RELEASES = {
    1: Release((*_JOB, "queued_ms", *_SERVERS), ("decline", "run_a", "run_b", "run_c")),
    2: Release((*_JOB, "queued_ms", *_SERVERS, *_PRICES), ("decline", "run_a", "run_b", "run_c", "cloud", "boost_a")),
    3: Release((*_PRICES, *_JOB, *_SERVERS), ("run_a", "run_b", "run_c", "boost_a", "decline")),
    4: Release((*_PRICES, *_JOB, *_FOUR_SERVERS), ("run_a", "run_b", "run_c", "run_d", "boost_a", "decline")),
}


class Dispatcher(gym.Env[np.ndarray, np.int64]):
    """Each step offers a job, which pays if a server finishes it in time and is fined otherwise. Rewards are dollars.

    - Release 1 has three servers, and may decline a job.
    - Release 2 appends three prices, and the actions ``cloud`` and ``boost_a``, which cost money.
    - Release 3 retires the action ``cloud`` and the feature ``queued_ms``, and reorders the rest.
    - Release 4 inserts a fourth server among the others.

    :param masks: Servers are sometimes down. The env then has ``action_masks()``, and refuses a job for such a server.
    """

    def __init__(self, release: int = 1, masks: bool = False, render_mode: str | None = None) -> None:
        if release not in RELEASES:
            raise ValueError(f"release must be 1, 2, 3 or 4, not {release!r}.")
        self.feature_names = list(RELEASES[release].features)
        self.action_names = list(RELEASES[release].actions)
        self.observation_space = spaces.Box(0, np.inf, (len(self.feature_names),), np.float32)
        self.action_space = spaces.Discrete(len(self.action_names))
        self._outage_probability = 0.0
        if masks:
            self._outage_probability = OUTAGE_PROBABILITY
            # Agents take the presence of this method to mean that the env has masks.
            self.action_masks = self._allowed_actions
        self._queues = dict.fromkeys(SPEEDS, 0.0)
        self._offer: dict[str, float] = {}
        self._down: set[str] = set()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._queues = dict.fromkeys(SPEEDS, 0.0)
        self._draw_job()
        return self._observation(), {}

    def step(self, action: np.int64) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        profit = self._dispatch(self.action_names[int(action)])
        for server, queue in self._queues.items():
            self._queues[server] = max(queue - SECONDS_BETWEEN_JOBS, 0.0)
        self._draw_job()
        return self._observation(), profit, False, False, {}

    def _dispatch(self, action: str) -> float:
        offer = self._offer
        if action == "decline":
            return 0.0
        if action == "cloud":
            return offer["pay_usd"] - offer["cloud_usd"] - CLOUD_FEE_USD
        server = SERVER_OF[action]
        if server in self._down:
            raise ValueError(f"{action} is masked, because server {server} is down.")
        duration = offer["work_s"] / SPEEDS[server]
        cost = 0.0
        if action == "boost_a":
            duration /= BOOST_SPEEDUP
            cost = BOOST_KWH * offer["power_usd_mwh"] / 1000
        self._queues[server] = min(self._queues[server] + duration, LONGEST_QUEUE_S)
        if self._queues[server] > offer["due_s"]:
            return -LATE_FINE_USD - cost
        return offer["pay_usd"] - cost

    def _draw_job(self) -> None:
        """Every release draws the same numbers, so that one seed gives all of them the same jobs."""
        draws = iter(self.np_random.random(len(OFFER_RANGES) + len(SPEEDS)).tolist())
        self._offer = {name: low + (high - low) * next(draws) for name, (low, high) in OFFER_RANGES.items()}
        self._down = {server for server in SPEEDS if next(draws) < self._outage_probability}

    def _allowed_actions(self) -> np.ndarray:
        return np.array([SERVER_OF.get(action) not in self._down for action in self.action_names])

    def _observation(self) -> np.ndarray:
        readings = dict(self._offer)
        readings["queued_ms"] = 1000 * sum(self._queues.values())
        for server, queue in self._queues.items():
            readings[f"queue_{server}_s"] = queue
            readings[f"heat_{server}_c"] = 35 + queue / 10
        return np.array([readings[name] for name in self.feature_names], np.float32)
