"""What a growth did, in the env's own names."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy

from sb3_incremental.growth.change import Growth, SpaceChange
from sb3_incremental.growth.interface import Interface, nameable_axes
from sb3_incremental.growth.probes import Movement
from sb3_incremental.growth.samples import Samples
from sb3_incremental.growth.view import View
from sb3_incremental.spaces import WHOLE, count_elements, entries, resting_value

MOST_NAMES_SHOWN = 12


@dataclass
class Changes:
    """The names of the actions, or of the features, by what became of them. Moved and renamed ones are kept too."""

    kept: list[str] = field(default_factory=list)
    moved: list[str] = field(default_factory=list)
    renamed: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    retired: list[str] = field(default_factory=list)

    def extend(self, other: Changes) -> None:
        for kind, names in vars(other).items():
            getattr(self, kind).extend(names)


class AddedAction(NamedTuple):
    """A new value of a Discrete action space, whose component is 0, or of one component of a MultiDiscrete one."""

    label: str
    component: int
    value: int


@dataclass(frozen=True)
class GrowthRecord:
    """One growth of a model. Printing it gives a table.

    :param step: The model's ``num_timesteps`` at the time.
    :param values_moved: The most that the value of a kept action moved, on the observations that were tried.
    :param notes: A sentence each on the values, on replay and on whatever else changed, by topic.
    """

    step: int
    actions: Changes
    features: Changes
    added_actions: list[AddedAction]
    values_moved: float
    notes: dict[str, str]

    def __str__(self) -> str:
        rows = []
        for topic, changes in (("actions", self.actions), ("features", self.features)):
            for kind, names in vars(changes).items():
                if names:
                    rows.append((f"{topic} {kind}", f"{len(names)}: {_some(names)}"))
        rows += self.notes.items()
        width = max(len(topic) for topic, _ in rows)
        return "\n".join([f"Growth at step {self.step}", *(f"  {topic:<{width}}  {text}" for topic, text in rows)])

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"added_actions": [list(action) for action in self.added_actions]}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> GrowthRecord:
        return cls(
            saved["step"],
            Changes(**saved["actions"]),
            Changes(**saved["features"]),
            [AddedAction(*action) for action in saved["added_actions"]],
            saved["values_moved"],
            dict(saved["notes"]),
        )


def record_growth(
    growth: Growth,
    step: int,
    moved: Movement,
    samples: Samples | None,
    notes: Mapping[str, str],
    views: tuple[View, View] | None = None,
) -> GrowthRecord:
    """Describe a growth.

    :param samples: Those that gave the means of retired features.
    :param views: What the old and the new network see, if not everything. What is locked is left out.
    """
    shown_actions = None
    if views is not None and isinstance(growth.old.action_space, spaces.Discrete):
        shown_actions = (views[0].actions, views[1].actions)
    old_labels, new_labels = _action_labels(growth.old), _action_labels(growth.new)
    actions = _compare(growth.action_change, old_labels, new_labels, shown_actions)
    added_actions = _added_actions(growth.action_change, new_labels.names, actions.added)
    if isinstance(growth.new.action_space, spaces.MultiDiscrete):
        actions.added = [action.label for action in added_actions]
    on_values = {"old values": f"moved by at most {moved.most:.2g}"}
    if growth.retires_features and samples is not None:
        on_values["old values"] += f", and by {moved.mean:.2g} on average; their mean size is {moved.mean_size:.3g}"
        on_values["retired features"] = f"are held at their means, which come from {samples.source}"
    notes = {**on_values, **notes}
    return GrowthRecord(step, actions, _feature_changes(growth, views), added_actions, moved.most, notes)


def describe_layers(old: BasePolicy, new: BasePolicy) -> dict[str, str]:
    """A note on the hidden layers, if they have changed."""
    before, after = getattr(old, "net_arch", None), getattr(new, "net_arch", None)
    return {} if before == after else {"hidden layers": f"{before} -> {after}"}


def describe_replay(before: int, after: int) -> str:
    """What became of replay, from its numbers of transitions."""
    if before == 0:
        return "was empty"
    return f"kept all {before} transitions" if after == before else f"kept {after} of {before} transitions"


class _Labels(NamedTuple):
    """The number of each element's label, and the labels. Those that an env did not give stand for positions."""

    numbers: np.ndarray
    names: list[str]
    are_given: bool


def _action_labels(interface: Interface) -> _Labels:
    space = interface.action_space
    numbers = np.arange(count_elements(space))
    if interface.action_names:
        return _Labels(numbers, list(interface.action_names), True)
    if isinstance(space, spaces.Discrete):
        return _Labels(numbers, [f"action {number}" for number in numbers + space.start], False)
    return _Labels(numbers, [f"component {number}" for number in numbers], False)


