"""``preset="steady"``: one set of learner settings for vectors, and one for images."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gymnasium import spaces
from sb3_contrib.qrdqn import policies as quantile_policies
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.dqn import policies as dqn_policies

from sb3_incremental.networks.pooled_cnn import PooledCNN, PooledEntries, is_large_image
from sb3_incremental.spaces import entries

if TYPE_CHECKING:
    from sb3_incremental.agents.base import IncrementalAgent

PRESETS = ("steady",)

#: A round of collecting and updating has about this many transitions, whatever the number of envs.
ROUND_STEPS = 8
STEPS_PER_UPDATE_ON_VECTORS = 2
STEPS_PER_UPDATE_ON_IMAGES = 16
#: Contrib's 200 would take most of the time.
N_QUANTILES = 32
KNOWN_PACKAGES = ("stable_baselines3.", "sb3_incremental.")
CNN_POLICIES = (dqn_policies.CnnPolicy, quantile_policies.CnnPolicy)
DICT_POLICIES = (dqn_policies.MultiInputPolicy, quantile_policies.MultiInputPolicy)

FOR_VECTORS: dict[str, Any] = {
    "learning_rate": 1e-3,
    "buffer_size": 200_000,
    "learning_starts": 500,
    "batch_size": 64,
    "n_steps": 3,
    "target_update_interval": 48,
    "exploration_fraction": None,
    "exploration_initial_eps": 1.0,
    "exploration_final_eps": 0.05,
    "max_grad_norm": 10,
    "double_q": True,
    "layer_norm": True,
    "scale_observations": True,
    "scale_values": True,
    "weight_averaging": 0.002,
    "policy_kwargs": {"net_arch": [128, 128]},
}
FOR_IMAGES: dict[str, Any] = FOR_VECTORS | {
    "buffer_size": 100_000,
    "learning_starts": 2000,
    "gamma": 0.97,
    "n_steps": 5,
    "target_update_interval": 512,
    "exploration_final_eps": 0.01,
    "double_q": False,
    "dueling": True,
    "prioritized_replay": True,
    "overlap": True,
    "policy_kwargs": {"net_arch": [256]},
}


def steady_arguments(
    policy_class: type[BasePolicy], observation_space: spaces.Space | None, n_envs: int, given: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments that the user gave, completed by the preset's."""
    has_images = _has_images(policy_class, observation_space)
    preset = dict(FOR_IMAGES if has_images else FOR_VECTORS)
    own_kwargs = given.get("policy_kwargs") or {}
    policy_kwargs = preset["policy_kwargs"] | _network_options(policy_class, own_kwargs) | own_kwargs
    if "features_extractor_class" in own_kwargs:
        # A user's extractor may rely on raw values, such as a column that says which rows are present.
        preset["scale_observations"] = own_kwargs["features_extractor_class"].__module__.startswith(KNOWN_PACKAGES)
    if given.get("replay_buffer_class") is not None:
        # Such a buffer makes its own batches, which need not have n-step returns or priorities.
        preset["n_steps"] = 1
        preset.pop("prioritized_replay", None)
    steps_per_update = STEPS_PER_UPDATE_ON_IMAGES if has_images else STEPS_PER_UPDATE_ON_VECTORS
    preset["train_freq"], preset["gradient_steps"] = _pace(steps_per_update, n_envs, given.get("train_freq"))
    return preset | dict(given) | {"policy_kwargs": policy_kwargs}


def pace_with(model: IncrementalAgent, n_envs: int) -> tuple[Any, int]:
    """The model's ``train_freq`` and ``gradient_steps`` for so many envs. Only those that the preset chose change."""
    pace = (model.train_freq, model.gradient_steps)
    if model.preset is None:
        return pace
    # Today's observations do not tell which of the two it chose, since a growth may have added an image.
    for steps_per_update in (STEPS_PER_UPDATE_ON_VECTORS, STEPS_PER_UPDATE_ON_IMAGES):
        if pace == _pace(steps_per_update, model._paced_envs):
            return _pace(steps_per_update, n_envs)
    return pace


def _pace(steps_per_update: int, n_envs: int, train_freq: int | tuple[int, str] | None = None) -> tuple[TrainFreq, int]:
    """A ``train_freq`` and ``gradient_steps`` that keep the updates for each transition the same."""
    if train_freq is None:
        train_freq = max(round(max(ROUND_STEPS, steps_per_update) / n_envs), 1)
    frequency, unit = train_freq if isinstance(train_freq, tuple) else (train_freq, "step")
    rounds = TrainFreq(frequency, TrainFrequencyUnit(unit))
    if rounds.unit == TrainFrequencyUnit.EPISODE:
        # The length of an episode is not known yet. To SB3, -1 means an update for each of its steps.
        return rounds, -1
    return rounds, max(round(frequency * n_envs / steps_per_update), 1)


def _has_images(policy_class: type[BasePolicy], observation_space: spaces.Space | None) -> bool:
    if issubclass(policy_class, DICT_POLICIES) and observation_space is not None:
        return any(is_large_image(space) for space in entries(observation_space).values())
    return issubclass(policy_class, CNN_POLICIES)


def _network_options(policy_class: type[BasePolicy], own_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if issubclass(policy_class, quantile_policies.QRDQNPolicy):
        options["n_quantiles"] = N_QUANTILES
    if own_kwargs.get("features_extractor_kwargs"):
        # The preset's extractors take none, so these are meant for the policy's own.
        return options
    if issubclass(policy_class, CNN_POLICIES):
        options["features_extractor_class"] = PooledCNN
    if issubclass(policy_class, DICT_POLICIES):
        options["features_extractor_class"] = PooledEntries
    return options
