"""What a worker needs of the user's machine, in a form that can be sent to it."""

import hashlib
import inspect
import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_incremental.zoo.folders import REPLAY_FILE
from sb3_incremental.zoo.registry import env_creator, find_env, import_packages
from sb3_incremental.zoo.trained import SavedAgent, files_of

CHUNK_BYTES = 1 << 20


class AgentParcel:
    """A saved agent as it is now, whatever happens to its files later.

    :param remote: Whether the workers are on other machines. If not, they read the replay from where it lies,
        since it may be far too large to copy for each run.
    """

    def __init__(self, saved: SavedAgent, remote: bool) -> None:
        self._files: dict[str, bytes] = {}
        self._replay_file: Path | None = None
        self.truncate_last_trajectory = saved.truncate_last_trajectory
        digests: dict[str, object] = {"truncates": saved.truncate_last_trajectory}
        for name, path in files_of(saved).items():
            if name == REPLAY_FILE and not remote:
                self._replay_file = path.resolve()
                self._replay_stamp = _stamp(path)
                digests[name] = _file_digest(path)
            else:
                self._files[name] = path.read_bytes()
                digests[name] = hashlib.sha256(self._files[name]).hexdigest()
        #: The same for agents whose files have the same content, wherever they lie.
        self.digest = digest_of(digests)

    @contextmanager
    def opened(self) -> Iterator[SavedAgent]:
        """The agent in a temporary folder."""
        if self._replay_file is not None and _stamp(self._replay_file) != self._replay_stamp:
            raise ValueError(f"{self._replay_file} has changed since the command began. Start it again on a copy.")
        with tempfile.TemporaryDirectory() as folder:
            for name, content in self._files.items():
                path = Path(folder, name)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(content)
            yield SavedAgent(
                Path(folder, "model.zip"), self._replay_file, truncate_last_trajectory=self.truncate_last_trajectory
            )


class EnvParcel:
    """An env's registration, which may have been made in the user's script, where no worker would see it."""

    def __init__(self, env_id: str, gym_packages: Sequence[str] = ()) -> None:
        import_packages(gym_packages)
        self._gym_packages = list(gym_packages)
        self._spec = find_env(env_id)
        if str(self._spec.entry_point).startswith("__main__:"):
            # The class itself travels by value.
            self._spec = replace(self._spec, entry_point=env_creator(self._spec.id))

    def register(self) -> None:
        """Make the env known in this process."""
        import_packages(self._gym_packages)
        gym.registry[self._spec.id] = self._spec

    @property
    def digest(self) -> str:
        """Changes with the env's registration and with the source of its class, but not with other code that it calls.

        The source of gymnasium's, ALE's and this package's envs is left out, so that an upgrade keeps the digest.
        """
        creator = env_creator(self._spec.id)
        is_bundled = creator.__module__.partition(".")[0] in ("gymnasium", "ale_py", "sb3_incremental")
        source = None if is_bundled else _source(creator)
        return digest_of([source, self._spec.kwargs, self._spec.max_episode_steps])


def digest_of(value: object) -> str:
    """Of JSON values. Any other object counts only by its class, since its text may hold an address."""
    text = json.dumps(value, skipkeys=True, default=_as_json)
    return hashlib.sha256(text.encode()).hexdigest()


def _as_json(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else type(value).__qualname__


def _source(creator: Any) -> str | None:
    try:
        return inspect.getsource(creator)
    except OSError, TypeError:
        # An interactive session keeps none.
        return None


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
