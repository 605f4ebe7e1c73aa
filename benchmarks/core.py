"""The scheduler alone, with 1,000 nodes: placements a second, their cost as the queue grows, and memory.

Each case runs in a process of its own. The cluster is full; in each round some jobs end and the real engine
places as many more. Times are CPU time, and include applying the facts and making the nodes' orders.
"""

import argparse
import multiprocessing
import random
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import count

from rota.projections.live.state import State
from rota.scheduler.engine import Engine
from rota.scheduler.forecast import estimate
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.parts import PROTOCOL
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Launch, Shape, TaskSpec
from rota.schemas.spec.grid import Copies
from rota.schemas.spec.inventory import Gpu, Inventory
from rota.schemas.spec.policy import Actor
from rota.streams.memory import collect_garbage_rarely

NODES = 1000
GIB = 1 << 30
LAUNCH = Launch([TaskSpec("main", "true")])
MIXED = [
    *[Shape(4000, 16 * GIB, gpus=1)] * 6,
    *(Shape(2000, 8 * GIB, gpus=1, gpu_millis=share) for share in (250, 500)),
    *(Shape(4000 * gpus, 16 * GIB * gpus, gpus=gpus) for gpus in (2, 4, 8)),
    Shape(32_000, 128 * GIB, gpus=8, ranks=2),
    Shape(8000, 32 * GIB),
]
CASES = ("one grid", "1,000 users", "written out")


