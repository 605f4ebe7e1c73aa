"""What a node offers."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Count

MAX_GPUS = 256
MAX_DRIVER_CHARACTERS = 80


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
    driver: Annotated[str, Meta(max_length=MAX_DRIVER_CHARACTERS)] | None = None
    """The driver's version. None for a declared GPU, and if the agent is too old to say."""


class JobAccount(Struct, frozen=True, omit_defaults=True):
    """The Unix account under which a node runs jobs. `rota doctor` works out from it what they could read."""

    run_as: str = ""
    uid: int | None = None
    """None under `--run-as submitter`."""
    machine: str = ""
    """The agent's `machine_id`."""
    reads_agent_secrets: bool = False
    """Whether the account is the agent's own, is root, or can become root through Docker."""
    reads_server_secrets: bool = False
    """Whether the agent's ROTA_HOME is a server's, whose secrets the account can read."""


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
    manages_disk: bool = False
    """Whether the agent knows `MeasureDisk`, `CollectDisk` and `RemoveOutputs`, which an older one cannot decode."""
    short_of_disk: Annotated[str, Meta(max_length=1000)] = ""
    """If not empty, the node takes no new work, and this says why: `the disk of /data needs 3G free`."""
    job_account: JobAccount | None = None
    """None if the agent is too old to say."""

    def is_outlasted(self, ends_by: float) -> bool:
        """Whether a job whose time limit falls then would outlast the node. One with no limit is not known to."""
        return self.ends_at is not None and self.ends_at < ends_by < math.inf

    @property
    def lacks_hooks(self) -> bool:
        """Whether the node's agent predates the keys of `needs_hooks`. A simulated node has no version."""
        return bool(self.version) and not self.streams_files
