"""Functions for workers to run. Their first attempt hangs, for a test to kill it."""

import os
import time
from pathlib import Path


def square(number, folder):
    with (Path(folder) / "started").open("a") as log:
        log.write(f"{number} {os.getpid()} {os.getppid()}\n")
    if number == 2 and not (Path(folder) / "hung").exists():
        (Path(folder) / "hung").write_text(str(os.getpid()))
        time.sleep(120)
    if number < 0:
        raise ValueError("negative")
    return {"square": number**2}


def space(trial, config):
    changes = {"td_error_threshold": trial.suggest_float("td_error_threshold", 0.1, 1)}
    if trial.number == 0:
        Path("hung").touch()
        time.sleep(120)
    return changes
