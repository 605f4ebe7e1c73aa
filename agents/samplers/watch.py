"""One rank under the sampler's eye."""

import time
from pathlib import Path

from msgspec import Struct, field

from rota.agents.samplers.container import Meter
from rota.agents.samplers.job_metrics import Progress
from rota.agents.samplers.process import Tree


class Totals(Struct, omit_defaults=True):
    """What cannot be read again from a rank's processes, and so is saved for the agent's next start."""

    progress: Progress = field(default_factory=Progress)
    gpu_seconds: float | None = None
    peak_memory_bytes: int | None = None


class Watch(Struct, eq=False):
    """Before each sample the agent names the rank's container, or all of its processes."""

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
    """As of the last sample."""
    tree: Tree | None = None
    meter: Meter | None = None
    """This and the tree are made at the first sample, which a short job never meets."""

    @property
    def key(self) -> str:
        return f"{self.job} {self.attempt} {self.rank}"

    @property
    def cpu_seconds(self) -> float | None:
        """None before the first reading."""
        if self.totals.peak_memory_bytes is None:
            return None
        return sum(source.cpu_seconds for source in (self.tree, self.meter) if source is not None)

    def note_memory(self, memory_bytes: int | None) -> None:
        self.memory_bytes = memory_bytes
        if memory_bytes is not None:
            self.totals.peak_memory_bytes = max(memory_bytes, self.totals.peak_memory_bytes or 0)
