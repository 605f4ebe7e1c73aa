"""Take samples of the whole node, and give each rank's usage totals when it ends.

`sample` blocks, and runs on a thread while the agent calls `watch` and `finish`. Those two are very cheap, so a
job that starts and ends between two samples costs almost nothing.
"""

import threading
import time
from collections import defaultdict, deque
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rota.agents.samplers.attribution import Attribution, OutsideLimits
from rota.agents.samplers.checkpoint import Checkpoint
from rota.agents.samplers.container import ContainerMeter, Stats
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.host import HostSampler
from rota.agents.samplers.job_metrics import thin
from rota.agents.samplers.process import ProcessTree, ResourceUse
from rota.agents.samplers.statistics import Statistics
from rota.agents.samplers.steady_text import SteadyText
from rota.agents.samplers.watch import Totals, Watch
from rota.schemas.base import codec
from rota.schemas.messages.parts import MAX_RECORD_BYTES
from rota.schemas.messages.reports import Usage
from rota.schemas.messages.samples import RankGpuReading, RankReading, Sample
from rota.schemas.spec.inventory import Gpu

if TYPE_CHECKING:
    from docker import APIClient

__all__ = ["Sampler", "Watch"]

MAX_POINTS = 1000
"""The most metric points of one rank in one sample. More are downsampled."""
MAX_ENDED_RANKS = 2000
SAMPLES_TO_BE_TAKEN = 2
"""How many samples in a row must show a foreign process before a GPU counts as taken.

One is not enough, because a rank may start or end between the reading of the ranks and that of the device.
"""


