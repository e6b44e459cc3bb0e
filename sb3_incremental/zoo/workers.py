"""Envs in processes of their own, which outlive a signal to the whole job."""

import signal
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess

import gymnasium as gym
from stable_baselines3.common.vec_env import SubprocVecEnv


class WorkerVecEnv(SubprocVecEnv):
    """Ctrl-C and a scheduler's SIGTERM reach every process of a job. The last checkpoint still needs the envs."""

    def __init__(self, env_fns: Sequence[Callable[[], gym.Env]]) -> None:
        super().__init__([partial(_make_ignoring_signals, make_env) for make_env in env_fns])
        # At exit, Python would send the workers a SIGTERM and wait for them for ever.
        self._kill_workers = weakref.finalize(self, _kill, self.processes)

    def close(self) -> None:
        # A step that was cut off, by an error or a second Ctrl-C, has answers that may never come.
        if not self.waiting:
            with suppress(EOFError, ConnectionError):
                super().close()
        self._kill_workers()
        self.closed = True


def _make_ignoring_signals(make_env: Callable[[], gym.Env]) -> gym.Env:
    for number in (signal.SIGINT, signal.SIGTERM):
        # Unlike SIG_IGN, a handler is not handed down to a simulator that the env starts.
        signal.signal(number, lambda number, frame: None)
    return make_env()


def _kill(processes: Sequence[BaseProcess]) -> None:
    for process in processes:
        process.kill()
