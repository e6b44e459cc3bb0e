"""Observations and masks like those that a model meets, to try an exported file on."""

import math

import numpy as np
from gymnasium import spaces

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.export.signature import Signature
from sb3_incremental.networks.scalers import FeatureScaler
from sb3_incremental.replay import as_replay
from sb3_incremental.spaces import MASK_KEY, entries, shape_of

MOST_SAMPLES = 512
FEWEST_SAMPLES = 32
#: Large observations get fewer samples, so that these hold about so many numbers.
NUMBERS = 2_000_000
#: Envs often write "no bound" as the largest number of their type.
LARGEST_REAL_BOUND = 1e9


def sample_inputs(model: IncrementalAgent, signature: Signature) -> list[np.ndarray]:
    """An array for each input: observations from the model's replay, if it has any, after drawn ones."""
    rng = np.random.default_rng(0)
    size = sum(math.prod(one.shape) for one in signature.inputs)
    count = int(np.clip(NUMBERS // size, FEWEST_SAMPLES, MOST_SAMPLES))
    observations = {key: _drawn(model, key, count, rng) for key in signature.observations}
    masks = None if signature.mask is None else rng.random((count, *signature.mask.shape)) < 0.75
    _leave_an_action_legal(model, signature, observations, masks)

    remembered = _from_replay(model, count)
    inputs = []
    for key, one in signature.observations.items():
        values = observations[key]
        if key in remembered:
            values = np.concatenate([values, remembered[key].reshape(-1, *values.shape[1:])])
        if one.transposed:
            values = values.transpose(0, 2, 3, 1)
        inputs.append(np.ascontiguousarray(values, one.dtype))
    if masks is not None:
        all_legal = np.ones((len(inputs[0]) - count, masks.shape[1]), bool)
        inputs.append(np.concatenate([masks, all_legal]))
    return inputs


def _from_replay(model: IncrementalAgent, count: int) -> dict[str, np.ndarray]:
    """Only what came after the last growth, since older observations may have no mask."""
    if model.replay_buffer is None:
        return {}
    replay = as_replay(model.replay_buffer)
    return dict(entries(replay.some_observations(count, "new"))) if replay.n_new else {}


def _drawn(model: IncrementalAgent, key: str, count: int, rng: np.random.Generator) -> np.ndarray:
    """Raw values of an entry, in the model's layout."""
    space = entries(model.observation_space)[key]
    shape = (count, *shape_of(space))
    if key == MASK_KEY or isinstance(space, spaces.MultiBinary):
        return rng.random(shape) < 0.75
    if isinstance(space, spaces.Discrete):
        return space.start + rng.integers(space.n, size=shape)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start + rng.integers(space.nvec, size=shape)
    assert isinstance(space, spaces.Box)
    low = space.low.astype(float)
    high = space.high.astype(float)
    normalization = model.normalization
    if normalization is not None and key in normalization.observations:
        shift, scale = normalization.shift_and_scale(key, shape_of(space))
        # Heavy tails reach VecNormalize's clipping now and then.
        values = shift + scale * rng.standard_t(2, shape)
        return values.clip(0, 255) if key in normalization.images else values.clip(low, high)
    values = _within(low, high, shape, rng)
    for scaler in model.learner.predicting.modules():
        if isinstance(scaler, FeatureScaler) and scaler.key == key and scaler.count.any():
            seen = model.learner.view.elements[key]
            spread = scaler.deviation.cpu().numpy() * rng.standard_t(2, (count, len(seen)))
            values.reshape(count, -1)[:, seen] = scaler.mean.cpu().numpy() + spread
    return values.clip(low, high)


def _within(low: np.ndarray, high: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Uniform between two bounds. Without both, the units are unknown, so each sample has a scale of its own."""
    has_low = low > -LARGEST_REAL_BOUND
    has_high = high < LARGEST_REAL_BOUND
    start = np.where(has_low, low, 0)
    stop = np.where(has_high, high, 0)
    scales = 10 ** rng.uniform(-1, 3, (shape[0],) + (1,) * (len(shape) - 1))
    offsets = scales * rng.normal(size=shape)
    uniform = start + (stop - start) * rng.random(shape)
    cases = [has_low & has_high, has_low, has_high]
    return np.select(cases, [uniform, start + np.abs(offsets), stop - np.abs(offsets)], offsets)


def _leave_an_action_legal(
    model: IncrementalAgent, signature: Signature, observations: dict[str, np.ndarray], masks: np.ndarray | None
) -> None:
    """``predict`` refuses a mask that forbids everything, so each row allows one of the unlocked actions in turn."""
    learner = model.learner
    count = len(next(iter(observations.values())))
    rows = np.arange(count)[:, None]
    outputs = np.arange(count) % len(learner.view.actions)
    if learner.masks.places is not None:
        observations[MASK_KEY].reshape(count, -1)[rows, learner.masks.places[outputs]] = True
    if masks is not None and signature.mask_places is not None:
        masks[rows, signature.mask_places[outputs]] = True
