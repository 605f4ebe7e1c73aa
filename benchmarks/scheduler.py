"""The processor at scale, through real Kafka, with STAND-IN nodes that start nothing, and with no gateway.

python -m benchmarks.scheduler                      # 1,000 nodes, a million queued jobs, 20 s of work
python -m benchmarks.scheduler --finished 1000000   # the restart after a million finished jobs
"""

import argparse
import multiprocessing
import re
import statistics
import tempfile
import time
import uuid
from pathlib import Path

import psutil

from benchmarks import standins
from rota.schemas import codec
from rota.schemas.commands import Command, Submit
from rota.schemas.grid import Copies
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import COMMANDS, JOURNAL
from tests.support.brokers import Brokers
from tests.support.processors import ADMIN, Processor, spec
from tests.support.waiting import until


class Probe:
    """Submits, and watches the journal's bytes: decoding every fact would take a core from the processor."""

    def __init__(self, kafka):
        self._producer, self._tail = Producer(kafka), Tail(kafka, JOURNAL)
        self.ended = self.joined = 0
        self._timeline = re.search(rb'"timeline":"(\w+)"', self.wait_for(b'"timeline.started'))[1].decode()

    def close(self):
        self._producer.close()
        self._tail.close()

    def read(self, timeout_s=0.2):
        values = [record.value for record in self._tail.read(timeout_s)]
        self.ended += sum(value.count(b"attempt.ended.v1") for value in values)
        self.joined += sum(value.count(b"node.joined.v1") for value in values)
        return values

    def wait_for(self, *texts):
        """The record that holds the last text, once records have held each in turn."""
        wanted, deadline = list(texts), time.monotonic() + 120
        while time.monotonic() < deadline:
            for value in self.read():
                if wanted[0] in value and wanted.pop(0) and not wanted:
                    return value
        raise TimeoutError(f"the journal never held {wanted[0]}")

    def submit(self, **group):
        """Seconds from sending to reading the outcome."""
        command = Command(uuid.uuid4().hex, self._timeline, time.time(), ADMIN, Submit(spec(**group)))
        began = time.perf_counter()
        self._producer.send(COMMANDS, codec.encode(command))
        self.wait_for(command.id.encode())
        return time.perf_counter() - began

    def rest(self, seconds):
        deadline = time.monotonic() + seconds
        while (left_s := deadline - time.monotonic()) > 0:
            self.read(left_s)


def cpu_s(process):
    return sum(process.cpu_times()[:2])


def row(name, figure, target=""):
    print(f"{name:52} {figure:>34}   {target}", flush=True)


def measure_idle(probe, parts):
    before = {name: cpu_s(process) for name, process in parts.items()}
    probe.rest(5)
    for name, process in parts.items():
        share = (cpu_s(process) - before[name]) / 5
        row(f"Idle {name}", f"{share:.1%} of a core, {process.memory_info().rss / 1e6:.0f} MB")
    waits_s = [probe.rest(0.02) or probe.submit() for _ in range(100)]
    row("A submission when idle, to its outcome", f"median {statistics.median(waits_s) * 1000:.1f} ms")


def measure_load(probe, parts, options):
    probe.submit(grid=[Copies(options.queued + options.finished)])
    probe.rest(2)
    before = {name: cpu_s(process) for name, process in parts.items()}
    began, ended, waits_s = time.monotonic(), probe.ended, []
    while time.monotonic() < began + options.seconds or probe.ended < options.finished:
        waits_s.append(probe.submit())
        probe.rest(0.05)
    jobs, elapsed_s = probe.ended - ended, time.monotonic() - began
    row("Jobs from placed to ended", f"{jobs / elapsed_s:,.0f} a second", "must 2,000; goal 5,000")
    for name, process in parts.items():
        cost_us = (cpu_s(process) - before[name]) / jobs * 1e6
        figure = f"{cost_us:.0f} µs a job, {process.memory_info().rss / 1e6:.0f} MB"
        row(f"Cost in the {name}", figure, "under 1 GB" if name == "processor" else "")
    p99_s = statistics.quantiles(waits_s, n=100, method="inclusive")[98]
    figure = f"median {statistics.median(waits_s) * 1000:.0f} ms, p99 {p99_s * 1000:.0f} ms"
    row(f"A submission under that load ({len(waits_s)})", figure, "p99: must 250 ms; goal 50")


def measure_restart(probe, processor):
    row("Facts not yet exported", f"{processor.metric('export_lag_facts') or 0:,.0f}")
    finished, began = probe.ended, time.monotonic()
    processor.kill()
    processor.start()
    probe.wait_for(b'"claim.v1"', b"attempt.placed.v1")
    name = f"kill -9 to scheduling, after {finished:,} finished jobs"
    row(name, f"{time.monotonic() - began:.1f} s", "after a million: must 10 s; goal 3")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--cpus", type=int, default=4, help="of each node")
    parser.add_argument("--queued", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--finished", type=int, default=0, help="go on until this many jobs have ended")
    options = parser.parse_args()
    print(f"{options.nodes:,} stand-in nodes of {options.cpus} CPUs, {options.queued:,} queued jobs")
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, Brokers(Path(folder)) as brokers:
        kafka, stop = brokers.fresh(), spawning.Event()
        processor = Processor(kafka, Path(folder))
        nodes = spawning.Process(target=standins.serve, args=(kafka, options.nodes, options.cpus, stop))
        try:
            probe = Probe(kafka)
            until(lambda: processor.metric("export_lag_facts") == 0)
            parent = psutil.Process(processor.process.pid)
            broker = psutil.Process(brokers.processes[0].pid)
            parts = {"processor": parent, "exporter": parent.children()[0], "broker": broker}
            measure_idle(probe, parts)
            nodes.start()
            until(lambda: probe.read() is None or probe.joined >= options.nodes, interval=0)
            measure_load(probe, parts | {"stand-ins": psutil.Process(nodes.pid)}, options)
            measure_restart(probe, processor)
            probe.close()
        finally:
            stop.set()
            processor.kill()
            if nodes.is_alive():
                nodes.join()


if __name__ == "__main__":
    main()
