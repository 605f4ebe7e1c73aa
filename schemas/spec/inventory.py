"""What a node offers."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Count

MAX_GPUS = 256


class Gpu(Struct, frozen=True, omit_defaults=True):
    """One GPU that a node offers."""

    index: Count
    """The node's own number for the GPU, in PCI bus order. The offered indices need not be consecutive."""
    uuid: str
    model: str
    memory_bytes: Count | None = None
    healthy: bool = True
    taken: bool = False
    """True if a process outside Rota is using the GPU."""


class Inventory(Struct, omit_defaults=True):
    """The resources and capabilities that a node offers."""

    cpu_millis: Count
    memory_bytes: Count
    gpus: Annotated[list[Gpu], Meta(max_length=MAX_GPUS)] = []
    labels: dict[str, str] = {}
    address: str = "127.0.0.1"
    """The node's address for other ranks, and for users of a job's `ports`."""
    docker: bool = False
    containers: list[str] = []
    """Running containers that jobs may name. Replicas of one service repeat its name; each takes one job."""
    outputs: str = ""
    """The folder for outputs of experiments that name none."""
    version: str = ""
    streams_files: bool = False
    """Whether the agent knows the orders that came after release 0.1, which an older one cannot decode."""
    ends_at: float | None = None
    """For a temporary node, such as one in a Slurm allocation, the Unix time by which its jobs must have ended."""
    leaving: bool = False
    """Whether a temporary node has begun to leave the cluster."""

    def is_outlasted(self, ends_by: float) -> bool:
        """Whether a job whose time limit falls then would outlast the node. One with no limit is not known to."""
        return self.ends_at is not None and self.ends_at < ends_by < math.inf

    @property
    def lacks_hooks(self) -> bool:
        """Whether the node's agent predates the keys of `needs_hooks`. A simulated node has no version."""
        return bool(self.version) and not self.streams_files
