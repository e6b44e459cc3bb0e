"""The wall time of the commands that take a trained agent to its next release, for a small and a large model."""

import tempfile
from pathlib import Path

from timing import time_command

#: The flags that train each model, and those that name its env's next release.
MODELS = {
    "MLP": (["--algo", "dae_dqn", "--env", "Dispatcher-v0"], ["--env-kwargs", "release:2"]),
    "Atari Rainbow": (
        ["--algo", "dae_rainbow", "--env", "BreakoutNoFrameskip-v4"],
        ["--env-kwargs", "full_action_space:True"],
    ),
}
SHORT_TRAINING = ["-n", "200", "--eval-freq", "-1", "-params", "learning_starts:100", "buffer_size:1000"]
ONE_SHORT_RUN = ["-n", "100", "--seeds", "0", "--eval-episodes", "1", "--n-jobs", "1"]


def measure(name, first_release, next_release, folder):
    time_command(["sb3_incremental", "train", *first_release, *SHORT_TRAINING, "--save-replay-buffer"], folder)
    (model,) = folder.glob("logs/*/*/*-v?.zip")
    print(f"{name}: a zip of {model.stat().st_size / 1e6:.1f} MB")
    commands = {
        "train --dry-run": ["train", "--expand", "--dry-run", *next_release],
        "export to ONNX": ["export", "-o", "policy.onnx"],
        "export to a program": ["export", "-o", "policy.pt2"],
        "compare": ["compare", *next_release, *ONE_SHORT_RUN, "--eval-freq", "100"],
        "tune": ["tune", "--expand", *next_release, *ONE_SHORT_RUN, "--n-trials", "1"],
    }
    for label, arguments in commands.items():
        seconds = time_command(["sb3_incremental", *arguments, "-i", model], folder)
        print(f"  {label}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    for name, releases in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            measure(name, *releases, Path(folder))
