"""Times our agents and their peers alternately, and prints the ratios of their speeds.

Each library runs in its own process, on the same cores and with as many threads. SBX takes part if it is installed.
"""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context
from statistics import median

import gymnasium as gym
import psutil
from timing import time_command, time_contender, time_env, time_import
from workloads import QUICK, WORKLOADS, library_of

COMMAND_LINE = "command-line"
COLUMNS = ["Workload", "Ours", "Peer", "Per second", "Ratio", "The env's cap", "Without the env", "First stretch, s"]


def start_worker(threads):
    os.environ["OMP_NUM_THREADS"] = str(threads)
    # JAX and the emulator have thread pools of their own.
    if hasattr(psutil.Process, "cpu_affinity"):
        process = psutil.Process()
        process.cpu_affinity(process.cpu_affinity()[-threads:])


def speed_ratio(our_seconds, their_seconds):
    """The median and the range over the rounds."""
    ratios = [theirs / ours for ours, theirs in zip(our_seconds, their_seconds, strict=True)]
    return f"{median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"


def print_row(*cells):
    padded = [*cells] + [""] * (len(COLUMNS) - len(cells))
    print("| " + " | ".join(padded) + " |", flush=True)


def compare(name, workers, options):
    workload = WORKLOADS[name]
    pairs = [(ours, peer) for ours, peer in workload.pairs if library_of(peer) in workers]
    timings = {contender: [] for pair in pairs for contender in pair}
    shares_env = workload.task == "learn" and workload.env in gym.registry
    env_seconds = []
    for _ in range(options.repeats):
        for contender, rounds in timings.items():
            worker = workers[library_of(contender)]
            rounds.append(worker.submit(time_contender, name, contender, options.device, options.scale).result())
        if shares_env:
            env_seconds.append(workers["stable_baselines3"].submit(time_env, name).result())
    updates = {timing.updates for rounds in timings.values() for timing in rounds}
    if workload.is_equal_work and len(updates) > 1:
        sys.exit(f"{name}: the contenders made different numbers of updates: {updates}")
    for ours, peer in pairs:
        print_row(name, ours, peer, *describe(timings[ours], timings[peer], env_seconds))


def describe(our_timings, their_timings, env_seconds):
    ours = [timing.seconds for timing in our_timings]
    theirs = [timing.seconds for timing in their_timings]
    rates = f"{1 / median(ours):,.0f} / {1 / median(theirs):,.0f}"
    firsts = f"{our_timings[0].first_seconds:.2f} / {their_timings[0].first_seconds:.2f}"
    cap = ""
    without_env = ""
    if env_seconds:
        env = median(env_seconds)
        cap = f"{median(theirs) / env:.1f}×"
        without_env = f"{(median(theirs) - env) / (median(ours) - env):.2f}×"
    return rates, speed_ratio(ours, theirs), cap, without_env, firsts


def time_training(arguments):
    with tempfile.TemporaryDirectory() as folder:
        return time_command(arguments, folder)


def compare_command_lines(label, env, steps, options):
    flags = ["--env", env, "-n", str(steps), "--seed", "0"]
    flags += ["--device", options.device, "--num-threads", str(options.threads)]
    ours = []
    theirs = []
    for _ in range(options.repeats):
        ours.append(time_training(["sb3_incremental", "train", "--algo", "incremental_dqn", *flags]))
        theirs.append(time_training(["rl_zoo3.train", "--algo", "dqn", *flags]))
    seconds = f"{median(ours):.1f} s / {median(theirs):.1f} s"
    print_row(f"command line, {label}", "sb3-incremental train", "rl_zoo3.train", seconds, speed_ratio(ours, theirs))


def parse_arguments():
    names = [*WORKLOADS, COMMAND_LINE]
    parser = argparse.ArgumentParser(description=__doc__)
    subset = parser.add_mutually_exclusive_group()
    subset.add_argument("--only", nargs="+", choices=names, default=names, metavar="WORKLOAD", help=", ".join(names))
    subset.add_argument(
        "--quick", dest="only", action="store_const", const=QUICK, help="small networks and predict, in five minutes"
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1, help="multiplies the length of every workload")
    return parser.parse_args()


def main():
    options = parse_arguments()
    libraries = ["sb3_incremental", "stable_baselines3", "sb3_contrib"]
    if find_spec("sbx") and options.device == "cpu":
        libraries.append("sbx")
    workers = {}
    for library in libraries:
        workers[library] = ProcessPoolExecutor(1, get_context("spawn"), start_worker, (options.threads,))
        print(f"Importing {library}: {workers[library].submit(time_import, library).result():.1f} s")
    print()
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for name in options.only:
        if name == COMMAND_LINE:
            compare_command_lines("start-up", "CartPole-v1", 1, options)
            compare_command_lines("Acrobot", "Acrobot-v1", 20_000, options)
        else:
            compare(name, workers, options)


if __name__ == "__main__":
    main()
