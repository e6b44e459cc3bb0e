"""Matching the names of one release of an env with those of the next."""

from collections.abc import Iterable, Mapping, Sequence

from sb3_incremental.growth.change import GrowthError
from sb3_incremental.names import unknown


class Announcements:
    """What the user has said about names that change. One name may stand for an action and for a feature."""

    def __init__(self, renamed: Mapping[str, str] | None, retired: Iterable[str] | None) -> None:
        if not isinstance(renamed, Mapping | None):
            raise GrowthError(f"renamed must be a dict from old names to new ones, not {renamed!r}.")
        self._renamed = dict(renamed or {})
        self._retired = [retired] if isinstance(retired, str) else list(() if retired is None else retired)
        for name in (*self._renamed, *self._renamed.values(), *self._retired):
            if not isinstance(name, str):
                raise GrowthError(
                    f"renamed and retired take names, not {name!r}. "
                    "To retire by position, put None in action_map or observation_map."
                )
        for name in self._retired:
            if name in self._renamed:
                raise GrowthError(f"{name!r} is both renamed and retired. Choose one.")
        self._old_names: set[str] = set()
        self._used: set[str] = set()
        self._vanished: list[str] = []

    def match(self, kind: str, old: Sequence[str], new: Sequence[str]) -> list[int | None]:
        """The new index of each old name, or None if it has none. :meth:`check` says whether that was announced."""
        self._old_names.update(old)
        index_of = {name: index for index, name in enumerate(new)}
        renames = {name: self._renamed[name] for name in old if self._renamed.get(name) in index_of}
        self._used.update(renames)
        taken = set(renames.values())
        if len(taken) < len(renames):
            raise GrowthError(f"renamed gives two {kind}s the same name: {renames}.")
        index: list[int | None] = []
        for name in old:
            if name in renames:
                index.append(index_of[renames[name]])
            elif name in index_of and name not in taken:
                index.append(index_of[name])
            else:
                index.append(None)
                if name in self._retired:
                    self._used.add(name)
                else:
                    self._vanished.append(f"the {kind} {name!r}")
        return index

    def settle(self, names: Iterable[str]) -> None:
        """Accept what was said about names that an index map has placed."""
        self._old_names.update(names)
        self._used.update(names)

    def check(self) -> None:
        """Refuse an announcement that had no effect, and a name that vanished without one."""
        for name in (*self._renamed, *self._retired):
            if name in self._used:
                continue
            if not self._old_names:
                raise GrowthError(
                    f"Cannot find {name!r}, since the old and the new env do not both have names. "
                    "Use action_map and observation_map, with None for what retires."
                )
            if name not in self._old_names:
                raise GrowthError(str(unknown("old name", name, self._old_names)))
            if name in self._renamed:
                raise GrowthError(f"{name!r} is renamed to {self._renamed[name]!r}, which the new env lacks.")
            raise GrowthError(f"{name!r} is retired, but the new env still has it. Take it out of one of the two.")
        if self._vanished:
            raise GrowthError(
                f"The new env lacks {', '.join(self._vanished)}. "
                "List each in retired=[...], or give its new name in renamed={old: new}."
            )