class Sampler:
    """Combines readings of the host, the GPUs and every watched rank into one `Sample`."""

    def __init__(
        self,
        node: str,
        interval_s: float,
        gpus: Gpus,
        folder: Path,
        docker: "APIClient | None" = None,
        outside: OutsideLimits | None = None,
    ) -> None:
        self.gpus = gpus
        self._outside = outside or OutsideLimits()
        self.docker = docker
        self._node = node
        self._interval_s = interval_s
        self._host = HostSampler(folder)
        self._checkpoint = Checkpoint(folder / "usage.json")
        self._lock = threading.Lock()
        """Guards the watches, their metrics files and the ended ranks."""
        self._watches: dict[Watch, None] = {}
        self._ended: deque[RankReading] = deque(maxlen=MAX_ENDED_RANKS)
        self._statistics = Statistics()
        self._seen_taken: dict[int, int] = {}
        """By GPU index, how many samples in a row have shown a foreign process."""
        self._taken_by: dict[int, SteadyText] = defaultdict(SteadyText)
        self._sampled_at: float | None = None

    def watch(
        self,
        job: str,
        attempt: int,
        rank: int,
        gpus: list[int],
        gpu_millis: int,
        metrics_file: Path,
        adopted: bool = False,
    ) -> Watch:
        """Start sampling a rank. An `adopted` rank ran before this agent started, and its saved totals continue."""
        watch = Watch(job, attempt, rank, gpus, gpu_millis, metrics_file, Totals())
        if adopted:
            watch.totals = self._checkpoint.pop(watch.key)
        with self._lock:
            self._watches[watch] = None
        return watch

    def finish(
        self, watch: Watch, cpu_seconds: float | None = None, peak_memory_bytes: int | None = None
    ) -> tuple[Usage, dict[str, float]]:
        """Stop sampling a rank, and return its usage and last metrics. Pass the kernel's counts where known."""
        totals = watch.totals
        with self._lock:
            self._watches.pop(watch, None)
            last = RankReading(watch.job, watch.attempt, watch.rank, ended=True)
            last.points = thin(totals.progress.read(watch.metrics_file, last=True), MAX_POINTS)
            last.not_finite = sorted(totals.progress.not_finite)
            if last.points or last.not_finite:
                self._ended.append(last)
        cpu = [seconds for seconds in (cpu_seconds, watch.cpu_seconds) if seconds is not None]
        peaks = [size for size in (peak_memory_bytes, totals.peak_memory_bytes) if size is not None]
        usage = Usage(max(cpu, default=None), totals.gpu_seconds, max(peaks, default=None))
        return usage, totals.progress.metrics

    def offered(self) -> list[Gpu]:
        """The node's GPUs, with their health and whether they are taken, as of the last sample."""
        return [
            replace(gpu, taken=True, taken_by=text) if (text := self._taken_by[gpu.index].text) else gpu
            for gpu in self.gpus.offered()
        ]

    def sample(self, timeline: str, backlog_bytes: int) -> Sample:
        with self._lock:
            watches = list(self._watches)
        sample = Sample(self._node, timeline, time.time(), self._interval_s, self._host.read())
        sample.backlog_bytes = backlog_bytes
        ranks = self._read_ranks(watches)
        self._read_gpus(sample, ranks)
        for watch, reading in ranks.items():
            with self._lock:
                if watch in self._watches:
                    reading.points = thin(watch.totals.progress.read(watch.metrics_file), MAX_POINTS)
                    reading.progress = watch.totals.progress.ratio
                    reading.not_finite = sorted(watch.totals.progress.not_finite)
                    reading.metrics_warning = watch.totals.progress.warning or None
                    sample.ranks.append(reading)
        with self._lock:
            sample.ranks += self._ended
            self._ended.clear()
            totals = {watch.key: watch.totals for watch in self._watches}
        self._checkpoint.save(totals)
        return _fit(sample)

    def _read_ranks(self, watches: list[Watch]) -> dict[Watch, RankReading]:
        stats = self._statistics.read([watch.container for watch in watches if watch.container], self.docker)
        readings = {}
        for watch in watches:
            use = self._read_use(watch, stats)
            watch.record_memory(use.memory_bytes)
            readings[watch] = RankReading(
                watch.job, watch.attempt, watch.rank, *use, container_id=watch.container
            )
        return readings

    def _read_use(self, watch: Watch, stats: dict[str, Stats]) -> ResourceUse:
        if container := watch.container:
            watch.meter = watch.meter or ContainerMeter()
            return watch.meter.read(container, stats.get(container, {}))
        watch.tree = watch.tree or ProcessTree()
        return watch.tree.read(watch.pids)

    def _read_gpus(self, sample: Sample, ranks: dict[Watch, RankReading]) -> None:
        devices = self.gpus.sample()
        sample.gpus = [device.reading for device in devices]
        shares = {device.reading.index: Attribution(device, list(ranks)) for device in devices}
        now = time.monotonic()
        span_s, self._sampled_at = now - (self._sampled_at or now), now
        for index, share in shares.items():
            # The first sample is trusted at once: no rank has just started or ended, and no job may be placed on
            # a GPU that a foreign process uses.
            seen = self._seen_taken.get(index, SAMPLES_TO_BE_TAKEN)
            if (taken_by := share.taken_by(self._outside)) is not None:
                seen = self._seen_taken[index] = seen + 1 if taken_by else 0
                self._taken_by[index].update(taken_by if seen >= SAMPLES_TO_BE_TAKEN else "")
        for watch, reading in ranks.items():
            reading.gpus = [
                shares[index].of(watch) if index in shares else RankGpuReading(index) for index in watch.gpus
            ]
            watch.gpu_readings = reading.gpus
            if loads := [gpu.utilization for gpu in reading.gpus if gpu.utilization is not None]:
                held_s = min(span_s, now - watch.began)
                watch.totals.gpu_seconds = (watch.totals.gpu_seconds or 0.0) + sum(loads) * held_s


def _fit(sample: Sample) -> Sample:
    """Shrink a sample until it fits a Kafka record, halving first its metric points and then its lists."""
    while len(codec.encode(sample)) > MAX_RECORD_BYTES:
        if most := max((len(rank.points) for rank in sample.ranks), default=0):
            for rank in sample.ranks:
                rank.points = thin(rank.points, most // 2)
        else:
            del sample.ranks[len(sample.ranks) // 2 :]
            for gpu in sample.gpus:
                del gpu.processes[len(gpu.processes) // 2 :]
    return sample
