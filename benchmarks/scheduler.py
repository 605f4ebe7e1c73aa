"""The processor at scale, through real Kafka, with STAND-IN nodes that start nothing, and with no gateway.

python -m benchmarks.scheduler                      # 1,000 nodes, a million queued jobs, 20 s of work
python -m benchmarks.scheduler --finished 1000000   # the restart after a million finished jobs
python -m benchmarks.scheduler --ratios             # ten times the jobs, the nodes and the history
"""

import argparse
import contextlib
import multiprocessing
import re
import statistics
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from benchmarks import standins
from benchmarks.processes import cpu_seconds
from rota.schemas.base import codec
from rota.schemas.messages.commands import Command, Submit
from rota.schemas.spec.experiment import MAX_JOBS
from rota.schemas.spec.grid import Copies
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import COMMANDS, JOURNAL
from tests.support.brokers import Brokers
from tests.support.processors import ADMIN, Processor, spec
from tests.support.waiting import until


class Probe:
    """Submits jobs, and searches the journal's raw bytes: decoding every fact would take a core from the processor."""

    def __init__(self, kafka):
        self._producer, self._tail = Producer(kafka), Tail(kafka, JOURNAL)
        self.kafka = kafka
        self.ended = self.joined = self.claims = 0
        self._timeline = re.search(rb'"timeline":"(\w+)"', self.wait_for(b'"timeline.started'))[1].decode()

    def close(self):
        self._producer.close()
        self._tail.close()

    def read(self, timeout_s=0.2):
        values = [record.value for record in self._tail.read(timeout_s)]
        self.ended += sum(value.count(b"attempt.ended.v1") for value in values)
        self.joined += sum(value.count(b"node.joined.v1") for value in values)
        self.claims += sum(b'"claim.v1"' in value[:32] for value in values)
        return values

    def wait_for(self, *texts):
        """Wait for each text in turn to appear in the journal, and return the record that holds the last."""
        wanted, deadline = list(texts), time.monotonic() + 120
        while time.monotonic() < deadline:
            for value in self.read():
                if wanted[0] in value and wanted.pop(0) and not wanted:
                    return value
        raise TimeoutError(f"the journal never held {wanted[0]}")

    def submit(self, **group):
        """Submit an experiment, and return the seconds until its outcome is in the journal."""
        command = Command(uuid.uuid4().hex, self._timeline, time.time(), ADMIN, Submit(spec(**group)))
        began = time.perf_counter()
        self._producer.send(COMMANDS, codec.encode(command))
        self.wait_for(command.id.encode())
        return time.perf_counter() - began

    def rest(self, seconds):
        deadline = time.monotonic() + seconds
        while (left_s := deadline - time.monotonic()) > 0:
            self.read(left_s)


def megabytes(process):
    return round(process.memory_info().rss / 1e6)


def row(name, figure, target=""):
    print(f"{name:52} {figure:>34}   {target}", flush=True)


def measure_idle(probe, parts):
    before = {name: cpu_seconds(process) for name, process in parts.items()}
    probe.rest(5)
    for name, process in parts.items():
        share = (cpu_seconds(process) - before[name]) / 5
        row(f"Idle {name}", f"{share:.1%} of a core, {megabytes(process)} MB")
    waits_s = [probe.rest(0.02) or probe.submit() for _ in range(100)]
    row("A submission when idle, to its outcome", f"median {statistics.median(waits_s) * 1000:.1f} ms")


def measure_load(probe, parts, options):
    work(probe, 2)
    before = {name: cpu_seconds(process) for name, process in parts.items()}
    began, ended = time.monotonic(), probe.ended
    waits_s = work(probe, options.seconds, options.finished)
    jobs, elapsed_s = probe.ended - ended, time.monotonic() - began
    row("Jobs from placed to ended", f"{jobs / elapsed_s:,.0f} a second", "must 4,000; goal 10,000")
    for name, process in parts.items():
        figure = f"{(cpu_seconds(process) - before[name]) / jobs * 1e6:.0f} µs a job, {megabytes(process)} MB"
        row(f"Cost in the {name}", figure, "under 1 GB" if name == "processor" else "")
    p99_s = statistics.quantiles(waits_s, n=100, method="inclusive")[98]
    figure = f"median {statistics.median(waits_s) * 1000:.0f} ms, p99 {p99_s * 1000:.0f} ms"
    row(f"A submission under that load ({len(waits_s)})", figure, "p99: must 250 ms; goal 50")


def work(probe, seconds, finished=0):
    """Keep submitting small experiments at high priority, and return the wait for each outcome."""
    deadline, waits_s = time.monotonic() + seconds, []
    while time.monotonic() < deadline or probe.ended < finished:
        waits_s.append(probe.submit(priority=1))
        probe.rest(0.05)
    return waits_s


