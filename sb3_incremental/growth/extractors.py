"""Moving a features extractor, whose layers may read the observations in any arrangement."""

from collections.abc import Mapping

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_incremental.growth.change import Growth, GrowthError
from sb3_incremental.growth.placement import Placement
from sb3_incremental.growth.probes import evaluating
from sb3_incremental.growth.surgery import BATCH_NORMS, WEIGHING_LAYERS, Surgery, own_tensors
from sb3_incremental.growth.tracing import Columns, trace
from sb3_incremental.spaces import WHOLE, entries, shape_of

# Too small to move a value, but a ReLU would pass no gradient to a layer that gives exactly 0.
SILENT_BIAS = 1e-9


def move_extractor(
    surgery: Surgery, old: BaseFeaturesExtractor, new: BaseFeaturesExtractor, growth: Growth, device: th.device
) -> Placement:
    """Fill ``new`` from ``old``, and return the placement of the features that they give."""
    if not growth.changes_observations:
        surgery.rest(old, new)
        return Placement.same(old.features_dim)
    if type(new) is FlattenExtractor:
        return growth.entries[WHOLE].encoded
    pairs = _counterparts(old, new, growth)
    for module in new.modules():
        if module not in pairs:
            surgery.leave_fresh(own_tensors(module).values())
    layers: dict[nn.Module, nn.Module] = {}
    branches = _declared(new, growth)
    for module, old_module in pairs.items():
        if isinstance(module, (*WEIGHING_LAYERS, *BATCH_NORMS)):
            layers[module] = old_module
        else:
            own_keys = [key for key, branch in branches.items() if module in branch.modules()]
            _move_loose_tensors(surgery, old_module, module, growth, own_keys)
    with evaluating(old, new):
        traced = trace(old, new, layers, growth, device)
    _move_layers(surgery, new, layers, traced, growth)
    _note_entities(surgery, new, traced, growth)
    _silence_added_branches(new, pairs, traced, growth)

    features = traced[new].placement if new in traced else None
    if features is None and old.features_dim != new.features_dim:
        raise GrowthError(f"Cannot tell where the old features of {type(new).__name__} are among its new ones.")
    return features or Placement.same(old.features_dim)


def _move_layers(
    surgery: Surgery,
    extractor: nn.Module,
    layers: Mapping[nn.Module, nn.Module],
    traced: Mapping[nn.Module, Columns],
    growth: Growth,
) -> None:
    declared = _declared(extractor, growth)
    for layer, old_layer in layers.items():
        columns = _columns_of(layer, old_layer, traced, declared, growth)
        if columns is None:
            surgery.rest(old_layer, layer)
        elif columns.changes and not declared:
            raise GrowthError(
                f"The features extractor {type(extractor).__name__} cannot take new observations. "
                "Give it an input_layers() method that returns the layer that reads each observation."
            )
        elif isinstance(layer, WEIGHING_LAYERS):
            surgery.layer(old_layer, layer, columns)
        else:
            surgery.per_feature(old_layer, layer, columns)


def _note_entities(surgery: Surgery, extractor: nn.Module, traced: Mapping[nn.Module, Columns], growth: Growth) -> None:
    """Find the entries that have gained entities, each of which a layer reads by itself."""
    readers = _declared(extractor, growth) or dict.fromkeys(growth.entries, extractor)
    for key in readers.keys() & growth.entries.keys():
        for layer in readers[key].modules():
            if layer not in traced or not traced[layer].has_more_rows:
                continue
            if isinstance(layer, nn.Linear) or set(getattr(layer, "kernel_size", ())) == {1}:
                surgery.entity_features.setdefault(key, traced[layer].placement or Placement.same(1))


@th.no_grad()
def _silence_added_branches(
    extractor: nn.Module, pairs: Mapping[nn.Module, nn.Module], traced: Mapping[nn.Module, Columns], growth: Growth
) -> None:
    """If nothing has gained columns for the branches of new keys, they are added to old features, and must give 0."""
    declared = _declared(extractor, growth)
    readers = {layer for reader in declared.values() for layer in reader.modules()}
    later = [columns.placement for layer, columns in traced.items() if layer not in readers]
    if any(placement is not None and len(placement.added) for placement in later):
        return
    for key in declared.keys() & growth.added_keys:
        branches = (module for module in extractor.modules() if module not in pairs)
        branch = next((module for module in branches if declared[key] in module.modules()), nn.Identity())
        for last in [layer for layer in branch.modules() if isinstance(layer, WEIGHING_LAYERS)][-1:]:
            for name, parameter in last.named_parameters():
                parameter.fill_(SILENT_BIAS if name == "bias" else 0.0)


