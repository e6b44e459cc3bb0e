"""Giving each run a folder of its own."""

from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def claim_folder(wanted: Path) -> Path:
    """Create ``wanted``, or the next free number if another run has just taken it."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    try:
        wanted.mkdir()
    except FileExistsError:
        stem, _, number = wanted.name.rpartition("_")
        return claim_folder(wanted.with_name(f"{stem}_{int(number) + 1}"))
    return wanted


def lock_folder(folder: Path) -> BaseFileLock:
    """Held until it is released, or until the process ends in any way."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another process is training in {folder}. Stop it before resuming.") from None
    return lock
