"""Making a run's model: a new one, or one that starts from a trained agent."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, get_args

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.growth.change import GrowthError
from sb3_incremental.growth.interface import read_interface
from sb3_incremental.signatures import check_names, parameters_of
from sb3_incremental.stock import expand, remember_env
from sb3_incremental.stock.expansion import SUPPORTED
from sb3_incremental.zoo.agreement import agreed_config, has_other_layers, interface_of, normalization_of
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS
from sb3_incremental.zoo.arguments import action_noise, agent_arguments, arguments_of, suitable_policy
from sb3_incremental.zoo.envs import EnvMaker
from sb3_incremental.zoo.keys import CHANGE_KEYS, EXPAND_KEYS, Config, flag
from sb3_incremental.zoo.trained import SavedAgent

Mode = Literal["grow", "continue", "retrain"]


def new_model(envs: EnvMaker, env: VecEnv, common: dict[str, Any]) -> BaseAlgorithm:
    """:param common: The arguments that come from flags, such as the seed."""
    arguments = agent_arguments(envs.agent, envs.config)
    if "policy" not in arguments:
        arguments["policy"] = suitable_policy(envs.agent, env.observation_space)
    return _completed(_constructed(envs.agent, env, arguments | common), envs.config)


def _constructed(agent: type[BaseAlgorithm], env: VecEnv, arguments: dict[str, Any]) -> BaseAlgorithm:
    try:
        return agent(env=env, **arguments)
    except AssertionError as error:
        # SB3 refuses an env or a setting with an assertion.
        reason = " ".join(str(error).split())
        raise ValueError(f"{agent.__name__} cannot train with this env and config: {reason}") from error


def _completed(model: BaseAlgorithm, config: Config) -> BaseAlgorithm:
    """Add what a stock model's constructor does not. Ours see to all of it themselves."""
    if isinstance(model, IncrementalAgent):
        return model
    if config.get("noise_type") is not None:
        model.action_noise = action_noise(config, model.action_space)
    if isinstance(model, OffPolicyAlgorithm) and model.num_timesteps > 0:
        _refill_replay_first(model, config)
    note_env(model)
    return model


def note_env(model: BaseAlgorithm) -> None:
    """Put what a later growth needs to know of the env into a stock model, so that its zip will hold it."""
    if isinstance(model, SUPPORTED) and not isinstance(model, IncrementalAgent):
        remember_env(model)


def _refill_replay_first(model: OffPolicyAlgorithm, config: Config) -> None:
    """SB3 counts ``learning_starts`` from a model's very first step, so it would update on a few transitions."""
    if model.replay_buffer is not None and model.replay_buffer.size() == 0:
        warm_up = config.get("learning_starts", parameters_of(type(model))["learning_starts"].default)
        model.learning_starts = model.num_timesteps + warm_up


