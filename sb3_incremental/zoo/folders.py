"""A run's folder, in the zoo's layout: ``LOG_FOLDER/ALGO/ENV_N``, with its flags and config in ``ENV/``."""

import re
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import cloudpickle
import yaml
from filelock import BaseFileLock, FileLock, Timeout

from sb3_incremental.files import replacing
from sb3_incremental.foreign_code import ForeignCode
from sb3_incremental.zoo.keys import Config

FLAGS_FILE = "args.yml"
CONFIG_FILE = "config.yml"
#: Stands beside the config if that holds objects, such as the functions and classes of a Python file.
PICKLED_CONFIG_FILE = "config.pkl"
STATISTICS_FILE = "vecnormalize.pkl"
BEST_STATISTICS_FILE = "best_model_vecnormalize.pkl"
REPLAY_FILE = "replay_buffer.pkl"


def file_name(env_id: str) -> str:
    return env_id.replace("/", "-")


@dataclass(frozen=True)
class RunFolder:
    path: Path
    #: The env's id, as the names of files have it.
    name: str

    @classmethod
    def at(cls, path: Path) -> RunFolder | None:
        """The run that was saved in ``path`` by ``train`` or by the zoo, if any."""
        names = [flags.parent.name for flags in path.glob(f"*/{FLAGS_FILE}")]
        if len(names) == 1 and (path / names[0] / CONFIG_FILE).exists():
            return cls(path, names[0])
        return None

    @property
    def model_file(self) -> Path:
        return self.path / f"{self.name}.zip"

    @property
    def settings(self) -> Path:
        return self.path / self.name

    def settings_files(self) -> list[Path]:
        paths = [self.settings / name for name in (FLAGS_FILE, CONFIG_FILE, PICKLED_CONFIG_FILE)]
        return [path for path in paths if path.exists()]

    def read_flags(self) -> dict[str, Any]:
        return dict(yaml.unsafe_load((self.settings / FLAGS_FILE).read_bytes()))

    def read_config(self) -> Config:
        pickled = self.settings / PICKLED_CONFIG_FILE
        if not pickled.exists():
            return dict(yaml.unsafe_load((self.settings / CONFIG_FILE).read_bytes()))
        # Only the run's models tell which Python it had.
        model = next(filter(is_zipfile, self.path.rglob("*.zip")), None)
        if model is not None:
            ForeignCode.in_zip(model).check_companion(pickled)
        return cloudpickle.loads(pickled.read_bytes())

    def write_flags(self, flags: dict[str, Any]) -> None:
        self._write_yaml(FLAGS_FILE, flags)

    def write_config(self, config: Config) -> None:
        if repr(as_plain_data(config)) != repr(config):
            with replacing(self.settings / PICKLED_CONFIG_FILE) as draft:
                draft.write_bytes(cloudpickle.dumps(config))
        self._write_yaml(CONFIG_FILE, config)

    def _write_yaml(self, name: str, content: dict[str, Any]) -> None:
        # The zoo's tools expect an OrderedDict.
        ordered = OrderedDict(sorted(as_plain_data(content).items()))
        with replacing(self.settings / name) as draft:
            draft.write_text(yaml.dump(ordered), encoding="utf-8")


def as_plain_data(value: Any) -> Any:
    """The value with each object in it replaced by text, so that any program can read it."""
    if isinstance(value, dict):
        return {as_plain_data(key): as_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [as_plain_data(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    # An object's address differs from one process to the next.
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def numbered_folders(parent: Path, name: str) -> list[tuple[int, Path]]:
    """The folders ``NAME_N`` and ``NAME_N_UUID`` in ``parent`` with their numbers, from the oldest to the latest."""
    pattern = re.compile(re.escape(name) + r"_(\d+)(_[-0-9a-f]{36})?")
    matches = [(pattern.fullmatch(path.name), path) for path in parent.glob("*")]
    folders = [(int(match[1]), path) for match, path in matches if match]
    return sorted(folders)


def claim_folder(parent: Path, name: str, unique: bool = False) -> Path:
    """Create the folder with the next number, which no run that starts at the same moment can get too."""
    number = max((number for number, _ in numbered_folders(parent, name)), default=0)
    ending = f"_{uuid.uuid4()}" if unique else ""
    while True:
        number += 1
        folder = parent / f"{name}_{number}{ending}"
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            if not folder.exists():
                raise
        else:
            return folder


def is_locked(folder: Path) -> bool:
    try:
        lock_folder(folder).release()
    except ValueError:
        return True
    return False


def lock_folder(folder: Path) -> BaseFileLock:
    """Held until it is released, or until the process ends in any way."""
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another process is training in {folder}. Stop it before resuming.") from None
    return lock
