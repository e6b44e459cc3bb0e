"""The ``sb3-incremental`` command."""

import gc
import importlib
import os
import sys
from types import ModuleType

from sb3_incremental.names import unknown

# Each module has a main(arguments), and is imported only when its command runs.
COMMANDS = {
    "train": ("sb3_incremental.zoo.train", "train an agent, with the RL Zoo's flags"),
    "enjoy": ("sb3_incremental.zoo.enjoy", "watch a trained agent, or record a video"),
    "tune": ("sb3_incremental.tuning.command", "search for hyperparameters with Optuna"),
    "plot": ("sb3_incremental.plot", "draw learning curves across seeds"),
    "benchmark": ("sb3_incremental.experiments.command", "run a paper's protocol over several seeds"),
}
USAGE = "usage: sb3-incremental COMMAND [--help] ...\n\n" + "\n".join(
    f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items()
)


def _import_for_good(name: str) -> ModuleType:
    """Modules live as long as the process, so the garbage collector is spared from going through them, now or later."""
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        owns_process = arguments is None
        (_import_for_good if owns_process else importlib.import_module)(COMMANDS[command][0]).main(rest)
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, MemoryError, OSError, FloatingPointError) as error:
        if os.environ.get("SB3_INCREMENTAL_TRACEBACK"):
            raise
        sys.exit(f"error: {error}")
