"""The ``sb3-incremental`` command."""

import gc
import importlib
import io
import os
import sys
from collections.abc import Callable
from types import ModuleType

from sb3_incremental.names import unknown

# Each module has a main(arguments), and is imported only when its command runs.
COMMANDS = {
    "train": ("sb3_incremental.zoo.train", "train an agent, with the RL Zoo's flags"),
    "enjoy": ("sb3_incremental.zoo.enjoy", "watch a trained agent, or record a video"),
    "tune": ("sb3_incremental.tuning.command", "search for hyperparameters with Optuna"),
    "export": ("sb3_incremental.export.command", "write a trained agent as an ONNX or torch.export file"),
    "compare": ("sb3_incremental.comparison.command", "grow or retrain? Try both on your env"),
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


def _never_fail_to_print() -> None:
    """A console or a pipe in a narrow encoding, such as cp1252, gets an escape for a letter that it lacks."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.encoding.lower().startswith("utf"):
            stream.reconfigure(errors="backslashreplace")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. Without ``arguments`` they come from ``sys.argv``, and the process is taken to be ours."""
    _never_fail_to_print()
    import_command: Callable[[str], ModuleType] = importlib.import_module
    if arguments is None:
        arguments = sys.argv[1:]
        import_command = _import_for_good
    if not arguments or arguments[0] in ("-h", "--help"):
        print(USAGE)
        return
    # As under ``python -m``, users' envs and wrappers may be in the current folder.
    if "" not in sys.path:
        sys.path.append("")
    command, *flags = arguments
    try:
        if command not in COMMANDS:
            raise unknown("command", command, COMMANDS)
        module_name, _ = COMMANDS[command]
        import_command(module_name).main(flags)
    except KeyboardInterrupt:
        sys.exit(130)
    except (ValueError, MemoryError, OSError, FloatingPointError) as error:
        if os.environ.get("SB3_INCREMENTAL_TRACEBACK"):
            raise
        sys.exit(f"error: {error}")
