"""What we add to SB3's zip: one JSON entry under a format version, and the strategy's tensors."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, fields
from difflib import get_close_matches
from typing import Any

from sb3_contrib.qrdqn.policies import QRDQNPolicy
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env.patch_gym import _convert_space
from stable_baselines3.dqn.policies import DQNPolicy

from sb3_incremental.agents.fitting import Expectations
from sb3_incremental.exploration import make_exploration
from sb3_incremental.files import File, reading
from sb3_incremental.foreign_code import ForeignCode

FORMAT_VERSION = 2
#: The name of our entry among SB3's.
ENTRY = "incremental"
#: That entry for a model that has no past. Each part has its own key.
FIRST_STATE: dict[str, Any] = {
    "format": FORMAT_VERSION,
    "lineage": {},
    "expectations": {"interface": {}, "normalization": None, "knows_normalization": False, "uses_masks": False},
    "loop": {},
    "settling": None,
    "exploration": {"name": "epsilon_greedy"},
    "exploration_counters": None,
    "episode_steps": None,
}

#: The arguments that the weights depend on, with the values of a model that does not record them.
ARCHITECTURE: dict[str, Any] = {
    "dueling": False,
    "noisy": False,
    "categorical": False,
    "layer_norm": False,
    "scale_observations": False,
    "scale_values": False,
    "preset": None,
}
RAINBOW_HEAD = ("dueling", "noisy", "categorical")
C51_ARCHITECTURE = ("n_atoms", "v_min", "v_max")


@dataclass(frozen=True)
class Saved:
    """What a zip says about its model, read without its weights.

    :param data: SB3's entries. Only the spaces and the policy class have been unpickled.
    :param state: Our entry, in the current format.
    """

    data: dict[str, Any]
    state: dict[str, Any]
    foreign_code: ForeignCode

    @property
    def family(self) -> str | None:
        policy = self.data["policy_class"]
        if issubclass(policy, DQNPolicy):
            return "rainbow" if "categorical" in self.data else "dqn"
        return "qrdqn" if issubclass(policy, QRDQNPolicy) else None

    @property
    def description(self) -> str:
        names = {"dqn": "a DQN", "qrdqn": "a QR-DQN", "rainbow": "a Rainbow"}
        return names.get(self.family or "", f"a model with a {self.data['policy_class'].__name__}")

    @property
    def exploration(self) -> dict[str, Any]:
        return self.state["exploration"]

    @property
    def expectations(self) -> Expectations:
        saved = self.state["expectations"]
        return Expectations.from_json(saved, self.data["observation_space"], self.data["action_space"])

    def value(self, name: str) -> Any:
        """One of SB3's entries, unpickled if it has to be."""
        self.foreign_code.check([name])
        return json_to_data(json.dumps({name: self.data[name]}))[name]

    def exploring_with(self, options: dict[str, Any]) -> dict[str, Any]:
        """Our entry, with these options in its strategy. If they name another kind, that one starts afresh."""
        if "name" in options and make_exploration(options).name != self.exploration["name"]:
            return self.state | {"exploration": options, "exploration_counters": None}
        net_arch = self.exploration.get("net_arch")
        if net_arch is not None and list(options.get("net_arch", net_arch)) != net_arch:
            raise ValueError(
                f"The saved strategy's networks have net_arch={net_arch}. "
                "To start with others, load the model as it is and call set_exploration()."
            )
        return self.state | {"exploration": self.exploration | options}

    def corrections(self) -> dict[str, Any]:
        """Values to load in place of saved ones."""
        if ENTRY in self.data or self.data.get("n_steps", 1) == 1:
            return {}
        # SB3 copies n_steps among its buffer's arguments, where it would win over a new value.
        buffer_kwargs = self.value("replay_buffer_kwargs")
        return {"replay_buffer_kwargs": {name: value for name, value in buffer_kwargs.items() if name != "n_steps"}}

    def check_loadable(self, path: File, agent: Any, options: Mapping[str, Any]) -> None:
        """Refuse a class, or arguments of ``load``, that would give the weights another meaning."""
        if self.family == "dqn" and agent.family == "rainbow":
            own = {name: value for name, value in self._architecture().items() if name in RAINBOW_HEAD}
            if not all(options.get(name, True) == value for name, value in own.items()):
                listed = ", ".join(f"{name}={value}" for name, value in own.items())
                raise ValueError(
                    f"{path} holds a DQN, whose weights cannot become Rainbow's head. Load it with a DQN class, "
                    f"or pass {listed} to go on with Rainbow's other parts."
                )
        elif self.family != agent.family:
            raise ValueError(
                f"{agent.__name__} cannot load {path}, which holds {self.description}. Use a class of its family."
            )
        for name in options.keys() - self.data.keys() - {option.name for option in fields(agent)}:
            # SB3 makes an attribute of any other keyword, so only a near miss is a mistake.
            for meant in get_close_matches(name, [option.name for option in fields(agent)], n=1, cutoff=0.8):
                raise ValueError(f"load() got the unknown argument {name!r}. Did you mean {meant!r}?")
        self.check_architecture(path, options)

    def check_architecture(self, path: File, options: Mapping[str, Any]) -> None:
        for name, value in self._architecture().items():
            if options.get(name, value) != value:
                raise ValueError(
                    f"{path} was trained with {name}={value}, and its weights would mean something else with "
                    f"{name}={options[name]}. Leave {name} out, or train a new model."
                )
        was_averaged = bool(self.data.get("weight_averaging"))
        if bool(options.get("weight_averaging", was_averaged)) != was_averaged:
            raise ValueError(
                f"{path} was trained {'with' if was_averaged else 'without'} an averaged network, which load() "
                "cannot add or remove. Leave weight_averaging out, or train a new model."
            )

    def _architecture(self) -> dict[str, Any]:
        values = {name: self.data.get(name, default) for name, default in ARCHITECTURE.items()}
        if values["categorical"]:
            values |= {name: self.value(name) for name in C51_ARCHITECTURE}
        return values


