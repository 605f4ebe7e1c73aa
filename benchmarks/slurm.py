"""Rota's Slurm commands beside `rota ls`, and an array of trivial tasks beside Debian's Slurm on loopback.

python -m benchmarks.slurm [--tasks N]
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import slurm_shell
from tests.support.cluster import ROTA, Cluster
from tests.support.real_slurm import RealSlurm

CPUS = len(os.sched_getaffinity(0))
ROUNDS = 30
QUEUED_JOBS = 20
TARGET = 10
SLURMS = {
    "Slurm": (),
    # With no delay between scheduling passes.
    "Slurm, tuned": ("SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1",),
}


def seconds_of(command, env, folder):
    began = time.perf_counter()
    subprocess.run(command, env=env, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def array_seconds(env, folder, tasks):
    """From submission until squeue is empty. `sbatch --wait` would add up to 32 s of its own polling to Slurm's."""
    folder.mkdir()
    began = time.perf_counter()
    seconds_of(["sbatch", f"--array=1-{tasks}", "--wrap=true"], env, folder)
    while subprocess.run(["squeue", "--noheader"], env=env, check=True, capture_output=True).stdout:
        time.sleep(1)
    seconds = time.perf_counter() - began
    if len(os.listdir(folder)) != tasks:
        raise SystemExit(f"Only {len(os.listdir(folder))} of {tasks} tasks ran.")
    return seconds


def compare_commands(env, folder):
    held = ["sbatch", "--hold", "--wrap=true"]
    for _ in range(QUEUED_JOBS):
        seconds_of(held, env, folder)
    commands = {"rota ls": [*ROTA, "ls"], "squeue": ["squeue"], "sbatch": held}
    times = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, command in commands.items():
            times[name].append(seconds_of(command, env, folder))
    medians = {name: statistics.median(each) for name, each in times.items()}
    for name, median in medians.items():
        print(f"{name:14}{1000 * median:7.0f} ms{median / medians['rota ls']:7.2f} of rota ls", flush=True)
    subprocess.run(["scancel", "--me"], env=env, check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--rota-only", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Cluster(folder / "cluster", "--cpus", str(CPUS)) as cluster:
            env = cluster.env | slurm_shell.install(cluster)
            compare_commands(env, folder)
            ours = array_seconds(env, folder / "Rota", args.tasks)
        print(f"{args.tasks:,} tasks on {CPUS} CPUs\n{'Rota':14}{ours:7.1f} s", flush=True)
        for name, settings in ({} if args.rota_only else SLURMS).items():
            with RealSlurm(*settings, cpus=CPUS, nodes=["n1"]) as slurm:
                theirs = array_seconds(slurm.env, folder / name, args.tasks)
            print(
                f"{name:14}{theirs:7.1f} s{theirs / ours:7.1f} times as long; the target is {TARGET}",
                flush=True,
            )


if __name__ == "__main__":
    main()
