"""A VecNormalize's settings and statistics, as a value that a model can keep, grow and put into any env."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.interface import stack_axis
from sb3_incremental.growth.vec_envs import vec_layers
from sb3_incremental.growth.view import View
from sb3_incremental.spaces import MASK_KEY, WHOLE, Observation, describe, entries, from_entries, shape_of

# SB3's, which stand in for settings that an old file does not record.
DEFAULT_SETTINGS = {"clip_obs": 10.0, "epsilon": 1e-8, "norm_reward": True, "clip_reward": 10.0, "gamma": 0.99}
OBSERVATION_SETTINGS = ("clip_obs", "epsilon")


class Moments(NamedTuple):
    """Running statistics. After growth, ``count`` has a value for each feature."""

    mean: np.ndarray
    var: np.ndarray
    count: np.ndarray  # type: ignore[assignment]

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Moments:
        return cls(*(np.array(values[name], np.float64) for name in cls._fields))

    def to_json(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in self._asdict().items()}

    def running(self) -> RunningMeanStd:
        running = RunningMeanStd()
        for name, values in self._asdict().items():
            setattr(running, name, values.copy() if values.ndim else np.float64(values))
        return running


# One imagined sample of variance 1 keeps the first real ones from being blown up.
UNSEEN = Moments(np.array(0.0), np.array(1.0), np.array(1.0))


@dataclass(frozen=True, eq=False)
class Normalization:
    """All that a ``VecNormalize`` knows.

    :param observations: The statistics of each entry that is normalised.
    :param settings: Its other arguments, apart from ``training``.
    :param stack_axes: If frames are stacked after they are normalised, the axis of that for each entry.
    :param images: The normalised entries that the env gives as uint8 images, though the model's space has floats.
    """

    observations: dict[str, Moments]
    returns: Moments
    settings: dict[str, Any] = field(default_factory=dict)
    stack_axes: dict[str, int] = field(default_factory=dict)
    images: tuple[str, ...] = ()

    @classmethod
    def read(cls, env: VecEnv | None) -> Normalization | None:
        """A copy of what the env's ``VecNormalize`` holds now, or None if it has none."""
        normalizer = None if env is None else unwrap_vec_normalize(env)
        if env is None or normalizer is None:
            return None
        running = entries(normalizer.obs_rms) if normalizer.norm_obs else {}
        settings = {name: type(default)(getattr(normalizer, name)) for name, default in DEFAULT_SETTINGS.items()}
        observations = {key: Moments.of(vars(statistics)) for key, statistics in running.items()}
        images = tuple(key for key in observations if _was_image(normalizer, key))
        return cls(observations, Moments.of(vars(normalizer.ret_rms)), settings, _stack_axes(env), images)

    def to_json(self) -> dict[str, Any]:
        return {
            "observations": {key: moments.to_json() for key, moments in self.observations.items()},
            "returns": self.returns.to_json(),
            "settings": dict(self.settings),
            "stack_axes": dict(self.stack_axes),
            "images": list(self.images),
        }

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Normalization:
        """The reverse of :meth:`to_json`. It also reads the ``statistics`` of format 1, which have no settings."""
        observations = {key: Moments.of(moments) for key, moments in saved["observations"].items()}
        return cls(
            observations,
            Moments.of(saved["returns"]),
            dict(saved.get("settings", {})),
            dict(saved.get("stack_axes", {})),
            tuple(saved.get("images", ())),
        )

    @property
    def clip(self) -> float:
        return (DEFAULT_SETTINGS | self.settings)["clip_obs"]

    def shift_and_scale(self, key: str, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The entry, of this shape, is normalised as ``(values - shift) / scale`` and then clipped to ±``clip``."""
        moments = self.observations[key]
        shift = moments.mean
        scale = np.sqrt(moments.var + (DEFAULT_SETTINGS | self.settings)["epsilon"])
        if key not in self.stack_axes:
            return shift, scale
        axis = self.stack_axes[key]
        n_frames = shape[axis] // shift.shape[axis]
        return np.concatenate([shift] * n_frames, axis), np.concatenate([scale] * n_frames, axis)

    def normalize(self, observations: Observation) -> Observation:
        """Raw observations, along any leading axes, as the network takes them."""
        parts = dict(entries(observations))
        for key, moments in self.observations.items():
            values = np.asarray(parts[key])
            shift, scale = self.shift_and_scale(key, values.shape[values.ndim - moments.mean.ndim :])
            parts[key] = np.clip((values - shift) / scale, -self.clip, self.clip).astype(np.float32)
        return from_entries(parts)

    def around(self, env: VecEnv, training: bool = True) -> VecEnv:
        """``env`` with a ``VecNormalize`` that :meth:`applied_to` can fill. ``env`` itself does not change.

        The statistics may still be those from before a growth, so this gives the spaces to grow to.

        :param training: The flag of a ``VecNormalize`` that has to be added.
        """
        if unwrap_vec_normalize(env) is not None:
            return env
        if self.stack_axes and isinstance(env, VecFrameStack):
            orders = {key: "first" if stack_axis(env, key) == 0 else "last" for key in entries(env.observation_space)}
            return VecFrameStack(self.around(env.venv, training), env.stacked_obs.n_stack, from_entries(orders))
        if isinstance(env, VecTransposeImage) and (self.stack_axes or self._normalizes_untransposed(env)):
            inner = self.around(env.venv, training)
            has_images = any(map(is_image_space, entries(inner.observation_space).values()))
            return VecTransposeImage(inner, env.skip) if has_images else inner
        keys = [key for key, space in entries(env.observation_space).items() if self._would_normalize(key, space)]
        return VecNormalize(
            env,
            training,
            norm_obs=bool(keys),
            norm_obs_keys=keys if keys and keys != [WHOLE] else None,
            **self.settings,
        )

    def _would_normalize(self, key: str, space: spaces.Space) -> bool:
        if not self.observations or not isinstance(space, spaces.Box):
            return False
        return key in self.observations or not (is_image_space(space) or key == MASK_KEY)

    def _normalizes_untransposed(self, env: VecTransposeImage) -> bool:
        """Whether SB3 has transposed an image that it would have left alone, had it been normalised first."""
        for key, moments in self.observations.items():
            space = entries(env.venv.observation_space).get(key)
            if space is not None and is_image_space(space) and moments.mean.shape[:2] == shape_of(space)[:2]:
                return True
        return False

    def applied_to(self, env: VecEnv, training: bool = True) -> VecEnv:
        """Put copies of the statistics and settings into the env's ``VecNormalize``, or wrap the env in one.

        An env that does not train keeps its reward settings, since it serves to measure returns.

        :param training: The flag of a ``VecNormalize`` that has to be added.
        """
        env = self.around(env, training)
        self.check_fits(env)
        normalizer = unwrap_vec_normalize(env)
        assert normalizer is not None
        for name, value in self.settings.items():
            if name in OBSERVATION_SETTINGS or normalizer.training:
                setattr(normalizer, name, value)
        normalizer.ret_rms = self.returns.running()
        normalizer.norm_obs = bool(self.observations)
        if self.observations:
            normalizer.obs_rms = from_entries({key: moments.running() for key, moments in self.observations.items()})
            normalizer.norm_obs_keys = None if WHOLE in self.observations else list(self.observations)
        return env

    def check_fits(self, env: VecEnv) -> None:
        """Refuse an env whose ``VecNormalize`` sees other observations than these statistics describe."""
        normalizer = unwrap_vec_normalize(env)
        assert normalizer is not None
        seen = entries(normalizer.observation_space)
        for key, moments in self.observations.items():
            if key not in seen or shape_of(seen[key]) != moments.mean.shape:
                found = shape_of(seen[key]) if key in seen else "no such key"
                raise ValueError(
                    f"The model's statistics for {describe(key)} have shape {moments.mean.shape}, but this env's "
                    f"VecNormalize has {found}. Wrap the env as in training, or call expand(env) if it has grown."
                )
            if is_image_space(seen[key]):
                raise ValueError(
                    f"The model normalises {describe(key)}, and this env's VecNormalize does not. "
                    "Give it the norm_obs and norm_obs_keys of training."
                )

    def grown(self, growth: Growth, view: View | None = None, env: VecEnv | None = None) -> Normalization:
        """The statistics of the features that are kept, with a fresh start for the others.

        Counts become one for each feature. Under the old count, a new feature's scale would take as many
        steps to settle as have gone before.

        :param view: What the old network saw. The statistics of locked features are dropped.
        :param env: The new env. Its ``VecNormalize`` decides which new Dict keys are normalised.
        """
        other = Normalization.read(env)
        stack_axes = other.stack_axes if other else self.stack_axes
        observations = {}
        for key, space in entries(growth.new_space).items():
            if key in growth.entries:
                if growth.old_keys[key] not in self.observations:
                    continue
                moments = self._carried(growth, key, view)
            elif key in other.observations if other else self._would_normalize(key, space):
                moments = Moments(*(np.full(shape_of(space), start) for start in UNSEEN))
            else:
                continue
            if stack_axes:
                newest = growth.new.frames(key)[-1]
                moments = Moments(*(values.take(newest) for values in moments))
            observations[key] = moments
        return replace(self, observations=observations, stack_axes=stack_axes, images=(other or self).images)

    def _carried(self, growth: Growth, key: str, view: View | None) -> Moments:
        """The statistics of an entry that is kept, for all the frames of the new one."""
        change, old_key = growth.entries[key], growth.old_keys[key]
        every_element = np.arange(change.elements.old_size)
        places = growth.old.frames(old_key) if self.stack_axes else every_element.reshape(shape_of(change.old))
        locked = np.setdiff1d(every_element, view.elements.get(old_key, [])) if view else every_element[:0]
        carried = []
        for values, start in zip(self.observations[old_key], UNSEEN, strict=True):
            flat = np.empty(len(every_element))
            flat[places] = values
            flat[locked] = start
            carried.append(change.carry(flat.reshape(shape_of(change.old)), start))
        return Moments(*carried)


def _was_image(normalizer: VecNormalize, key: str) -> bool:
    if key == WHOLE:
        return is_image_space(normalizer.venv.observation_space)
    # VecNormalize changes a Dict in place, so the only trace of an image is the bounds that it gave it.
    space = entries(normalizer.observation_space)[key]
    return len(space.shape) == 3 and space == spaces.Box(-normalizer.clip_obs, normalizer.clip_obs, space.shape)


def _stack_axes(env: VecEnv) -> dict[str, int]:
    for layer in vec_layers(env):
        if isinstance(layer, VecNormalize):
            break
        if isinstance(layer, VecFrameStack):
            return {key: stack_axis(layer, key) for key in entries(layer.observation_space)}
    return {}
