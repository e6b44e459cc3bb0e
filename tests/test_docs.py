"""The examples in the README and the docs, and the package as users install it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import run, summary

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|yaml|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if BLOCK.search(page.read_text())]
# Commands run as they are written, but briefly.
SHORTENED = {
    "train": ["-n", 600, "--eval-freq", -1, "-params", "buffer_size:1000"],
    "enjoy": ["-n", 10],
    "tune": ["-n", 100, "--n-trials", 2, "--n-jobs", 1],
    "compare": ["-n", 100, "--seeds", 0, "--eval-episodes", 1, "--n-jobs", 1],
    "export": [],
    "plot": [],
}


# A block that begins with a comment such as "# staged.yml" is that file.
FILE_NAME = re.compile(r"# (\w+\.(?:py|yml))\n")


def run_commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [None]
        # Benchmarks have tests of their own.
        if program == "sb3-incremental" and arguments[0] != "benchmark":
            run(*arguments, *SHORTENED[arguments[0]])


def run_script(text):
    """In a process of its own, since an example may register things."""
    Path("example.py").write_text(text)
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, scratch, monkeypatch):
    """A page's Python blocks make one script, and its commands another. The kind that comes first runs first."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.syspath_prepend(scratch)
    texts = {}
    for language, text in BLOCK.findall(page.read_text()):
        if name := FILE_NAME.match(text):
            Path(name[1]).write_text(text)
        else:
            texts[language] = texts.get(language, "") + text
    for language, text in texts.items():
        {"python": run_script, "sh": run_commands}[language](text)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_trains_with_its_packaged_configs(source, scratch):
    copy, pip = scratch / "checkout", [sys.executable, "-m", "pip", "-q"]
    for name in ("sb3_incremental", "zoo_configs"):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    offline = ["--no-deps", "--no-build-isolation", "--no-index"]
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, copy], check=True)
        requirement = next(scratch.glob("*.whl"))
    else:
        for command in (
            ["init", "-q"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "test"],
        ):
            subprocess.run(["git", *command], cwd=copy, check=True)
        requirement = f"git+{copy.as_uri()}"
    subprocess.run([*pip, "install", *offline, "--target", "site", requirement], check=True)
    shutil.rmtree(copy)
    # Only the installed copy has this budget.
    for config in Path("site/sb3_incremental/zoo_configs").glob("*.yml"):
        config.write_text(config.read_text().replace("n_timesteps: 200000", "n_timesteps: 321"))
    command = ["site/bin/sb3-incremental", "train", "--algo", "dae_dqn", "--env", "ExpandingWorld-v0"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(scratch / "site")})
    assert summary("logs/dae_dqn/ExpandingWorld-v0_1")["steps"] == 321
    assert Path("site/sb3_incremental/experiments/atari_reference_scores.csv").exists()
