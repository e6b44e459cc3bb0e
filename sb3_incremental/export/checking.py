"""Comparing an exported file with ``predict``."""

import numpy as np

from sb3_incremental.agents import IncrementalAgent
from sb3_incremental.export.formats import Runner
from sb3_incremental.export.signature import Signature
from sb3_incremental.spaces import Observation, action_indices, from_entries

#: Runtimes add in different orders, so two values that are this close may come out in either order.
TIE_RELATIVE = 1e-4
TIE_ABSOLUTE = 1e-6


def check_agrees(model: IncrementalAgent, signature: Signature, run: Runner, inputs: list[np.ndarray]) -> None:
    """Refuse a file that chooses other actions than the model, on these inputs or on a batch of just one of them."""
    for batch in (inputs, [array[-1:] for array in inputs]):
        n_wrong = _count_disagreements(model, signature, batch, run(batch))
        if n_wrong:
            raise ValueError(
                f"The export disagrees with predict() on {n_wrong} of {len(batch[0])} observations, so nothing was "
                "written. A custom policy must take the action of highest value, with no randomness or state."
            )


def _count_disagreements(
    model: IncrementalAgent, signature: Signature, inputs: list[np.ndarray], found: np.ndarray
) -> int:
    observations = _behind_the_wrappers(model, signature, inputs)
    masks = None if signature.mask is None else inputs[-1]
    expected, _ = model.predict(observations, deterministic=True, action_masks=masks)
    if found.shape != expected.shape:
        return len(expected)
    values = model.q_values(observations)
    tolerance = TIE_RELATIVE * np.abs(values).max(axis=1) + TIE_ABSOLUTE
    legal = model.learner.masks.legal(observations, masks)
    if legal is not None:
        values = np.where(legal, values, -np.inf)
    shortfall = _value_of(model, expected, values) - _value_of(model, found, values)
    return int(np.count_nonzero(~(np.abs(shortfall) <= tolerance)))


def _value_of(model: IncrementalAgent, actions: np.ndarray, values: np.ndarray) -> np.ndarray:
    columns = model.learner.view.rows[action_indices(model.action_space, np.asarray(actions))]
    return np.where(columns >= 0, values[np.arange(len(values)), columns], -np.inf)


def _behind_the_wrappers(model: IncrementalAgent, signature: Signature, inputs: list[np.ndarray]) -> Observation:
    parts = {}
    for (key, one), values in zip(signature.observations.items(), inputs, strict=False):
        parts[key] = values.transpose(0, 3, 1, 2) if one.transposed else values
    normalization = model.normalization
    observations = from_entries(parts)
    return observations if normalization is None else normalization.normalize(observations)