def workload(case: str, jobs: int) -> Iterator[tuple[str, ExperimentSpec]]:
    chance = random.Random(1)
    if case == "one grid":
        yield "ada", ExperimentSpec("grid", {"grid": GroupSpec(LAUNCH, MIXED[0], grid=[Copies(jobs)])})
    elif case == "1,000 users":  # each with five grids, of mixed shapes
        for number in range(5000):
            grid = GroupSpec(LAUNCH, chance.choice(MIXED), grid=[Copies(max(1, jobs // 5000))])
            yield f"user{number % 1000}", ExperimentSpec("grid", {"grid": grid})
    else:  # 50 users' groups of 20 jobs, of mixed shapes: 50,000 groups for a million jobs
        for number in range(50):
            groups = {
                f"job{n}": GroupSpec(LAUNCH, chance.choice(MIXED), grid=[Copies(20)])
                for n in range(jobs // 1000)
            }
            yield f"user{number}", ExperimentSpec("groups", groups)


class Cluster:
    """The real engine with `NODES` simulated nodes, on a virtual clock."""

    def __init__(self) -> None:
        self.state = State()
        self.engine = Engine(self.state, epoch=0)
        self.now = 1e9
        self._ids = count()
        self.engine.start_timeline("benchmark", self.now)
        inventory = Inventory(64_000, 512 * GIB, [Gpu(n, f"GPU-{n}", "A100") for n in range(8)])
        for number in range(NODES):
            hello = reports.Hello("nonce", PROTOCOL, 1, inventory)
            self.engine.handle(
                reports.Reports(f"node{number}", "first", "first", "", 0, hello=hello), self.now
            )

    def command(self, user: str, action: commands.Action) -> None:
        actor = Actor(user, "admin")
        self.engine.handle(
            commands.Command(str(next(self._ids)), "benchmark", self.now, actor, action), self.now
        )

    def schedule(self) -> int:
        while self.engine.schedule(self.now):
            pass
        return sum(isinstance(fact, facts.AttemptPlaced) for fact in self.engine.drain().facts)

    def end(self, job: str) -> None:
        attempt = self.state.attempts[job]
        for number, rank in enumerate(attempt.ranks):
            node, about = self.state.nodes[rank.node], (job, attempt.number, number)
            sent: list[reports.Report] = [
                reports.TaskStarted(*about, 0),
                reports.RankEnded(*about, "exit", 0, outputs=reports.OutputSize(0, 0)),
            ]
            if number == 0 and len(attempt.ranks) > 1:
                sent.insert(0, reports.PortsChosen(*about, {reports.MASTER_PORT: 29500}))
            record = reports.Reports(
                node.name, "first", "first", "benchmark", node.ordered, node.taken + 1, sent
            )
            self.engine.handle(record, self.now)


def placing(case: str, queued: int, batch: int, placements: int) -> tuple[float, float, float, float]:
    """Seconds for each placement when filling and when full, seconds for a forecast, and peak megabytes."""
    cluster, chance = Cluster(), random.Random(2)
    for user, spec in workload(case, queued + 8 * NODES):
        cluster.command(user, commands.Submit(spec))
    collect_garbage_rarely()  # as the processor does
    began = time.process_time()
    filled = cluster.schedule()
    filling = (time.process_time() - began) / filled
    placed, spent = 0, 0.0
    while placed < placements:
        for job in chance.sample(list(cluster.state.attempts), batch):
            cluster.end(job)
        cluster.engine.drain()
        cluster.now += batch / 10_000
        began = time.process_time()
        placed += cluster.schedule()
        spent += time.process_time() - began
    began = time.process_time()
    estimate.forecast(cluster.state, cluster.state.experiments[1], cluster.now)
    forecasting = time.process_time() - began
    return filling, spent / placed, forecasting, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def longest_pass(sizes: int) -> float:
    """The CPU seconds of the longest step of scheduling, as groups of that many distinct sizes arrive and run."""
    cluster, chance, steps = Cluster(), random.Random(3), []
    collect_garbage_rarely()

    def schedule() -> None:
        more = True
        while more:
            began = time.process_time()
            more = cluster.engine.schedule(cluster.now)
            steps.append(time.process_time() - began)
        cluster.engine.drain()

    for user in range(50):
        shapes = (
            Shape(chance.randrange(1000, 32_000), chance.randrange(1 << 10, 256 << 10) << 20, gpus=gpus)
            for gpus in chance.choices((0, 1, 2, 4, 8), (1, 6, 2, 1, 1), k=sizes // 50)
        )
        groups = {f"job{n}": GroupSpec(LAUNCH, shape, grid=[Copies(20)]) for n, shape in enumerate(shapes)}
        cluster.command(f"user{user}", commands.Submit(ExperimentSpec("sizes", groups)))
    schedule()
    for _ in range(60):
        for job in chance.sample(list(cluster.state.attempts), 50):
            cluster.end(job)
        cluster.now += 0.1
        schedule()
    return max(steps)


def submit_and_cancel() -> tuple[float, float]:
    """The CPU seconds to submit a million-job grid, and to cancel it while 8,000 of its jobs run."""
    cluster = Cluster()
    began = time.process_time()
    for user, spec in workload("one grid", 1_000_000):
        cluster.command(user, commands.Submit(spec))
    submitting = time.process_time() - began
    cluster.schedule()
    began = time.process_time()
    cluster.command("ada", commands.Cancel(experiment=1))
    cluster.schedule()
    return submitting, time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=50, help="jobs that end between two passes")
    parser.add_argument("--placements", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5, help="each figure is their median")
    options = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        print(
            "With a million queued   placements/s: filling, full   cost against 10,000   memory   a forecast"
        )
        print("target                             10,000   10,000   at most 2x            500 MB")
        for case in CASES:
            runs = [
                [
                    pool.submit(placing, case, queued, options.batch, options.placements).result()
                    for queued in (10_000, 1_000_000)
                ]
                for _ in range(options.rounds)
            ]
            short, long = (
                [statistics.median(each) for each in zip(*size, strict=True)]
                for size in zip(*runs, strict=True)
            )
            print(
                f"{case:32} {1 / long[0]:8,.0f} {1 / long[1]:8,.0f}   {long[1] / short[1]:.2f}x"
                f"{long[3]:20.0f} MB   {long[2] * 1000:.0f} ms",
                flush=True,
            )
        longest_s = statistics.median(
            pool.submit(longest_pass, 50_000).result() for _ in range(options.rounds)
        )
        submitting, cancelling = pool.submit(submit_and_cancel).result()
    print(
        f"The longest step of a pass, with 50,000 distinct sizes: {longest_s * 1000:.0f} ms (target 100 ms)"
    )
    print(
        f"A million-job grid: submitted in {submitting:.4f} s, cancelled in {cancelling:.3f} s (target 1 s each)"
    )


if __name__ == "__main__":
    main()