def read_saved(path: File, custom_objects: dict[str, Any] | None = None) -> Saved:
    """Refuses a file that is damaged, or is from a later version."""
    with reading(path, "zip") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                data = json.loads(archive.read("data"))
                foreign_code = ForeignCode.in_archive(archive)
            pickled = {name: data[name] for name in ("observation_space", "action_space", "policy_class")}
        except (zipfile.BadZipFile, KeyError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a saved model. Use another checkpoint.") from error
    state = data.get(ENTRY) or _adopted(data)
    if state["format"] > FORMAT_VERSION:
        raise ValueError(f"{path} has format {state['format']}, newer than {FORMAT_VERSION}. Upgrade sb3_incremental.")
    if state["format"] == 1:
        state = _from_format_1(state)
    foreign_code.check(pickled.keys() - (custom_objects or {}).keys())
    data |= json_to_data(json.dumps(pickled), custom_objects)
    for name in ("observation_space", "action_space"):
        data[name] = _convert_space(data[name])
    return Saved(data, state, foreign_code)


def as_json(state: Mapping[str, Any]) -> dict[str, Any]:
    """Our entry with plain values only, so that SB3 does not pickle it."""
    return json.loads(json.dumps({"format": FORMAT_VERSION, **state}, default=lambda value: value.tolist()))


def _adopted(data: Mapping[str, Any]) -> dict[str, Any]:
    """Our entry for a zip that SB3 saved. Such a zip does not say whether its env was normalised."""
    return FIRST_STATE | {"loop": {"schedule_steps": data.get("_total_timesteps", 0)}}


def _from_format_1(old: Mapping[str, Any]) -> dict[str, Any]:
    expectations = {
        "interface": {"frame_stack": old["frame_stack"]},
        "normalization": old["statistics"],
        # Only a model that came from SB3, and has had no env since, lacks a number of frames.
        "knows_normalization": old["frame_stack"] is not None,
        "uses_masks": False,
    }
    return {
        "format": 2,
        "lineage": {name: old[name] for name in ("grown_at", "env_stage", "unlocked")},
        "expectations": expectations,
        "loop": {"schedule_steps": old["schedule_steps"]},
        "settling": None,
        "exploration": _with_paper_rule(old["exploration"]),
        "exploration_counters": old["exploration_counters"],
        "episode_steps": old["episode_steps"],
    }


def _with_paper_rule(options: dict[str, Any]) -> dict[str, Any]:
    """In format 1, DAE and its halves had no other rule."""
    if options["name"] == "combined":
        return options | {"parts": [_with_paper_rule(part) for part in options["parts"]]}
    if options["name"] in ("dae", "explorer", "meta_policy"):
        return options | {"paper_rule": True}
    return options
