"""What an agent remembers of its growths."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.envs.stages import read_plan
from sb3_incremental.growth.record import GrowthRecord
from sb3_incremental.growth.samples import Summary
from sb3_incremental.growth.view import Unlocked


@dataclass(frozen=True)
class Lineage:
    """The stage that an agent is at, and how it got there.

    :param grown_at: The value of ``num_timesteps`` at each growth.
    :param env_stage: The stage of the current env. ``expand`` starts this count anew.
    :param unlocked: The part of a staged env that the networks hold, or None if they hold all of it.
    :param replay_changes: What each growth did to stored transitions, by which a replay file is recognised.
    :param feature_summary: The means that a feature's retirement needs, for an agent that has no replay.
    """

    grown_at: list[int] = field(default_factory=list)
    env_stage: int = 0
    unlocked: Unlocked | None = None
    replay_changes: list[Any] = field(default_factory=list)
    feature_summary: Summary = field(default_factory=dict)
    last_growth: GrowthRecord | None = None

    @classmethod
    def starting_in(cls, env: VecEnv, stage: int) -> Lineage:
        plan = read_plan(env)
        if stage >= plan.n_stages:
            raise ValueError(f"first_stage must be from 0 to {plan.n_stages - 1}, not {stage}.")
        return cls(env_stage=stage, unlocked=plan.unlocked(stage, env.observation_space))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"last_growth": self.last_growth and self.last_growth.to_json()}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Lineage:
        record = saved.get("last_growth")
        values: dict[str, Any] = {**saved, "last_growth": record and GrowthRecord.from_json(record)}
        return cls(**values)