def _added_actions(change: SpaceChange, labels: list[str], added: list[str]) -> list[AddedAction]:
    new = change.new
    if isinstance(new, spaces.Discrete):
        return [AddedAction(label, 0, int(new.start) + labels.index(label)) for label in added]
    if not isinstance(new, spaces.MultiDiscrete):
        return []
    values = [
        AddedAction(f"{labels[component]}={value}", component, value)
        for component, (start, count) in enumerate(zip(new.start.tolist(), new.nvec.tolist(), strict=True))
        for value in range(start, start + count)
    ]
    resting = {(component, resting_value(new)[component]) for component in change.elements.added}
    return [values[index] for index in change.encoded.added if values[index][1:] not in resting]


def _feature_changes(growth: Growth, views: tuple[View, View] | None) -> Changes:
    def is_shown(key: str, side: int) -> bool:
        return views is None or key in views[side].elements

    changes = Changes(
        added=[key for key in growth.added_keys if is_shown(key, 1)],
        retired=[key for key in growth.retired_keys if is_shown(key, 0)],
    )
    for key, change in growth.entries.items():
        was = growth.old_keys[key]
        if was != key:
            changes.renamed.append(f"{was} -> {key}")
        shown = None
        if views is not None:
            shown = (views[0].elements.get(was, np.array([], int)), views[1].elements.get(key, np.array([], int)))
        old_labels = _feature_labels(growth.old, was, key, change)
        part = _compare(change, old_labels, _feature_labels(growth.new, key, key, change), shown)
        is_untouched = not (part.moved or part.renamed or part.added or part.retired)
        if key != WHOLE and is_untouched and part.kept and not old_labels.are_given:
            part.kept = [key]
        changes.extend(part)
    return changes


def _feature_labels(interface: Interface, key: str, shown_key: str, change: SpaceChange) -> _Labels:
    """Frames of a stack share their labels, and so do the elements of a channel or of a named column."""
    frames = interface.frames(key)
    shape = frames.shape[1:]
    names = interface.feature_names.get(key)
    axis = None
    if names is not None and len(names) != math.prod(shape):
        axis = next(axis for axis in nameable_axes(shape) if shape[axis] == len(names))
    elif names is None and len(shape) > 2:
        axis = _channel_axis(interface, key, change)
    within_frame = np.arange(math.prod(shape)).reshape(shape) if axis is None else np.indices(shape)[axis]
    numbers = np.empty(frames.size, int)
    numbers[frames] = within_frame
    if names is not None:
        return _Labels(numbers, list(names), True)
    space = entries(interface.observation_space)[key]
    if axis is not None:
        labels = [f"channel {number}" for number in range(shape[axis])]
    elif isinstance(space, spaces.Discrete):
        labels = [f"value {number}" for number in range(space.start, space.start + space.n)]
    else:
        labels = [str(list(position)) for position in np.ndindex(shape)]
    return _Labels(numbers, [f"{shown_key} {label}".lstrip() for label in labels], False)


def _channel_axis(interface: Interface, key: str, change: SpaceChange) -> int:
    if key in interface.layouts and interface.layouts[key].transposed:
        return 2
    if change.changes and change.axes and not change.axes[0].changes and change.axes[-1].changes:
        return -1
    return nameable_axes(interface.frames(key).shape[1:])[-1]


def _compare(change: SpaceChange, old: _Labels, new: _Labels, shown: tuple[np.ndarray, np.ndarray] | None) -> Changes:
    placement = change.elements
    before, after = shown or (np.arange(placement.old_size), np.arange(placement.size))
    kept = np.intersect1d(before, placement.kept)
    successors = dict(zip(old.numbers[kept].tolist(), new.numbers[placement.index[kept]].tolist(), strict=True))
    changes = Changes()
    for number, successor in sorted(successors.items()):
        was, now = old.names[number], new.names[successor]
        changes.kept.append(now)
        if old.are_given and new.are_given and was != now:
            changes.renamed.append(f"{was} -> {now}")
        if new.are_given and number != successor:
            changes.moved.append(now)
        elif not (old.are_given or new.are_given) and was != now:
            changes.moved.append(f"{was} -> {now}")

    for elements, labels, kept_labels, names in (
        (np.setdiff1d(before, kept), old, list(successors), changes.retired),
        (np.setdiff1d(after, placement.index[kept]), new, list(successors.values()), changes.added),
    ):
        numbers = labels.numbers[elements]
        names += [labels.names[number] for number in np.setdiff1d(numbers, kept_labels)]
        if n_others := np.count_nonzero(np.isin(numbers, kept_labels)):
            names.append(f"{n_others} numbers in other rows or frames")
    return changes


def _some(names: list[str]) -> str:
    if len(names) <= MOST_NAMES_SHOWN:
        return ", ".join(names)
    return f"{', '.join(names[:MOST_NAMES_SHOWN])} and {len(names) - MOST_NAMES_SHOWN} more"
