"""Writing a command that a user can paste."""

import os
import shlex
import subprocess


def quoted(word: str) -> str:
    """One word of a command, in the quotes that this system's shell needs for it."""
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)
