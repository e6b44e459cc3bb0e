"""Finding out where each column of each layer's input has gone, by sending marked values through two extractors.

Features that both extractors have get the same random values, which differ from run to run, and all others
are constant. The output of each weighing layer is replaced in the same way, so no weight matters. A column
that varies is then one that is kept, and its values say where it is now. Growth checks the result afterwards.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from torch import nn

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.placement import Placement
from sb3_incremental.growth.surgery import BATCH_NORMS, WEIGHING_LAYERS, column_axis
from sb3_incremental.spaces import entries, from_entries, shape_of

# With this many values to each, no two of millions of numbers come within the tolerance of each other by chance.
N_RUNS = 4
TOLERANCE = 1e-5
CONSTANT = 0.75
#: These are bypassed. They would turn some marks negative, and a ReLU would then wipe those out.
NORMS = (*BATCH_NORMS, nn.GroupNorm, nn.LayerNorm)


class Columns(NamedTuple):
    """Where the columns of a layer's input have gone, or None if that is unclear."""

    placement: Placement | None
    #: Whether the layer now applies to more rows, as one for entities does.
    has_more_rows: bool


def trace(
    old: nn.Module, new: nn.Module, layers: Mapping[nn.Module, nn.Module], growth: Growth, device: th.device
) -> dict[nn.Module, Columns]:
    """The columns of the input of each of ``layers``, and under ``new`` itself those of the extractor's output.

    :param layers: The old counterpart of each layer of ``new`` that has one.
    """
    numbers = {layer: number for number, layer in enumerate(layers)}
    old_inputs, new_inputs = _marked_inputs(growth, device)
    before = _record(old, old_inputs, {layers[layer]: number for layer, number in numbers.items()})
    after = _record(new, new_inputs, numbers)
    pairs = {**layers, new: old}
    return {
        layer: _compare(before[pairs[layer]], after[layer]) for layer in pairs if before[pairs[layer]] and after[layer]
    }


def _marked_inputs(growth: Growth, device: th.device) -> tuple[list[Any], list[Any]]:
    """What each extractor is given in each run, as after SB3's preprocessing. In run 0, everything is constant."""
    rng = np.random.default_rng(0)
    old_runs, new_runs = [], []
    for run in range(1 + N_RUNS):
        old = {key: np.full(get_flattened_obs_dim(space), CONSTANT) for key, space in entries(growth.old_space).items()}
        new = {key: np.full(get_flattened_obs_dim(space), CONSTANT) for key, space in entries(growth.new_space).items()}
        for key, change in growth.entries.items() if run else ():
            marks = rng.uniform(0.5, 1.0, len(change.encoded.kept))
            old[growth.old_keys[key]][change.encoded.kept] = marks
            new[key][change.encoded.places] = marks
        old_runs.append(_as_batch(old, growth.old_space, device))
        new_runs.append(_as_batch(new, growth.new_space, device))
    return old_runs, new_runs


def _as_batch(flat: Mapping[str, np.ndarray], observation_space: spaces.Space, device: th.device) -> Any:
    batch = {}
    for key, space in entries(observation_space).items():
        shape = (-1,) if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) else shape_of(space)
        batch[key] = th.tensor(flat[key], dtype=th.float32, device=device).reshape(1, *shape)
    return from_entries(batch)


@th.no_grad()
def _record(
    extractor: nn.Module, runs: list[Any], numbers: Mapping[nn.Module, int]
) -> dict[nn.Module, list[np.ndarray]]:
    """For each layer, what it was given in each call in which that varied, with shape (runs, rows, columns)."""
    given: dict[tuple[nn.Module, int], list[th.Tensor]] = defaultdict(list)
    calls: Counter[nn.Module] = Counter()
    varying_calls: Counter[nn.Module] = Counter()

    def replace_output(layer: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
        if not arguments or not isinstance(arguments[0], th.Tensor):
            return output
        history = given[layer, calls[layer]]
        calls[layer] += 1
        history.append(arguments[0].movedim(column_axis(layer), -1).clone())
        if not isinstance(layer, WEIGHING_LAYERS):
            return arguments[0]
        if th.equal(history[0], history[-1]):
            return _like(output, None)
        varying_calls[layer] += 1
        return _like(output, (numbers.get(layer, len(numbers)), varying_calls[layer], len(history)))

    with ExitStack() as hooks:
        for layer in extractor.modules():
            if isinstance(layer, (*WEIGHING_LAYERS, *NORMS)):
                hooks.enter_context(layer.register_forward_hook(replace_output))
        for inputs in runs:
            calls.clear()
            varying_calls.clear()
            given[extractor, 0].append(extractor(inputs))

    recorded = defaultdict(list)
    for (layer, _), history in given.items():
        if len(history) == len(runs) and len({values.shape for values in history}) == 1:
            values = th.stack(history[1:]).float().nan_to_num().cpu().numpy()
            if (values != values[0]).any():
                recorded[layer].append(values.reshape(N_RUNS, -1, values.shape[-1]))
    return recorded


def _like(output: Any, seed: tuple[int, ...] | None) -> Any:
    """Random marks, or else constants, in the form of a layer's output. They are positive, to pass a ReLU."""
    if isinstance(output, tuple):
        return tuple(_like(part, seed and (*seed, number)) for number, part in enumerate(output))
    if seed is None:
        return th.full_like(output, CONSTANT)
    # A mark depends on its coordinates alone, so that a longer output begins with the same ones.
    draws = [np.random.default_rng([axis, *seed]).random(size) for axis, size in enumerate(output.shape)]
    return th.as_tensor(0.5 + sum(np.ix_(*draws)) % 0.5).to(output)


def _compare(old_calls: list[np.ndarray], new_calls: list[np.ndarray]) -> Columns:
    old, new = np.concatenate(old_calls, axis=1), np.concatenate(new_calls, axis=1)
    has_more_rows = new.shape[1] > old.shape[1]
    old_varies, new_varies = (old != old[0]).any(axis=0), (new != new[0]).any(axis=0)
    kept = np.flatnonzero(old_varies.any(axis=0))
    if np.array_equal(old, new):
        return Columns(Placement.of(old.shape[2], new.shape[2], kept, kept), has_more_rows)
    # Imported here, since it takes a while and most growth never needs it.
    from scipy.spatial import KDTree

    # One varying row stands for each column.
    marks = old[:, old_varies.argmax(axis=0)[kept], kept].T
    distances, nearest = KDTree(new[:, new_varies].T).query(marks)
    places = np.nonzero(new_varies)[1][nearest]
    # What pools over more entities has other values, and what is repeated has no single place. These keep their order.
    is_found = (distances < TOLERANCE) & (np.bincount(places)[places] == 1)
    if not is_found.all():
        others = np.setdiff1d(np.flatnonzero(new_varies.any(axis=0)), places[is_found])
        if len(others) != np.count_nonzero(~is_found):
            return Columns(None, has_more_rows)
        places[~is_found] = others
    return Columns(Placement.of(old.shape[2], new.shape[2], kept, places), has_more_rows)
