"""What a node offers."""

import math
import re
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Count, Name
from rota.schemas.base.ids import is_name
from rota.schemas.base.units import quote

MAX_GPUS = 256
MAX_DRIVER_CHARACTERS = 80
MAX_NOTE_CHARACTERS = 500
MAX_RESOURCES = 64
_BUILT_IN = {"cpu": "cpus", "cpus": "cpus", "gpu": "gpus", "gpus": "gpus", "memory": "memory"}

Note = Annotated[str, Meta(max_length=MAX_NOTE_CHARACTERS)]
Counts = Annotated[dict[Name, Count], Meta(max_length=MAX_RESOURCES)]
"""Amounts of countable resources, such as FPGAs or licences, by name."""
Link = tuple[Count, Count, Count]
"""Two GPUs' indices, the lower first, and a score for the connection between them. Higher is faster."""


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
    fault: Note = ""
    """Why the GPU is not healthy, such as `Xid 79`, if that is known."""
    taken_by: Note = ""
    """What has taken the GPU, such as `python (pid 4242, account ada)`."""

    @property
    def label(self) -> str:
        return f"GPU {self.index} ({self.model}, {self.uuid})"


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
    resources: Counts = {}
    gpu_links: Annotated[tuple[Link, ...], Meta(max_length=MAX_GPUS**2 // 2)] = ()
    """Empty if all pairs of GPUs are connected alike."""
    failed_check: Note = ""
    """If not empty, the node's `health_check` fails, with this output."""

    def is_outlasted(self, ends_by: float) -> bool:
        """Whether a job whose time limit falls then would outlast the node. One with no limit is not known to."""
        return self.ends_at is not None and self.ends_at < ends_by < math.inf

    @property
    def lacks_hooks(self) -> bool:
        """Whether the node's agent predates the keys of `needs_hooks`. A simulated node has no version."""
        return bool(self.version) and not self.streams_files


def parse_counts(texts: Iterable[str]) -> dict[str, int]:
    """Parse countable resources, such as `fpga=2` or `matlab=4,ansys=2`. Raises ValueError."""
    counts: dict[str, int] = {}
    for item in (item.strip() for text in texts for item in text.split(",")):
        match = re.fullmatch(r"(\S+?) *[=:] *([0-9]{1,9})", item)
        if not match or not is_name(match[1]):
            raise ValueError(f"{quote(item)} is not a name with a whole number; write it like fpga=2")
        if counts.setdefault(resource_name(match[1]), int(match[2])) != int(match[2]):
            raise ValueError(f"{match[1]} is given two amounts; keep one")
    if len(counts) > MAX_RESOURCES:
        raise ValueError(f"there are over {MAX_RESOURCES} resources; use fewer")
    return counts


def resource_name(typed: str) -> str:
    """A countable resource's name, in which case does not matter. Raises ValueError for one of Rota's own."""
    if key := _BUILT_IN.get(name := typed.lower()):
        raise ValueError(f"{name} is not a resource of your own; use `{key}`")
    return name
