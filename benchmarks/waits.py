"""Waits on jobs from Microsoft's Philly trace (Jeon et al., USENIX ATC 2019), against first come, first served.

The scheduler is told no duration, estimate or time limit. A job of more than 8 GPUs is a gang of whole nodes.
The baseline and the checker share no code with the scheduler.
"""

import argparse
import csv
import heapq
import resource
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from rota.scheduler.simulator.trace import Placement, Trace
from rota.schemas.spec.experiment import GroupSpec, Launch, Shape, TaskSpec
from rota.schemas.spec.inventory import Gpu, Inventory
from rota.specfile.formats.traces import TraceJob

NODE_GPUS = 8


class Job(NamedTuple):
    """A job of the trace, with times in the trace's own unit."""

    submit: int
    number: int
    duration: int
    user: str
    ranks: int
    gpus: int
    """The number of GPUs of each rank."""


def read_jobs(path: Path) -> list[Job]:
    jobs = []
    with path.open() as file:
        for number, row in enumerate(csv.DictReader(file)):
            gpus = int(row["num_gpu"])
            size = max(1, -(-gpus // NODE_GPUS)), min(gpus, NODE_GPUS)
            jobs.append(Job(int(row["submit_time"]), number, int(row["duration"]), row["user"], *size))
    return sorted(jobs)


def first_come_first_served(jobs: list[Job], nodes: int) -> list[float]:
    """Each job's start time under strict FIFO, where each job takes the fullest nodes that fit it."""
    free = [NODE_GPUS] * nodes
    ends: list[tuple[int, int, int]] = []
    starts, now = [], 0
    for job in jobs:
        now = max(now, job.submit)
        while True:
            while ends and ends[0][0] <= now:
                _, node, gpus = heapq.heappop(ends)
                free[node] += gpus
            fitting = sorted((left, node) for node, left in enumerate(free) if left >= job.gpus)
            if len(fitting) >= job.ranks:
                break
            now = ends[0][0]
        for _, node in fitting[: job.ranks]:
            free[node] -= job.gpus
            heapq.heappush(ends, (now + job.duration, node, job.gpus))
        starts.append(float(now))
    return starts


def rota(jobs: list[Job], nodes: int, unit_seconds: float = 60, by_user: bool = True) -> list[float]:
    inventory = Inventory(64_000, 512 << 30, [Gpu(n, f"GPU-{n}", "GPU") for n in range(NODE_GPUS)])
    launch = Launch([TaskSpec("main", "")])
    specs = {job[-2:]: GroupSpec(launch, Shape(gpus=job.gpus, ranks=job.ranks)) for job in jobs}
    trace = Trace(
        {f"node{number:03}": inventory for number in range(nodes)},
        [
            TraceJob(
                str(n),
                job.submit * unit_seconds,
                job.duration * unit_seconds,
                specs[job[-2:]],
                job.user * by_user,
            )
            for n, job in enumerate(jobs)
        ],
    )
    trace.play()
    return checked_starts(jobs, trace.placements, unit_seconds)


def checked_starts(jobs: list[Job], placements: list[Placement], unit_seconds: float) -> list[float]:
    """Each job's start time.

    Raises unless every job ran once, in full, after its submission and on its own GPUs.
    """
    if Counter(each.name for each in placements) != Counter(map(str, range(len(jobs)))):
        raise ValueError("a job did not run exactly once")
    starts = [0.0] * len(jobs)
    busy_until: dict[tuple[str, int], float] = {}
    for each in sorted(placements, key=lambda each: each.start):
        job, start = jobs[int(each.name)], each.start / unit_seconds
        devices = {(rank.node, index) for rank in each.ranks for index in rank.gpus if index < NODE_GPUS}
        overlap = any(busy_until.get(device, 0) > start + 1e-6 for device in devices)
        if overlap or start < job.submit or len(devices) != job.ranks * job.gpus:
            raise ValueError(f"job {job.number} was placed wrongly")
        busy_until |= dict.fromkeys(devices, start + job.duration)
        starts[int(each.name)] = start
    return starts


def figures(jobs: list[Job], starts: list[float]) -> tuple[float, float]:
    """The mean wait of all jobs, and the worst wait among jobs of 8 GPUs or more."""
    waits = [(start - job.submit, job.ranks * job.gpus) for job, start in zip(jobs, starts, strict=True)]
    return statistics.fmean(wait for wait, _ in waits), max(wait for wait, gpus in waits if gpus >= NODE_GPUS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds trace_job_Philly_SLO.csv")
    parser.add_argument("--nodes", type=int, default=150)
    parser.add_argument(
        "--unit-seconds", type=float, default=60, help="the trace's times appear to be minutes"
    )
    parser.add_argument("--one-user", action="store_true", help="leave out fair share")
    options = parser.parse_args()
    jobs = read_jobs(options.folder / "trace_job_Philly_SLO.csv")
    base_mean, base_worst = figures(jobs, first_come_first_served(jobs, options.nodes))
    began = time.process_time()
    starts = rota(jobs, options.nodes, options.unit_seconds, not options.one_user)
    seconds = time.process_time() - began
    mean, worst = figures(jobs, starts)
    print("                      in order     Rota   ratio   must    goal")
    print(f"mean wait             {base_mean:8.1f} {mean:8.1f}   {mean / base_mean:.3f}   0.50    0.25")
    print(f"worst, 8 GPUs or more {base_worst:8.0f} {worst:8.0f}   {worst / base_worst:.3f}   1.25    1.00")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(jobs):,} jobs in {seconds:.1f} s of CPU (target 60), peak memory {peak:.0f} MB (target 500)")


if __name__ == "__main__":
    main()