def cost_us(probe, processor, jobs):
    before, ended = cpu_seconds(processor), probe.ended
    work(probe, 0, ended + jobs)
    return (cpu_seconds(processor) - before) / (probe.ended - ended) * 1e6


def measure_ratios(brokers, folder, options):
    """Measure how the processor's CPU time per job changes with ten times the nodes, queued jobs or history."""
    nodes, queued, jobs = options.nodes // 10, options.queued // 10, options.queued // 100
    costs = {}
    for name, size in {
        "base": (nodes, queued),
        "nodes": (nodes * 10, queued),
        "jobs": (nodes, queued * 10),
    }.items():
        with running(brokers, folder) as (probe, _, parts), loaded(probe, *size, options.cpus):
            work(probe, 0, jobs)
            costs[name] = cost_us(probe, parts["processor"], jobs * 2)
            if name == "jobs":
                work(probe, 0, jobs * 19)  # from about 2 x `jobs` finished, to about 20 x
                costs["history"] = cost_us(probe, parts["processor"], jobs * 2)
    for name, against in {"nodes": "base", "jobs": "base", "history": "jobs"}.items():
        figure = (
            f"{costs[against]:.0f} to {costs[name]:.0f} µs a job, {costs[name] / costs[against]:.2f} times"
        )
        row(f"Ten times the {name}", figure, "must 1.5; goal 1.1")


def measure_restart(probe, processor):
    row("Facts not yet exported", f"{processor.metric('export_lag_facts') or 0:,.0f}")
    finished, began = probe.ended, time.monotonic()
    processor.kill()
    processor.start()
    probe.wait_for(b'"claim.v1"', b"attempt.placed.v1")
    name = f"kill -9 to scheduling, after {finished:,} finished jobs"
    row(name, f"{time.monotonic() - began:.1f} s", "after a million: must 10 s; goal 3")


def measure_standby(probe, first, folder, seconds):
    """Whether the load makes a standby take over from a leader that is alive, and how soon it replaces a dead one."""
    second = Processor(probe.kafka, folder)
    try:
        second.wait_until_ready()
        probe.rest(5)  # its joining is a rebalance, after which the journal is claimed again
        claims, ended = probe.claims, probe.ended
        probe.rest(seconds)
        figure = f"{probe.claims - claims} in {seconds:g} s and {probe.ended - ended:,} jobs"
        row(f"False failovers, after {claims} claims before", figure, "must 0")
        leader = first if first.metric("leader") else second
        began = time.monotonic()
        leader.kill()
        probe.wait_for(b'"claim.v1"', b"attempt.placed.v1")
        row(
            "kill -9 to the standby's first placement",
            f"{time.monotonic() - began:.1f} s",
            "must 3 s; goal 1",
        )
    finally:
        second.kill()


@contextlib.contextmanager
def running(brokers, folder):
    kafka = brokers.fresh()
    processor = Processor(kafka, folder)
    try:
        with contextlib.closing(Probe(kafka)) as probe:
            until(lambda: processor.metric("export_lag_facts") == 0)
            parent, broker = psutil.Process(processor.process.pid), psutil.Process(brokers.processes[0].pid)
            yield probe, processor, {"processor": parent, "exporter": parent.children()[0], "broker": broker}
    finally:
        processor.kill()


@contextlib.contextmanager
def loaded(probe, nodes, queued, cpus):
    spawning = multiprocessing.get_context("spawn")
    stop = spawning.Event()
    process = spawning.Process(target=standins.serve, args=(probe.kafka, nodes, cpus, stop))
    process.start()
    try:
        until(lambda: probe.rest(0.1) or probe.joined >= nodes, interval=0)
        for first in range(0, queued, MAX_JOBS):
            probe.submit(grid=[Copies(min(MAX_JOBS, queued - first))])
        yield psutil.Process(process.pid)
    finally:
        stop.set()
        process.join()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--cpus", type=int, default=4, help="of each node")
    parser.add_argument("--queued", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--finished", type=int, default=0, help="go on until this many jobs have ended")
    parser.add_argument("--ratios", action="store_true")
    parser.add_argument("--standby", action="store_true", help="then run a standby under the same load")
    options = parser.parse_args()
    print(f"{options.nodes:,} stand-in nodes of {options.cpus} CPUs, {options.queued:,} queued jobs")
    with tempfile.TemporaryDirectory() as folder, Brokers(Path(folder)) as brokers:
        if options.ratios:
            measure_ratios(brokers, Path(folder), options)
            return
        with running(brokers, Path(folder)) as (probe, processor, parts):
            measure_idle(probe, parts)
            queued = options.queued + options.finished
            with loaded(probe, options.nodes, queued, options.cpus) as nodes:
                measure_load(probe, parts | {"stand-ins": nodes}, options)
                measure_restart(probe, processor)
                if options.standby:
                    measure_standby(probe, processor, Path(folder), options.seconds)


if __name__ == "__main__":
    main()