def _columns_of(
    layer: nn.Module,
    old_layer: nn.Module,
    traced: Mapping[nn.Module, Columns],
    declared: Mapping[str, nn.Module],
    growth: Growth,
) -> Placement | None:
    keys = [key for key, reader in declared.items() if reader is layer]
    if isinstance(layer, nn.Linear) and len(keys) == 1 and keys[0] in growth.entries:
        # A Linear that is declared to read an entry, and has an input for each of its numbers, reads them in order.
        whole = growth.entries[keys[0]].encoded
        if (whole.old_size, whole.size) == (old_layer.in_features, layer.in_features):
            return whole
    return traced[layer].placement if layer in traced else None


def _declared(extractor: nn.Module, growth: Growth) -> dict[str, nn.Module]:
    """The part of an extractor that reads each entry, as far as that is known."""
    if hasattr(extractor, "input_layers"):
        layers = extractor.input_layers()  # type: ignore[operator]
        if isinstance(layers, Mapping | nn.ModuleDict):
            return {key: layer for key, layer in layers.items() if isinstance(layer, nn.Module)}
        if not isinstance(layers, nn.Module):
            raise GrowthError(
                f"{type(extractor).__name__}.input_layers() must return a layer, or a dict of them by key."
            )
        return dict.fromkeys({**entries(growth.old_space), **entries(growth.new_space)}, layers)
    if isinstance(extractor, CombinedExtractor):
        return dict(extractor.extractors.items())
    return {WHOLE: extractor} if isinstance(extractor, NatureCNN | FlattenExtractor) else {}


def _counterparts(old: nn.Module, new: nn.Module, growth: Growth) -> dict[nn.Module, nn.Module]:
    """The old module for each new one that has any.

    That is the one of the same name, except in the branches for each key, which may be named or numbered anew.
    """
    old_modules: dict[str, nn.Module] = dict(old.named_modules())
    old_paths: dict[nn.Module, str] = {module: path for path, module in old_modules.items()}
    new_paths: dict[nn.Module, str] = {module: path for path, module in new.named_modules()}
    old_readers, new_readers = _declared(old, growth), _declared(new, growth)
    branches: dict[str, str] = {}
    for key, was in growth.old_keys.items():
        if new_readers.get(key) in new_paths and old_readers.get(was) in old_paths:
            branch, old_branch = _without_common_end(new_paths[new_readers[key]], old_paths[old_readers[was]])
            if branch != old_branch:
                branches[branch] = old_branch
        elif key != was:
            for path, module in new.named_modules():
                if isinstance(module, nn.ModuleDict) and key in module:
                    branches[f"{path}.{key}"] = f"{path}.{was}"

    pairs: dict[nn.Module, nn.Module] = {}
    for module, path in new_paths.items():
        holder = next((branch for branch in branches if _is_within(path, branch)), None)
        if holder is not None:
            path = branches[holder] + path[len(holder) :]
        elif any(_is_within(path, taken) for taken in branches.values()):
            continue
        if type(old_modules.get(path)) is type(module):
            pairs[module] = old_modules[path]
    return pairs


def _without_common_end(first: str, second: str) -> tuple[str, str]:
    first_parts, second_parts = first.split("."), second.split(".")
    while first_parts and second_parts and first_parts[-1] == second_parts[-1]:
        first_parts.pop()
        second_parts.pop()
    return ".".join(first_parts), ".".join(second_parts)


def _is_within(path: str, branch: str) -> bool:
    return path == branch or path.startswith(branch + ".")


def _move_loose_tensors(surgery: Surgery, old: nn.Module, new: nn.Module, growth: Growth, own_keys: list[str]) -> None:
    """Move the tensors of a module that is no known layer. One shaped like an entry, as a scale is, follows it.

    :param own_keys: The entries in whose branch the module lies. Without any, it might follow each entry.
    """
    changes = [change for key, change in growth.entries.items() if key in own_keys or not own_keys]
    old_tensors = own_tensors(old)
    is_torchs = type(new).__module__.startswith("torch.")
    for name, target in own_tensors(new).items():
        if name not in old_tensors:
            continue
        source = old_tensors[name]
        alike = [
            change.axes
            for change in changes
            if (shape_of(change.old), shape_of(change.new)) == (source.shape, target.shape) and change.axes
        ]
        axes = dict(enumerate(alike[0])) if len(alike) == 1 and not is_torchs else {}
        if isinstance(new, nn.Embedding):
            axes = _embedded_values(growth, len(source), len(target))
        surgery.tensor(source, target, axes, owner=f"{name} in {type(new).__name__}")


def _embedded_values(growth: Growth, n_old: int, n_new: int) -> dict[int, Placement]:
    """The placement of an Embedding's rows, if just one Discrete entry has as many values."""
    placements = [change.elements for change in growth.entries.values() if isinstance(change.old, spaces.Discrete)]
    fitting = [placement for placement in placements if (placement.old_size, placement.size) == (n_old, n_new)]
    return {0: fitting[0]} if len(fitting) == 1 else {}
