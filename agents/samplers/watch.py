"""The sampler's state for one rank."""

import time
from pathlib import Path

from msgspec import Struct, field

from rota.agents.samplers.container import ContainerMeter
from rota.agents.samplers.job_metrics import Progress
from rota.agents.samplers.process import ProcessTree
from rota.schemas.messages.samples import RankGpuReading


class Totals(Struct, omit_defaults=True):
    """The figures that cannot be read again from a rank's processes, and so are saved for the agent's next start."""

    progress: Progress = field(default_factory=Progress)
    gpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


class Watch(Struct, eq=False):
    """A rank that is being sampled. Before each sample, the agent sets its `container` or its `pids`."""

    job: str
    attempt: int
    rank: int
    gpus: list[int]
    gpu_millis: int
    metrics_file: Path
    totals: Totals
    began: float = field(default_factory=time.monotonic)
    pids: list[int] = []
    container: str | None = None
    memory_bytes: int | None = None
    """The rank's memory use at the last sample."""
    gpu_readings: list[RankGpuReading] = []
    """The rank's own use of each of its GPUs at the last sample."""
    tree: ProcessTree | None = None
    meter: ContainerMeter | None = None
    """`meter` and `tree` are created at the first sample, so a job that ends before it needs neither."""

    @property
    def key(self) -> str:
        return f"{self.job} {self.attempt} {self.rank}"

    @property
    def cpu_seconds(self) -> float | None:
        """The CPU time sampled so far. None before the first reading."""
        if self.totals.peak_memory_bytes is None:
            return None
        return sum(source.cpu_seconds for source in (self.tree, self.meter) if source is not None)

    def record_memory(self, memory_bytes: int | None) -> None:
        self.memory_bytes = memory_bytes
        if memory_bytes is not None:
            self.totals.peak_memory_bytes = max(memory_bytes, self.totals.peak_memory_bytes or 0)
