"""A saved agent, together with the files that its run keeps beside it."""

import json
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any

from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.agents.registry import agent_class_of
from sb3_incremental.agents.saving import ENTRY
from sb3_incremental.foreign_code import ForeignCode
from sb3_incremental.resume.checkpoints import FOLDER as CHECKPOINTS
from sb3_incremental.stock.memory import NOTES
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.envs import normalizes_whole_stacks
from sb3_incremental.zoo.folders import BEST_STATISTICS_FILE, REPLAY_FILE, STATISTICS_FILE, RunFolder
from sb3_incremental.zoo.keys import Config
from sb3_incremental.zoo.stand_in import stand_in_env

#: For stock algorithms other than DQN's and PPO's kinds, attributes that none of the later ones has.
MARKS = {
    "tqc": {"top_quantiles_to_drop_per_net"},
    "crossq": {"policy_delay", "target_entropy"},
    "sac": {"target_entropy"},
    "td3": {"policy_delay"},
    "trpo": {"cg_max_steps"},
    "ars": {"n_delta"},
    "a2c": {"vf_coef"},
}


class SavedAgent:
    """The zip of any algorithm that ``--algo`` names, saved by ``train``, by the zoo or from Python.

    :param replay_file: By default the ``replay_buffer.pkl`` beside the zip, if there is one.
    :param statistics_file: A saved ``VecNormalize``. By default that of the zip's run, or the ``vecnormalize.pkl``
        beside it. Our own zips need none.
    :param truncate_last_trajectory: Whether the episodes that were under way end where the replay does.
    """

    def __init__(
        self,
        path: str | Path,
        replay_file: str | Path | None = None,
        statistics_file: str | Path | None = None,
        truncate_last_trajectory: bool = True,
    ) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            self.path = _zip_meant_by(self.path)
        self.truncate_last_trajectory = truncate_last_trajectory
        self._data = _read_data(self.path)
        self._foreign_code = ForeignCode.in_zip(self.path)
        folder = self.path.resolve().parent
        #: The run that saved it. None for a zip on its own.
        self.run = RunFolder.at(folder.parents[1] if folder.parent.name == CHECKPOINTS else folder)
        self.replay_file = _given_or_found(replay_file, [self.path.parent / REPLAY_FILE])
        self.statistics_file = _given_or_found(statistics_file, self._statistics_files())

    def _statistics_files(self) -> list[Path]:
        """The places for statistics that were saved with this very zip, and then that of the run's last ones."""
        files = [self.path.parent / STATISTICS_FILE]
        if self.run is None:
            return files
        files.append(self.run.settings / STATISTICS_FILE)
        if self.path.stem == "best_model":
            files.insert(0, self.run.settings / BEST_STATISTICS_FILE)
        if self.path.stem.startswith("rl_model_"):
            steps = self.path.stem.removeprefix("rl_model_")
            files.insert(0, self.run.path / f"rl_model_vecnormalize_{steps}.pkl")
        return files

    @cached_property
    def flags(self) -> dict[str, Any]:
        """Those of its run, or none."""
        return {} if self.run is None else self.run.read_flags()

    @cached_property
    def config(self) -> Config:
        """That of its run, or an empty one."""
        return {} if self.run is None else self.run.read_config()

    @property
    def num_timesteps(self) -> int:
        return self._data["num_timesteps"]

    @property
    def n_envs(self) -> int:
        return self._data["n_envs"]

    @property
    def is_ours(self) -> bool:
        return ENTRY in self._data

    @property
    def algo(self) -> str:
        """The ``--algo`` that trains it on as it was trained."""
        if self.is_ours and self.flags.get("algo") in ALGORITHMS:
            return self.flags["algo"]
        # SB3's DQN and contrib's QR-DQN go on as ours, which take the same arguments.
        if "exploration_fraction" in self._data:
            agent = agent_class_of(self.path)
            return next(algo for algo in ALGORITHMS if ALGORITHMS[algo] is agent)
        if "clip_range" in self._data:
            self._foreign_code.check(["policy_class"])
            policy = json_to_data(json.dumps({"policy": self._data["policy_class"]}))["policy"]
            if issubclass(policy, MaskableActorCriticPolicy):
                return "maskable_ppo"
            return "ppo_lstm" if issubclass(policy, RecurrentActorCriticPolicy) else "ppo"
        if self.flags.get("algo") == "ddpg":
            return "ddpg"
        for algo, marks in MARKS.items():
            if marks <= self._data.keys():
                return algo
        raise ValueError(f"Cannot tell which algorithm saved {self.path}. Name it with --algo.")

    def load(
        self, agent: type[BaseAlgorithm], env: VecEnv | None = None, device: str = "auto", **arguments: Any
    ) -> BaseAlgorithm:
        """The model with its statistics, but without its replay.

        :param env: One with the model's own spaces.
        :param arguments: Replace the saved ones.
        """
        if env is None and not self.is_ours:
            env = self._stand_in(agent)
        custom_objects = arguments.pop("custom_objects", {})
        custom_objects = self._foreign_code.completed(custom_objects, arguments)
        try:
            return agent.load(self.path, env, device=device, custom_objects=custom_objects, **arguments)
        except RuntimeError as error:
            if "state_dict" not in str(error):
                raise
            raise ValueError(
                f"The weights in {self.path} do not fit the networks that this config asks for. "
                "Leave out the key that changes them, such as use_sde."
            ) from error

    def load_replay(self, model: BaseAlgorithm) -> None:
        if self.replay_file is not None and isinstance(model, OffPolicyAlgorithm):
            model.load_replay_buffer(self.replay_file, self.truncate_last_trajectory)

    def _stand_in(self, agent: type[BaseAlgorithm]) -> VecEnv | None:
        if self.statistics_file is not None:
            frames = self.config.get("frame_stack") or 1
            return stand_in_env(self.statistics_file, self.n_envs, frames, normalizes_whole_stacks(agent))
        if self._was_normalized():
            raise ValueError(
                f"{self.path} was trained under VecNormalize, whose statistics are not in the zip. "
                "Name their file with --vecnormalize."
            )
        return None

    def _was_normalized(self) -> bool:
        if self.config.get("normalize") or self._data.get(NOTES, {}).get("is_normalized"):
            return True
        # An off-policy model sets this attribute in any env, and an on-policy one only under VecNormalize.
        return "gae_lambda" in self._data and self._data.get("_last_original_obs") is not None


