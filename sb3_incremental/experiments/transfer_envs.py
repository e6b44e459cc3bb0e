"""The envs of the transfer benchmark. Each takes ``release=1`` or ``release=2``, and importing this registers them.

An earlier release really lacks what a later one adds: its spaces are smaller, and nothing is staged or locked.
"""

from collections.abc import Collection, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces, wrappers

NOISY_SENSORS = 4
MINIGRID_MOVES = ("left", "right", "forward")
MINIGRID_HANDLING = ("pickup", "drop", "toggle", "done")


class NamedActions(gym.ActionWrapper):
    """Gives a Discrete env's actions their names, and offers all but the ``missing`` ones."""

    def __init__(self, env: gym.Env, names: Sequence[str], missing: Collection[str] = ()) -> None:
        super().__init__(env)
        self.action_names = [name for name in names if name not in missing]
        self.action_space = spaces.Discrete(len(self.action_names))
        self._inner_actions = [names.index(name) for name in self.action_names]

    def action(self, action: int) -> int:
        return self._inner_actions[int(action)]


class NamedFeatures(gym.ObservationWrapper):
    """Gives the elements of a vector their names, and shows all but the ``missing`` ones."""

    def __init__(self, env: gym.Env, names: Sequence[str], missing: Collection[str] = ()) -> None:
        super().__init__(env)
        self.feature_names = [name for name in names if name not in missing]
        self._shown = np.array([names.index(name) for name in self.feature_names])
        whole = env.observation_space
        assert isinstance(whole, spaces.Box)
        self.observation_space = spaces.Box(whole.low[self._shown], whole.high[self._shown])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self._shown]


class NoisySensors(gym.ObservationWrapper):
    """Appends readings that are standard normal, and mean nothing."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        size = spaces.flatdim(env.observation_space) + NOISY_SENSORS
        self.observation_space = spaces.Box(-np.inf, np.inf, (size,))

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return np.append(observation, self.np_random.standard_normal(NOISY_SENSORS, np.float32))


class SteppedMotor(gym.Wrapper):
    """Pendulum's motor with a few fixed torques. Each step costs ``price`` for each N·m of them."""

    def __init__(self, env: gym.Env, torques: Sequence[float], price: float) -> None:
        super().__init__(env)
        self.action_names = [f"{torque:+} Nm" for torque in torques]
        self.action_space = spaces.Discrete(len(torques))
        self._torques = torques
        self._price = price

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        torque = self._torques[int(action)]
        observation, reward, terminated, truncated, info = self.env.step(np.array([torque], np.float32))
        return observation, float(reward) - self._price * abs(torque), terminated, truncated, info


def _gained(release: int, *names: str) -> tuple[str, ...]:
    """What ``release`` lacks, if the second release brings ``names``."""
    return names if release == 1 else ()


def acrobot(release: int) -> gym.Env:
    return NamedActions(gym.make("Acrobot-v1"), ["push_back", "rest", "push_forward"], _gained(release, "push_back"))


def cart_pole(release: int) -> gym.Env:
    names = ["cart_position", "cart_speed", "pole_angle", "pole_speed"]
    return NamedFeatures(gym.make("CartPole-v1"), names, _gained(release, "cart_position", "cart_speed"))


def _minigrid(room: str, release: int) -> gym.Env:
    """The agent's view as a vector. The actions that handle things come with the second release."""
    env = gym.make(f"minigrid:MiniGrid-{room}-v0")
    env = wrappers.FlattenObservation(wrappers.FilterObservation(env, ["image"]))
    env = wrappers.DtypeObservation(env, np.float32)
    return NamedActions(env, MINIGRID_MOVES + MINIGRID_HANDLING, _gained(release, *MINIGRID_HANDLING))


def door_key(release: int) -> gym.Env:
    return _minigrid("Empty-Random-5x5" if release == 1 else "DoorKey-5x5", release)


def lava_gap(release: int) -> gym.Env:
    """The room has nothing to handle, so all that the second release adds is useless."""
    env = _minigrid("LavaGapS5", release)
    return env if release == 1 else NoisySensors(env)


def lunar_lander(release: int) -> gym.Env:
    names = ["x", "y", "x_speed", "y_speed", "angle", "spin", "left_leg_down", "right_leg_down"]
    return NamedFeatures(gym.make("LunarLander-v3"), names, _gained(release, *names[5:]))


def highway(release: int) -> gym.Env:
    """A short, light road keeps a step near 2 ms. Observations are in metres and metres per second."""
    config = {
        "observation": {"type": "Kinematics", "normalize": False},
        "vehicles_count": 8,
        "simulation_frequency": 3,
        "duration": 15,
    }
    env = gym.make("highway_env:highway-fast-v0", config=config)
    return NamedActions(
        env, ["lane_left", "idle", "lane_right", "faster", "slower"], _gained(release, "faster", "slower")
    )


def breakout(release: int) -> gym.Env:
    """At first the paddle cannot rest, and the ball has no trail to show where it is going."""
    from minatar.gym import BaseEnv

    game = BaseEnv("breakout")
    shown = ["paddle", "ball", "brick"]
    if release == 2:
        shown.append("trail")
    channels = [game.game.env.channels[name] for name in shown]
    space = spaces.Box(0, 1, (10, 10, len(channels)), np.bool_)  # type: ignore[arg-type]
    env: gym.Env = wrappers.TransformObservation(game, lambda screen: screen[..., channels], space)
    env = wrappers.TimeLimit(env, 200)
    names = ["rest", "left", "up", "right", "down", "fire"]
    return NamedActions(env, names, _gained(release, "rest", "up", "down", "fire"))


def river_raid(release: int) -> gym.Env:
    """The first six of the console's 18 actions do one thing at a time: nothing, fire, or a straight move."""
    env = gym.make("ale_py:ALE/Riverraid-v5", obs_type="ram", max_episode_steps=200)
    names = env.get_wrapper_attr("get_action_meanings")()
    return NamedActions(env, names, _gained(release, *names[6:]))


def priced_pendulum(release: int) -> gym.Env:
    if release == 1:
        return SteppedMotor(gym.make("Pendulum-v1"), [-1, 0, 1], price=0)
    return SteppedMotor(gym.make("Pendulum-v1"), [-2, -1, -0.5, 0, 0.5, 1, 2], price=1)


def two_motor_pendulum(release: int) -> gym.Env:
    """Each motor gives up to 1 N·m, which is half of what the stock Pendulum has."""
    motors = spaces.Box(-1, 1, (release,))
    return wrappers.TransformAction(gym.make("Pendulum-v1"), lambda torques: torques.sum(keepdims=True), motors)


for _name, _factory in {
    "Acrobot": acrobot,
    "Breakout": breakout,
    "CartPole": cart_pole,
    "DoorKey": door_key,
    "Highway": highway,
    "LavaGap": lava_gap,
    "LunarLander": lunar_lander,
    "PricedPendulum": priced_pendulum,
    "RiverRaid": river_raid,
    "TwoMotorPendulum": two_motor_pendulum,
}.items():
    gym.register(f"Transfer{_name}-v0", f"{__name__}:{_factory.__name__}", disable_env_checker=True)
