"""Where a feature extractor reads its observations, and where its old outputs end up."""

from typing import Any

import numpy as np
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_incremental.growth.change import Growth, GrowthError, Placement
from sb3_incremental.spaces import WHOLE, entries


def trace_extractor(old: Any, new: Any, growth: Growth) -> tuple[dict[nn.Module, Placement], Placement]:
    """The layers of ``new`` that read changed observations, and the placement of the old features."""
    if not growth.changes_observations:
        return {}, Placement.same(old.features_dim)
    if hasattr(new, "input_layers"):
        return _trace_declared(old, new, growth)
    if isinstance(new, FlattenExtractor):
        return {}, growth.entries[WHOLE].encoded
    if isinstance(new, NatureCNN):
        return {new.cnn[0]: growth.features[WHOLE]}, Placement.same(old.features_dim)
    if isinstance(new, CombinedExtractor):
        return _trace_combined(old, new, growth)
    raise GrowthError(
        f"The features extractor {type(new).__name__} cannot take new observations. "
        "Give it an input_layers() method that returns the Linear or Conv layer that reads each observation."
    )


def _trace_declared(old: Any, new: Any, growth: Growth) -> tuple[dict[nn.Module, Placement], Placement]:
    declared = entries(new.input_layers())
    missing = [
        key
        for key in entries(growth.new_space)
        if key not in growth.features or (growth.changes_entry(key) and key not in declared)
    ]
    if missing or old.features_dim != new.features_dim:
        cause = f"cannot take observations {missing}" if missing else "changes its features_dim"
        raise GrowthError(
            f"The features extractor {type(new).__name__} {cause}. Only entries that input_layers() names can widen."
        )
    readers = {
        layer: growth.entries[key].encoded if isinstance(layer, nn.Linear) else growth.features[key]
        for key, layer in declared.items()
    }
    return readers, Placement.same(old.features_dim)


def _trace_combined(old: Any, new: Any, growth: Growth) -> tuple[dict[nn.Module, Placement], Placement]:
    readers, index_by_key, start = {}, {}, 0
    for key, part in new.extractors.items():
        is_image = isinstance(part, NatureCNN)
        width = part.features_dim if is_image else get_flattened_obs_dim(entries(growth.new_space)[key])
        if key in growth.features:
            index_by_key[key] = start + (np.arange(width) if is_image else growth.entries[key].encoded.index)
            if is_image:
                readers[part.cnn[0]] = growth.features[key]
        start += width
    return readers, Placement(np.concatenate([index_by_key[key] for key in old.extractors]), start)
