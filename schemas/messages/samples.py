"""Readings on `rota.resources`, keyed by node. An unknown reading is None; ratios run from 0 to 1."""

from msgspec import Struct


class HostReading(Struct, gc=False):
    """A node's CPU, memory, disk and network usage."""

    cpu_cores: float | None = None
    memory_bytes: int | None = None
    memory_total_bytes: int | None = None
    disk_bytes: int | None = None
    disk_total_bytes: int | None = None
    network_in_bytes_per_second: float | None = None
    network_out_bytes_per_second: float | None = None


class GpuProcess(Struct, gc=False):
    """A process that uses a GPU, and the job that it belongs to, if any."""

    pid: int
    memory_bytes: int | None = None
    job: str | None = None


class GpuReading(Struct, gc=False):
    """One GPU's identity and its current usage."""

    index: int
    uuid: str
    model: str
    healthy: bool = True
    utilization: float | None = None
    memory_bytes: int | None = None
    memory_total_bytes: int | None = None
    memory_utilization: float | None = None
    """The share of time spent reading or writing memory, not how full it is."""
    temperature_celsius: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    minor: int | None = None
    bus_id: str | None = None
    serial: str | None = None
    processes: list[GpuProcess] = []


class RankGpuReading(Struct, gc=False):
    """One rank's own use of a GPU."""

    index: int
    utilization: float | None = None
    memory_bytes: int | None = None
    memory_total_bytes: int | None = None


class MetricPoint(Struct, gc=False):
    """One value of a metric that a job reported."""

    name: str
    value: float
    step: int | None = None


class RankReading(Struct, gc=False):
    """One rank's resource usage, and the progress and metrics that it has reported."""

    job: str
    attempt: int
    rank: int
    cpu_cores: float | None = None
    memory_bytes: int | None = None
    gpus: list[RankGpuReading] = []
    container_id: str | None = None
    progress: float | None = None
    points: list[MetricPoint] = []
    """The metric points that the job has reported since the last sample."""
    ended: bool = False
    """True if the rank has ended, and this reading carries only its last metric points."""
    metrics_warning: str | None = None
    """What has been dropped from the rank's metrics file so far, and why."""
    not_finite: list[str] = []
    """The metrics whose last value, after all of `points`, is NaN or infinite."""


class Sample(Struct, tag="sample.v1", gc=False):
    """All readings of one node at one time. `interval` is the seconds between its samples."""

    node: str
    timeline: str
    time: float
    """The time by the node's clock, which may be wrong. Staleness is judged by the Kafka record's time instead."""
    interval: float
    host: HostReading
    gpus: list[GpuReading] = []
    ranks: list[RankReading] = []
    backlog_bytes: int = 0
    """The size of the output and reports that the node has not yet sent."""


class Latest(Struct, tag="latest.v1", gc=False):
    """A node's latest sample: a value of the latest-resource table, and of its changelog `rota.resources.latest`."""

    received_at: float
    sample: Sample
    gpu_idle_since: dict[int, float] = {}
    """By GPU index, since when each idle GPU has had a measured utilization near zero."""

    def is_stale(self, now: float) -> bool:
        return now - self.received_at > 3 * self.sample.interval + 4
