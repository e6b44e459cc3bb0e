"""``preset="steady"``: one set of learner settings for vectors, and one for images."""

from collections.abc import Mapping
from typing import Any

from sb3_contrib.qrdqn import policies as quantile_policies
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.dqn import policies as dqn_policies

from sb3_incremental.networks.pooled_cnn import PooledCNN

PRESETS = ("steady",)

#: A round of collecting and updating has about this many transitions, whatever the number of envs.
ROUND_STEPS = 8
#: Contrib's 200 would take most of the time.
N_QUANTILES = 32
KNOWN_PACKAGES = ("stable_baselines3.", "sb3_incremental.")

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
    "policy_kwargs": {"net_arch": [256], "features_extractor_class": PooledCNN},
}


def steady_arguments(policy_class: type[BasePolicy], n_envs: int, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that the user gave, completed by the preset's."""
    preset = FOR_IMAGES if _takes_images(policy_class) else FOR_VECTORS
    own_kwargs = given.get("policy_kwargs") or {}
    policy_kwargs = dict(preset["policy_kwargs"])
    if "features_extractor_class" in own_kwargs:
        # A user's extractor may rely on raw values, such as a column that says which rows are present.
        is_known = own_kwargs["features_extractor_class"].__module__.startswith(KNOWN_PACKAGES)
        preset = preset | {"scale_observations": is_known}
    if issubclass(policy_class, quantile_policies.QRDQNPolicy):
        policy_kwargs["n_quantiles"] = N_QUANTILES
    if given.get("replay_buffer_class") is not None:
        # Such a buffer makes its own batches, which need not have n-step returns or priorities.
        preset = preset | {"n_steps": 1}
        preset.pop("prioritized_replay", None)
    train_freq, gradient_steps = steady_pace(policy_class, n_envs, given.get("train_freq"))
    pace = {"train_freq": train_freq, "gradient_steps": gradient_steps}
    return preset | pace | dict(given) | {"policy_kwargs": policy_kwargs | own_kwargs}


def steady_pace(
    policy_class: type[BasePolicy], n_envs: int, train_freq: int | tuple[int, str] | None = None
) -> tuple[int | tuple[int, str], int]:
    """A ``train_freq`` and ``gradient_steps`` that keep the updates for each transition the same."""
    steps_per_update = 16 if _takes_images(policy_class) else 2
    if train_freq is None:
        train_freq = max(round(max(ROUND_STEPS, steps_per_update) / n_envs), 1)
    frequency, unit = train_freq if isinstance(train_freq, tuple) else (train_freq, "step")
    if unit == "episode":
        # The length of an episode is not known yet. To SB3, -1 means an update for each of its steps.
        return train_freq, -1
    return train_freq, max(round(frequency * n_envs / steps_per_update), 1)


def _takes_images(policy_class: type[BasePolicy]) -> bool:
    return issubclass(policy_class, dqn_policies.CnnPolicy | quantile_policies.CnnPolicy)
