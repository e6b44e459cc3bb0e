"""Keeping clear of bytecode that another version of Python pickled, which would crash this one.

A lambda, and any function or class of a script, is pickled as its bytecode. Those of a module are pickled by name.
"""

import base64
import json
import platform
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from zipfile import ZipFile

#: SB3 builds these anew from a model's other entries.
REBUILT = ("lr_schedule", "exploration_schedule")


@dataclass(frozen=True)
class ForeignCode:
    """The entries of a model's zip that hold such bytecode.

    :param python: The version that saved the zip, if it is not this one.
    """

    python: str | None
    names: list[str]

    @classmethod
    def in_archive(cls, archive: ZipFile) -> Self:
        system = archive.read("system_info.txt").decode() if "system_info.txt" in archive.namelist() else ""
        version = re.search(r"Python: (\d+)\.(\d+)", system)
        if version is None or version.groups() == platform.python_version_tuple()[:2]:
            return cls(None, [])
        data = json.loads(archive.read("data"))
        pickles = {name: entry.get(":serialized:", "") for name, entry in data.items() if isinstance(entry, dict)}
        names = [name for name, text in pickles.items() if _holds_code(base64.b64decode(text))]
        return cls(".".join(version.groups()), names)

    @classmethod
    def in_zip(cls, path: Path) -> Self:
        with ZipFile(path) as archive:
            return cls.in_archive(archive)

    def check(self, wanted: Iterable[str]) -> None:
        """Refuse to unpickle any of these entries that is foreign."""
        if any(name in self.names for name in wanted):
            listed = ", ".join(f'"{name}": ...' for name in self.names if name not in REBUILT)
            raise ValueError(
                f"This model holds functions or classes as the bytecode of Python {self.python}, which this Python "
                f"cannot run. Give them again with load(path, custom_objects={{{listed}}}), and save the model anew."
            )

    def completed(self, custom_objects: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
        """The ``custom_objects`` that load the whole zip. An option of ``load`` may stand in for an entry too."""
        given = options | custom_objects
        self.check(name for name in self.names if name not in given and name not in REBUILT)
        return {name: given.get(name) for name in self.names} | custom_objects

    def is_in(self, companion: Path) -> bool:
        """Whether a pickle that was saved together with the zip holds such bytecode."""
        return self.python is not None and _holds_code(companion.read_bytes())

    def check_companion(self, companion: Path) -> None:
        if self.is_in(companion):
            raise ValueError(
                f"{companion} holds functions or classes as the bytecode of Python {self.python}, which this Python "
                "cannot run. Copy the model's zip out of its run's folder, and go on from it with -i and -conf."
            )


def _holds_code(pickled: bytes) -> bool:
    return b"CodeType" in pickled
