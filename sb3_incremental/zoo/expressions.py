"""The Python that the zoo's format allows inside a config, such as ``"dict(activation_fn=nn.ReLU)"``."""

from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3 as sb3
import torch as th
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

from sb3_incremental.zoo.keys import Config

NAMES = {
    "gym": gym,
    "spaces": gym.spaces,
    "np": np,
    "th": th,
    "nn": th.nn,
    "sb3": sb3,
    "HerReplayBuffer": sb3.HerReplayBuffer,
    "NormalActionNoise": NormalActionNoise,
    "OrnsteinUhlenbeckActionNoise": OrnsteinUhlenbeckActionNoise,
    "RMSpropTFLike": RMSpropTFLike,
}
#: The keys whose value is Python if it is text.
PYTHON_KEYS = ("policy_kwargs", "replay_buffer_class", "replay_buffer_kwargs", "monitor_kwargs", "normalize")


def evaluate_expression(key: str, text: str) -> Any:
    try:
        return eval(text, dict(NAMES))
    except Exception as error:
        raise ValueError(f"Cannot read {key} as Python: {text!r} gives {type(error).__name__}: {error}.") from error


def value_of(config: Config, key: str) -> Any:
    """The value of a key, with Python text turned into its object. None if the key is missing."""
    value = config.get(key)
    if key in PYTHON_KEYS and isinstance(value, str):
        return evaluate_expression(key, value)
    return value
