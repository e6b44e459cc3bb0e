"""Telling whether a replay file belongs to a model. Equal shapes are not enough for that."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gymnasium import spaces

from sb3_incremental.growth.change import Growth
from sb3_incremental.growth.interface import Interface
from sb3_incremental.spaces import entries

ADVICE = "Load it into the model that it was saved from, and call expand() after that."


@dataclass(frozen=True)
class Identity:
    """What gives a model's actions and features their meaning, beside its spaces. What is None is not compared.

    :param changes: The result of :func:`describe_change` for each of the model's growths.
    """

    action_names: Sequence[str] | None = None
    feature_names: Mapping[str, Sequence[str]] | None = None
    changes: Sequence[Any] = ()
    frame_stack: int | None = None

    @classmethod
    def of(cls, interface: Interface, changes: Sequence[Any] = ()) -> Identity:
        return cls(interface.action_names, interface.feature_names, changes, interface.frame_stack)

    def for_file(self, shapes: dict[str, Any]) -> dict[str, Any]:
        """As JSON values, for a model with these shapes."""
        described = {
            "action names": self.action_names or None,
            "feature names": self.feature_names or None,
            "stacked frames": self.frame_stack,
            "order": self._changes_since_first(shapes),
        }
        return json.loads(json.dumps(described))

    def _changes_since_first(self, shapes: dict[str, Any]) -> list[str]:
        """The changes since the model first had these shapes. Shapes tell all earlier stages from this one."""
        changes = [change for change in self.changes if change is not None]
        starts = [change["from"] for change in changes]
        if _digest(shapes) not in starts:
            return []
        return [change["moves"] for change in changes[starts.index(_digest(shapes)) :]]


def describe_change(growth: Growth) -> dict[str, str] | None:
    """A short record of a growth, or None if stored transitions mean after it what they meant before."""
    moved_entries = any(key != growth.old_keys[key] or change.changes for key, change in growth.entries.items())
    if not (moved_entries or growth.added_keys or growth.retired_keys or growth.action_change.changes):
        return None
    moves = {key: [growth.old_keys[key], change.elements.index.tolist()] for key, change in growth.entries.items()}
    return {
        "from": _digest(shapes_of(growth.old_space, growth.action_change.old)),
        "moves": _digest([growth.action_change.elements.index.tolist(), moves]),
    }


def shapes_of(observation_space: spaces.Space, action_space: spaces.Space) -> dict[str, Any]:
    """The spaces as text, without the bounds of a Box, which do not change what stored values mean."""
    observations = {key: _describe(space) for key, space in entries(observation_space).items()}
    return {"observations": observations, "actions": _describe(action_space)}


def _describe(space: spaces.Space) -> str:
    if isinstance(space, spaces.Discrete):
        return f"Discrete({space.n}) from {space.start}"
    if isinstance(space, spaces.MultiDiscrete):
        return f"MultiDiscrete({space.nvec.tolist()}) from {space.start.tolist()}"
    return f"{type(space).__name__}{space.shape} of {space.dtype}"


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def check_shapes(found: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name in wanted:
        if found[name] != wanted[name]:
            _refuse(name, found[name], wanted[name])


def check_identity(found: dict[str, Any], wanted: dict[str, Any], keys: Iterable[str]) -> None:
    """Compare two results of :meth:`Identity.for_file`. A file that has none is from before any change of order.

    :param keys: Those of the observation's entries.
    """
    known = [name for name in wanted if name != "order" and None not in (found.get(name), wanted[name])]
    for name in known:
        if found[name] != wanted[name]:
            _refuse(name, found[name], wanted[name])
    # Equal names for everything settle it, even between a grown model and one that never knew the old env.
    if "action names" in known and "feature names" in known and set(keys) <= set(wanted["feature names"]):
        return
    if found.get("order", []) != wanted["order"]:
        raise ValueError(
            "The replay file has the model's shapes, but it is from before or after a growth that moved or replaced "
            f"actions or features. {ADVICE}"
        )


def _refuse(name: str, found: Any, wanted: Any) -> None:
    raise ValueError(
        f"The replay file is from another env or stage: its {name} are {found}, and the model's are {wanted}. {ADVICE}"
    )
