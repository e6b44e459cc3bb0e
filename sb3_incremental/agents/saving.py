"""Saving and loading models and replay. What we add to SB3's zip is JSON and tensors, under a format version."""

import json
import zipfile
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.save_util import json_to_data, load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv

from sb3_incremental.agents.growing import GrowingAgent, check_same_spaces
from sb3_incremental.exploration import make_exploration
from sb3_incremental.exploration.base import as_options
from sb3_incremental.files import File, reading, writing
from sb3_incremental.growth.observations import read_statistics
from sb3_incremental.overriding import overriding
from sb3_incremental.replay.files import read_buffer, write_buffer

FORMAT_VERSION = 1

SelfAgent = TypeVar("SelfAgent", bound="IncrementalAgent")

#: Attributes that are saved in the ``incremental`` entry, under their names without the underscore.
VERSIONED = ("grown_at", "env_stage", "_unlocked", "_frame_stack", "_schedule_steps", "_statistics")
#: Attributes that are rebuilt on loading.
DERIVED = (
    *("exploration", "_view", "_values", "_values_to_act", "_target_values", "_update", "_look_ahead", "_unread_loss"),
    *("_look_at", "_predict_rng", "_episode_steps", "_masks", "_env_has_masks"),
    *("_open_step", "_callback", "_is_learning", "_is_loading"),
)


class IncrementalAgent(GrowingAgent):
    """The base of all agents."""

    def save(self, path: File, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save as SB3 does, with the stage and the exploration's state. A file is replaced only by a complete one."""
        self._finish_step()
        if self.env is not None:
            self._statistics = read_statistics(self._vec_normalize_env)
        state = {name.lstrip("_"): getattr(self, name) for name in VERSIONED} | {
            "format": FORMAT_VERSION,
            "exploration": self.exploration.options(),
            "exploration_counters": self.exploration.get_counters(),
            "episode_steps": getattr(self, "_episode_steps", None),
        }
        self.incremental = json.loads(json.dumps(state, default=lambda value: value.tolist()))
        # A staged env's own kind of Discrete would be one more class that the file depends on.
        plain_actions = overriding(self, action_space=spaces.Discrete(self.action_space.n))
        try:
            with plain_actions, writing(path, ".zip") as file:
                super().save(file, exclude, include)
        finally:
            del self.incremental

    @classmethod
    def load(
        cls: type[SelfAgent],
        path: File,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> SelfAgent:
        """Load a model of ours, or one saved by the SB3 parent. Keyword arguments replace saved ones, as in SB3."""
        saved = cls._peek(path, custom_objects)
        if env is not None:
            env = cls._wrap_env(env)
            check_same_spaces(env, saved["observation_space"], saved["action_space"])
        saved_options = saved.get("incremental", {}).get("exploration", {"name": "epsilon_greedy"})
        options = cls._exploration_options(kwargs)
        is_same_kind = "name" not in options or make_exploration(options).name == saved_options["name"]
        exploration = make_exploration(saved_options | options if is_same_kind else options)
        model = super().load(
            path, env, device, custom_objects, *args, _is_loading=True, **(cls._loading_defaults(saved) | kwargs)
        )
        if exploration.options() != model.exploration.options():
            model.set_exploration(exploration, keep_state=True)
        model._is_loading = False
        return model

    @classmethod
    def _exploration_options(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Take all that concerns exploration out of these keyword arguments."""
        return as_options(kwargs.pop("exploration", None))

    @classmethod
    def _loading_defaults(cls, saved: dict[str, Any]) -> dict[str, Any]:
        """Values for options that the file lacks, where the constructor's would be wrong."""
        return {}

    @classmethod
    def _peek(cls, path: File, custom_objects: dict[str, Any] | None) -> dict[str, Any]:
        """The saved values, with only the spaces and the policy class unpickled.

        Refuses a file that cannot be loaded.
        """
        with reading(path, "zip") as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    data = json.loads(archive.read("data"))
            except (zipfile.BadZipFile, KeyError) as error:
                raise ValueError(
                    f"{path} is truncated, damaged or not a saved model. Use another checkpoint."
                ) from error
        version = data.get("incremental", {}).get("format", FORMAT_VERSION)
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}, newer than {FORMAT_VERSION}. Upgrade sb3_incremental.")
        saved = data | json_to_data(
            json.dumps({name: data[name] for name in ("observation_space", "action_space", "policy_class")}),
            custom_objects,
        )
        is_rainbow = "categorical" in data
        if not issubclass(saved["policy_class"], cls.parent_policy) or (is_rainbow and not hasattr(cls, "categorical")):
            kind = "Rainbow" if is_rainbow else saved["policy_class"].__name__
            raise ValueError(f"{cls.__name__} cannot load {path}, which holds a {kind}. Use the class of its family.")
        return saved

    def _setup_model(self) -> None:
        state = vars(self).pop("incremental", None)
        if state is not None:
            vars(self).update({name: state[name.lstrip("_")] for name in VERSIONED})
        elif self._is_loading:
            self._adopt_parent_model()
        if self._is_loading:
            self.exploration = make_exploration(state and state["exploration"])
            self._episode_steps = np.array((state and state["episode_steps"]) or [0] * self.n_envs)
        super()._setup_model()
        if state is not None:
            self.exploration.set_counters(state["exploration_counters"])

    def _adopt_parent_model(self) -> None:
        """Fill in what a zip saved by SB3 lacks."""
        self._schedule_steps = self._total_timesteps
        self.replay_buffer_kwargs = {
            name: value for name, value in self.replay_buffer_kwargs.items() if self.n_steps == 1 or name != "n_steps"
        }

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: Any = "auto") -> None:
        """As in SB3. The parameters of an agent with another strategy will do too; this one's then stays as it is."""
        if not isinstance(load_path_or_dict, dict):
            load_path_or_dict = load_from_zip_file(load_path_or_dict, device=device, load_data=False)[1]
        parameters, own = dict(load_path_or_dict), self.exploration.state_dict()
        if parameters.get("exploration", {}).keys() != own.keys():
            parameters["exploration"] = own
        if not own:
            parameters.pop("exploration", None)
        super().set_parameters(parameters, exact_match, device)

    def save_replay_buffer(self, path: File) -> None:
        self._finish_step()
        assert self.replay_buffer is not None, "The replay buffer is not defined"
        with writing(path, ".pkl") as file:
            write_buffer(self.replay_buffer, file)

    def load_replay_buffer(self, path: File, truncate_last_traj: bool = True) -> None:
        """Load a replay file of ours or of SB3's.

        One that does not fit the model is refused, and the old buffer stays.
        """
        with reading(path, "pkl") as file:
            buffer = read_buffer(file, self, self._make_buffer)
        if (self._view.rows[buffer.actions[: buffer.size()]] < 0).any():
            raise ValueError(
                "The replay file is from a later stage: it holds actions that are still locked. "
                "Load the model saved with it."
            )
        if isinstance(buffer, HerReplayBuffer):
            buffer.set_env(self.env)  # type: ignore[arg-type]
            if truncate_last_traj:
                buffer.truncate_last_trajectory()
        buffer.device = self.device
        self.replay_buffer = buffer
        if truncate_last_traj and not self._is_learning:
            # The env is not where the file's episodes stopped, so the next learn() must cut them.
            self._last_obs = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), *VERSIONED, *DERIVED]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        state_dicts, variables = super()._get_torch_save_params()
        return state_dicts + ["exploration"] * bool(self.exploration.state_dict()), variables
