"""The ``sb3-incremental`` command."""

import importlib
import os
import sys

from sb3_incremental.names import unknown

# Each module has a main(arguments), and is imported only when its command runs.
COMMANDS = {
    "train": ("sb3_incremental.zoo.train", "train an agent, with the RL Zoo's flags"),
    "enjoy": ("sb3_incremental.zoo.enjoy", "watch a trained agent, or record a video"),
    "tune": ("sb3_incremental.zoo.tune_command", "search for hyperparameters with Optuna"),
    "plot": ("sb3_incremental.zoo.plot", "draw learning curves across seeds"),
    "benchmark": ("sb3_incremental.experiments.command", "run a paper's protocol over several seeds"),
}
USAGE = "usage: sb3-incremental COMMAND [--help] ...\n\n" + "\n".join(
    f"  {name:<12}{summary}" for name, (_, summary) in COMMANDS.items()
)


def main(arguments: list[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help"):
        print(USAGE)
        return
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        importlib.import_module(COMMANDS[command][0]).main(rest)
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, MemoryError, OSError, FloatingPointError) as error:
        if os.environ.get("SB3_INCREMENTAL_TRACEBACK"):
            raise
        sys.exit(f"error: {error}")
