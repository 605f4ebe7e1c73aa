"""What a node costs: idle, while sampling 100 jobs, and while shipping output.

A real agent and keeper run against real Kafka, with this process in the scheduler's place.
"""

import tempfile
import time
from pathlib import Path

import psutil

from rota.agents.keeper.launch import keeper_pid
from rota.streams.kafka import topics
from tests.support.brokers import Brokers
from tests.support.node import Node

MB = 1_000_000
WATCH_SECONDS = 12.0
SAMPLED_JOBS = 100
OUTPUT_BYTES = (50 * MB, 400 * MB)
LINE = "epoch 12 step 3456 loss 0.123456 accuracy 0.987654 rate 0.000100 elapsed 00:12:34"


class Meter:
    """Measures the CPU and memory of the agent and its keeper together, without their tasks."""

    def __init__(self, node: Node) -> None:
        self._processes = [psutil.Process(node.process.pid), psutil.Process(keeper_pid(node.state))]

    def memory_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self._processes)

    def share_of_a_core(self) -> float:
        before = self.cpu_seconds()
        time.sleep(WATCH_SECONDS)
        return (self.cpu_seconds() - before) / WATCH_SECONDS

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)


class UnreadLogs(Node):
    """A node whose logs the benchmark does not read back, so that reading them does not compete for the CPU."""

    def readers(self):
        return {topic: handle for topic, handle in super().readers().items() if topic != topics.LOGS}


def ship(node: Node, meter: Meter, size: int) -> tuple[float, int]:
    """The shipping rate in bytes per second, from the order to Kafka's last confirmation, and the peak memory."""
    began, peak = time.monotonic(), 0
    job = node.run(f"yes '{LINE}' | head -c {size}")
    while job.key in node.wanted or any((node.state / "private" / "logs").iterdir()):
        peak = max(peak, meter.memory_bytes())
        time.sleep(0.02)
    if job.ended().log_bytes != size:
        raise SystemExit(f"The log is not whole: {job.ended()}")
    return size / (time.monotonic() - began), peak


def show(what: str, figure: str, target: str) -> None:
    print(f"{what:<44}{figure:>12}   {target}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Brokers(Path(folder)) as brokers:
        kafka = brokers.fresh()
        with UnreadLogs(kafka, folder, "--sample-seconds", 2) as node:
            meter = Meter(node)
            show("Idle agent and keeper, CPU", f"{meter.share_of_a_core():.2%}", "under 1% of a core")
            show("Idle agent and keeper, memory", f"{meter.memory_bytes() / MB:.0f} MB", "under 100 MB")

            jobs = [node.run("echo up; sleep 300; true") for _ in range(SAMPLED_JOBS)]
            node.until(lambda: node.samples and len(node.samples[-1].ranks) == SAMPLED_JOBS)
            show(
                f"Sampling {SAMPLED_JOBS} running jobs, CPU",
                f"{meter.share_of_a_core():.2%}",
                "under 5% of a core",
            )
            for job in [job.stop() for job in jobs]:
                job.ended()

            for size in OUTPUT_BYTES:
                before = meter.cpu_seconds()
                rate, peak = ship(node, meter, size)
                show(f"Shipping {size // MB} MB of output", f"{rate / MB:.0f} MB/s", "20 MB/s or more")
                show("  peak memory meanwhile", f"{peak / MB:.0f} MB", "the same for both sizes")
                show(
                    "  their CPU time for each MB",
                    f"{(meter.cpu_seconds() - before) * 1000 * MB / size:.1f} ms",
                    "",
                )


if __name__ == "__main__":
    main()