def files_of(saved: SavedAgent) -> dict[str, Path]:
    """All that is read of a saved agent, by the names under which copies in one folder make the same agent.

    The zip's own name is ``model.zip``.
    """
    files = {"model.zip": saved.path}
    if saved.replay_file is not None:
        files[REPLAY_FILE] = saved.replay_file
    if saved.run is not None:
        files |= {f"{saved.run.name}/{path.name}": path for path in saved.run.settings_files()}
    if saved.statistics_file is not None:
        files[STATISTICS_FILE] = saved.statistics_file
    return files


def _zip_meant_by(path: Path) -> Path:
    """As in SB3, the suffix may be left out. A run's folder stands for its final model."""
    run = RunFolder.at(path)
    meant = Path(f"{path}.zip") if run is None else run.model_file
    if not meant.is_file():
        raise ValueError(f"There is no saved agent at {path}. Give its .zip, or the folder of a run that has ended.")
    return meant


def _read_data(path: Path) -> dict[str, Any]:
    """The attributes of the model, of which none is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a saved model. Give a zip from model.save().") from error


def _given_or_found(given: str | Path | None, places: list[Path]) -> Path | None:
    if given is None:
        return next((path for path in places if path.is_file()), None)
    if not Path(given).is_file():
        raise ValueError(f"There is no file {given}.")
    return Path(given)
