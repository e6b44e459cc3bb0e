"""Replacing files so that a crash or a full disk leaves the old one whole."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

File = str | Path | io.BufferedIOBase


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that takes the place of ``path`` if the block ends without an error."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex[:8]}.{target.name}")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: File, suffix: str) -> Iterator[Any]:
    """An open file that replaces ``path`` when it is complete. As in SB3, a path without a suffix gets one."""
    if not isinstance(path, str | os.PathLike):
        yield path
        return
    target = Path(path)
    with replacing(target if target.suffix else target.with_suffix(suffix)) as draft, draft.open("wb") as file:
        yield file


@contextmanager
def reading(path: File, suffix: str) -> Iterator[Any]:
    if isinstance(path, str | os.PathLike):
        # A run folder may have the same name as the file, less its suffix.
        with open_path(f"{path}.{suffix}" if Path(path).is_dir() else Path(path), "r", suffix=suffix) as file:
            yield file
    else:
        yield path
