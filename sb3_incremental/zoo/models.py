"""Making a run's model: a new one, or one that starts from a trained agent."""

from pathlib import Path
from typing import Any, Literal, get_args

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.zoo.agreement import agreed_config, is_wider
from sb3_incremental.zoo.algorithms import ALL_ALGORITHMS
from sb3_incremental.zoo.arguments import action_noise, agent_arguments, arguments_of, suitable_policy
from sb3_incremental.zoo.keys import CHANGE_KEYS, Config
from sb3_incremental.zoo.signatures import check_names, parameters_of
from sb3_incremental.zoo.trained import SavedAgent

Mode = Literal["grow", "continue", "retrain"]


def new_model(agent: type[BaseAlgorithm], env: VecEnv, config: Config, common: dict[str, Any]) -> BaseAlgorithm:
    """:param common: The arguments that come from flags, such as the seed."""
    arguments = agent_arguments(agent, config)
    if "policy" not in arguments:
        arguments["policy"] = suitable_policy(agent, env.observation_space)
    return _constructed(agent, env, config, arguments | common)


def _constructed(agent: type[BaseAlgorithm], env: VecEnv, config: Config, arguments: dict[str, Any]) -> BaseAlgorithm:
    try:
        model = agent(env=env, **arguments)
    except AssertionError as error:
        # SB3 refuses an env or a setting with an assertion, some of which run over several lines.
        raise ValueError(f"{agent.__name__} cannot train with this env and config: {error}") from error
    _add_action_noise(model, config)
    return model


def _add_action_noise(model: BaseAlgorithm, config: Config) -> None:
    if config.get("noise_type") is not None:
        model.action_noise = action_noise(config, model.action_space)


class TrainedStart:
    """A trained agent that has been loaded and held against a config, before there is an env to put it in."""

    def __init__(
        self,
        agent: type[BaseAlgorithm],
        trained: str | Path | SavedAgent | BaseAlgorithm,
        mode: Mode,
        config: Config,
        common: dict[str, Any],
    ) -> None:
        check_names("mode", [mode], get_args(Mode))
        self._agent = agent
        self._mode = mode
        self._common = common
        self._saved: SavedAgent | None = None
        if isinstance(trained, BaseAlgorithm):
            self._model = trained
        else:
            self._saved = trained if isinstance(trained, SavedAgent) else SavedAgent(trained)
            _check_algorithm(agent, self._saved)
            self._changes = _changed_arguments(agent, config, self._saved.config)
            self._model = self._saved.load(agent, **self._changes, **common)
        own_config = {} if self._saved is None else self._saved.config
        #: The config from which the envs must be built.
        self.config = agreed_config(config, self._model, own_config, grows=mode != "continue")

    def origin(self) -> dict[str, Any] | None:
        """What a run's summary says that it grew from."""
        if self._mode == "retrain":
            return None
        if self._saved is None:
            return {"path": None, "mode": self._mode, "env": None}
        return {"path": str(self._saved.path), "mode": self._mode, "env": self._saved.flags.get("env")}

    def model_in(self, env: VecEnv) -> BaseAlgorithm:
        if self._mode == "retrain":
            return self._retrained(env)
        model = self._grown(env) if self._mode == "grow" else self._continued(env)
        _add_action_noise(model, self.config)
        _refill_replay_first(model, self.config)
        return model

    def _retrained(self, env: VecEnv) -> BaseAlgorithm:
        arguments = arguments_of(self._model)
        if "net_arch" in self.config:
            arguments["policy_kwargs"] = arguments["policy_kwargs"] | {"net_arch": self.config["net_arch"]}
        if "first_stage" in self.config:
            arguments["first_stage"] = self.config["first_stage"]
        return _constructed(type(self._model), env, self.config, arguments | self._common)

    def _grown(self, env: VecEnv) -> BaseAlgorithm:
        options = {key: self.config[key] for key in (*CHANGE_KEYS, "old_replay") if self.config.get(key) is not None}
        if is_wider(self.config, self._model):
            options["net_arch"] = self.config["net_arch"]
        if self._saved is not None and options.get("old_replay") != "drop":
            self._saved.load_replay(self._model)
        return self._model.expand(env, **options)

    def _continued(self, env: VecEnv) -> BaseAlgorithm:
        _check_same_spaces(self._model, env)
        _copy_statistics(self._model, env)
        if self._saved is None:
            self._model.set_env(env)
            return self._model
        # Only loading can give a model another number of parallel envs.
        model = self._saved.load(self._agent, env, **self._changes, **self._common)
        self._saved.load_replay(model)
        return model


def _check_algorithm(agent: type[BaseAlgorithm], saved: SavedAgent) -> None:
    """Another algorithm of the same family will do, since it has the same networks. Ours check that themselves."""
    if issubclass(agent, IncrementalAgent):
        return
    own = saved.algo if saved.is_ours else saved.algo.removeprefix("incremental_")
    # DDPG is a TD3 with other settings.
    relatives = ["td3", "ddpg"] if own in ("td3", "ddpg") else [own]
    if agent not in [ALL_ALGORITHMS[algo] for algo in relatives]:
        raise ValueError(f"{saved.path} holds a {own} agent, which {agent.__name__} cannot load. Use --algo {own}.")


def _changed_arguments(agent: type[BaseAlgorithm], config: Config, own_config: Config) -> dict[str, Any]:
    """The config's arguments that the zip does not hold already. Those of the policy cannot change in this way."""
    # A new preset would replace the saved value of an argument that the config repeats.
    if config.get("preset") == own_config.get("preset"):
        config = {key: value for key, value in config.items() if key not in own_config or own_config[key] != value}
    arguments = agent_arguments(agent, config)
    return {name: value for name, value in arguments.items() if name not in ("policy", "policy_kwargs")}


def _check_same_spaces(model: BaseAlgorithm, env: VecEnv) -> None:
    for kind, own, found in (
        ("observations", model.observation_space, env.observation_space),
        ("actions", model.action_space, env.action_space),
    ):
        if own != found:
            raise ValueError(
                f"The trained agent has the {kind} {own}, but the env has {found}. "
                "If the env has grown, use train --expand."
            )


def _copy_statistics(model: BaseAlgorithm, env: VecEnv) -> None:
    own = model.get_vec_normalize_env()
    normalizer = unwrap_vec_normalize(env)
    if own is not None and normalizer is not None:
        normalizer.ret_rms = own.ret_rms
        if own.norm_obs:
            normalizer.obs_rms = own.obs_rms


def _refill_replay_first(model: BaseAlgorithm, config: Config) -> None:
    """SB3 counts ``learning_starts`` from a model's very first step, so it would update on a few transitions."""
    if isinstance(model, IncrementalAgent) or not isinstance(model, OffPolicyAlgorithm):
        return
    if model.replay_buffer is not None and model.replay_buffer.size() == 0:
        warm_up = config.get("learning_starts", parameters_of(type(model))["learning_starts"].default)
        model.learning_starts = model.num_timesteps + warm_up
