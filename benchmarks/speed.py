"""Times our agents and their peers alternately, and prints the ratios of their speeds.

Each library runs in its own process, on the same cores and with as many threads. SBX takes part if it is installed.
"""

import argparse
import importlib
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from statistics import median

import psutil
from workloads import WORKLOADS, measure, measure_replay, module_of

EXTRAS = ["command-line", "replay"]


def start_worker(threads):
    os.environ["OMP_NUM_THREADS"] = str(threads)
    # JAX and the emulator have thread pools of their own.
    if hasattr(psutil.Process, "cpu_affinity"):
        psutil.Process().cpu_affinity(psutil.Process().cpu_affinity()[-threads:])


def import_seconds(module):
    start = time.perf_counter()
    importlib.import_module(module)
    return time.perf_counter() - start


def ratio(ours, theirs):
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def compare(name, workers, options):
    pairs = [pair for pair in WORKLOADS[name].pairs if all(module_of(contender) in workers for contender in pair)]
    results = {contender: [] for pair in pairs for contender in pair}
    for _ in range(options.repeats):
        for contender, runs in results.items():
            runs.append(
                workers[module_of(contender)].submit(measure, name, contender, options.device, options.scale).result()
            )
    updates = {run["updates"] for runs in results.values() for run in runs}
    if len(updates) > 1:
        sys.exit(f"{name}: the contenders made different numbers of updates: {updates}")
    for pair in pairs:
        rates = [[run["rate"] for run in results[contender]] for contender in pair]
        firsts = " / ".join(f"{results[contender][0]['first']:.2f}" for contender in pair)
        row(name, *pair, " / ".join(f"{median(rate):,.0f}" for rate in rates), ratio(*rates), firsts)


def compare_command_lines(options):
    commands = ["sb3_incremental", "train", "--algo", "incremental_dqn"], ["rl_zoo3.train", "--algo", "dqn"]
    for label, env, steps in [("start-up", "CartPole-v1", 1), ("Acrobot", "Acrobot-v1", 20_000)]:
        seconds = [[], []]
        for _ in range(options.repeats):
            for command, times in zip(commands, seconds, strict=True):
                flags = [
                    "--env",
                    env,
                    "-n",
                    str(steps),
                    "--seed",
                    "0",
                    "--device",
                    options.device,
                    "--num-threads",
                    str(options.threads),
                ]
                with tempfile.TemporaryDirectory() as folder:
                    start = time.perf_counter()
                    subprocess.run(
                        [sys.executable, "-m", *command, *flags, "-f", folder], check=True, capture_output=True
                    )
                    times.append(time.perf_counter() - start)
        whole = " / ".join(f"{median(times):.1f} s" for times in seconds)
        row(f"command line, {label}", "sb3-incremental train", "rl_zoo3.train", whole, ratio(*seconds[::-1]), "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=[*WORKLOADS, *EXTRAS], default=[*WORKLOADS, *EXTRAS], metavar="WORKLOAD"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the length of every workload")
    options = parser.parse_args()
    modules = [
        "sb3_incremental",
        "stable_baselines3",
        "sb3_contrib",
        *["sbx"] * bool(find_spec("sbx") and options.device == "cpu"),
    ]
    workers = {
        module: ProcessPoolExecutor(1, get_context("spawn"), start_worker, (options.threads,)) for module in modules
    }
    print(
        "Import:",
        ", ".join(
            f"{module} {worker.submit(import_seconds, module).result():.1f} s" for module, worker in workers.items()
        ),
        end="\n\n",
    )
    row("Workload", "Ours", "Peer", "Per second", "Ratio, median (range)", "First stretch, s")
    row(*["---"] * 6)
    for name in options.only:
        if name == "command-line":
            compare_command_lines(options)
        elif name == "replay":
            print("", *workers["sb3_incremental"].submit(measure_replay).result(), sep="\n")
        else:
            compare(name, workers, options)


if __name__ == "__main__":
    main()