class TrainedStart:
    """A trained agent that has been loaded and held against a config, before there is an env to put it in.

    :param common: The arguments that come from flags, such as the seed.
    """

    def __init__(
        self, envs: EnvMaker, trained: str | Path | SavedAgent | BaseAlgorithm, mode: Mode, common: dict[str, Any]
    ) -> None:
        check_names("mode", [mode], get_args(Mode))
        changes = [key for key in CHANGE_KEYS if envs.config.get(key)]
        if changes and mode == "continue":
            raise ValueError(f"The config has {changes[0]}, which is for growing an agent. Add --expand.")
        self._mode = mode
        self._common = common
        self._saved: SavedAgent | None = None
        own_config: Config = {}
        if isinstance(trained, BaseAlgorithm):
            self._model = trained
        else:
            self._saved = trained if isinstance(trained, SavedAgent) else SavedAgent(trained)
            own_config = self._saved.config
            _check_algorithm(envs.agent, self._saved)
            self._changes = _changed_arguments(envs.agent, envs.config, own_config)
            self._model = self._saved.load(envs.agent, **self._changes, **common)
        config = agreed_config(envs.config, self._model, own_config, grows=mode != "continue")
        #: Makes envs with the wrappers that the agent needs.
        self.envs = _with_enough_frames(replace(envs, config=config), self._model)

    def origin(self) -> dict[str, Any] | None:
        """What a run's summary says that it grew from."""
        if self._mode == "retrain":
            return None
        if self._saved is None:
            return {"path": None, "mode": self._mode, "env": None}
        return {"path": str(self._saved.path), "mode": self._mode, "env": self._saved.flags.get("env")}

    def model_in(self, env: VecEnv) -> BaseAlgorithm:
        by_mode = {"grow": self._grown, "continue": self._continued, "retrain": self._retrained}
        return _completed(by_mode[self._mode](env), self.envs.config)

    def _retrained(self, env: VecEnv) -> BaseAlgorithm:
        config = self.envs.config
        arguments = arguments_of(self._model, env.num_envs)
        if config.get("net_arch") is not None:
            arguments["policy_kwargs"] = arguments["policy_kwargs"] | {"net_arch": config["net_arch"]}
        if "first_stage" in config:
            arguments["first_stage"] = config["first_stage"]
        return _constructed(type(self._model), env, arguments | self._common)

    def _grown(self, env: VecEnv) -> BaseAlgorithm:
        options = {key: self.envs.config.get(key) for key in EXPAND_KEYS}
        if not has_other_layers(self._model, options["net_arch"]):
            options["net_arch"] = None
        if self._saved is not None and options["old_replay"] != "drop":
            self._saved.load_replay(self._model)
        try:
            return expand(self._model, env, **options)
        except GrowthError as error:
            flags = [flag(key) for key in EXPAND_KEYS if f"{key}=" in str(error)]
            if flags:
                raise GrowthError(f"{error} On the command line, use {' or '.join(flags)}.") from error
            raise

    def _continued(self, env: VecEnv) -> BaseAlgorithm:
        _check_same_env(self._model, env)
        normalization = normalization_of(self._model)
        if normalization is not None:
            normalization.applied_to(env)
        if self._saved is None:
            self._model.set_env(env)
            return self._model
        # Only loading can give a model another number of parallel envs.
        model = self._saved.load(self.envs.agent, env, **self._changes, **self._common)
        self._saved.load_replay(model)
        return model


def _check_algorithm(agent: type[BaseAlgorithm], saved: SavedAgent) -> None:
    """Another algorithm will do if it has the same networks."""
    own = ALL_ALGORITHMS[saved.algo]
    if issubclass(own, IncrementalAgent):
        # Among our agents, load() knows best.
        fits = issubclass(agent, IncrementalAgent) or (issubclass(own, agent) and not saved.is_ours)
    else:
        fits = issubclass(own, agent) or issubclass(agent, own)
    if not fits:
        raise ValueError(f"{agent.__name__} cannot load {saved.path}. Use --algo {saved.algo}.")


def _with_enough_frames(envs: EnvMaker, model: BaseAlgorithm) -> EnvMaker:
    """A zip says how many frames the model takes, but not whether the env stacks them by itself."""
    frames = interface_of(model).frame_stack or 1
    if frames == 1 or "frame_stack" in envs.config:
        return envs
    with closing(envs.evaluation()) as env:
        missing = frames // (read_interface(env).frame_stack or 1)
    return replace(envs, config=envs.config | {"frame_stack": missing}) if missing > 1 else envs


def _changed_arguments(agent: type[BaseAlgorithm], config: Config, own_config: Config) -> dict[str, Any]:
    """The config's arguments that the zip does not hold already. Those of the policy cannot change in this way."""
    # A new preset would replace the saved value of an argument that the config repeats.
    if config.get("preset") == own_config.get("preset"):
        same = [key for key in config.keys() & own_config.keys() if repr(config[key]) == repr(own_config[key])]
        config = {key: value for key, value in config.items() if key not in same}
    arguments = agent_arguments(agent, config)
    return {name: value for name, value in arguments.items() if name not in ("policy", "policy_kwargs")}


def _check_same_env(model: BaseAlgorithm, env: VecEnv) -> None:
    try:
        interface_of(model).check_same(read_interface(env))
    except ValueError as error:
        difference, _, _remedy_in_python = str(error).rpartition(". If ")
        raise ValueError(f"{difference}. If the env has changed, use train --expand.") from error
