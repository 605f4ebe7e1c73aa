"""Reports: what nodes tell the scheduler on `rota.reports`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rota.schemas.base.bounds import Amount, Count, Digest, Name, Positive, Sentence, Whole
from rota.schemas.base.ids import Reason
from rota.schemas.spec.inventory import Inventory

HEARTBEAT_SECONDS = 5.0
RESEND_SECONDS = 2.0
MAX_REPORTS_IN_FLIGHT = 2000
MAX_METRICS = 256
MAX_WARNINGS = 16
MAX_LOST_OUTPUTS = 1000

MASTER_PORT = ""
"""The rendezvous port's name among an attempt's ports. No port of a user's can have it."""

Metrics = Annotated[dict[str, float], Meta(max_length=MAX_METRICS)]
Warnings = Annotated[list[Sentence], Meta(max_length=MAX_WARNINGS)]


class Usage(Struct, omit_defaults=True, gc=False):
    """What one rank really used. An unknown reading is None."""

    cpu_seconds: Amount | None = None
    gpu_seconds: Amount | None = None
    """Device time, weighted by utilisation."""
    peak_memory_bytes: Count | None = None


class Declined(Struct, omit_defaults=True):
    """Why a node did not start a rank that could start later, or on another node."""

    cause: Literal["no_folder", "inputs_away", "try_again"]
    """`no_folder`: this node lacks the working folder. `try_again`: a transfer failed for a passing reason."""
    nodes: list[Name] = []
    """For `inputs_away`, the nodes that hold the inputs."""


class OutputSize(Struct, array_like=True, frozen=True, gc=False):
    """What a rank left in its output folder."""

    files: Count
    """Folders and links count too."""
    size: Count


class RankReport(Struct, omit_defaults=True, gc=False):
    job: str
    """The job's reference, such as `42/train.3`."""
    attempt: Positive
    rank: Count


class PortsChosen(RankReport, tag="ports_chosen.v1"):
    """Sent as soon as the order is taken. A gang's other ranks are ordered only once rank 0 has sent it."""

    ports: Annotated[dict[str, Count], Meta(max_length=256)]


class TaskStarted(RankReport, tag="task_started.v1"):
    task: Count
    warnings: Warnings = []
    """With the first task: what the user should know about how the rank was prepared."""


class TaskEnded(RankReport, tag="task_ended.v1"):
    task: Count
    exit_code: Whole | None
    """128 plus the signal's number for a task that a signal ended, as in a shell."""
    elapsed: Amount


class RankEnded(RankReport, tag="rank_ended.v1"):
    """Sent once for each rank that was ordered, when its last descendant has gone."""

    reason: Reason
    exit_code: Whole | None = None
    message: Sentence = ""
    elapsed: Amount = 0.0
    """By the node's own clock, without paused time."""
    log_bytes: Count = 0
    """The offset at which its output ends, so that readers know when they have it all."""
    usage: Usage = field(default_factory=Usage)
    metrics: Metrics = {}
    line_length: Count = 0
    """After a streak of brief jobs, how many the node would like to have waiting behind each."""
    warnings: Warnings = []
    """All of the rank's warnings, including those sent with its first task."""
    outputs: OutputSize | None = None
    """None when no task started, or the agent does not measure outputs."""
    declined: Declined | None = None
    """Set with the reason `declined`."""
    lost_outputs: Annotated[list[Sentence], Meta(max_length=MAX_LOST_OUTPUTS)] = []
    """With the reason `start_error`: references of the jobs whose outputs it needs, which no longer exist."""


class OutputsStored(Struct, tag="outputs_stored.v1", omit_defaults=True):
    """The node has copied what an attempt wrote there to the blob store."""

    job: str
    attempt: Positive
    manifest: Digest
    outputs: OutputSize
    final: bool
    """Whether the attempt's ranks on this node had ended."""
    errand: str | None = None
    """The evacuation that made the copy. Without one, the report counts only while the attempt is under way."""


class PrefetchReturned(Struct, tag="left_line.v1"):
    """The node gives back a job that waited in line. It has not started it, and will not."""

    job: str
    attempt: Positive


class InventoryChanged(Struct, tag="inventory_changed.v1"):
    inventory: Inventory


class FileOperationDone(Struct, tag="errand_done.v1", omit_defaults=True):
    errand: str
    blob: Digest | None = None
    error: Sentence | None = None


Report = (
    PortsChosen
    | TaskStarted
    | TaskEnded
    | RankEnded
    | PrefetchReturned
    | InventoryChanged
    | FileOperationDone
    | OutputsStored
)


class Hello(Struct):
    """Asks for a sync. It rides on every record until a sync echoes its nonce."""

    nonce: str
    protocol: Count
    starts: Count
    """How often an agent has started on this state folder, which tells a restart from a rival."""
    inventory: Inventory
    replaces: str | None = None
    """The session that this same process had before it began a new incarnation."""


class Reports(Struct, tag="reports.v1", omit_defaults=True):
    """One record from a node. With no reports in it, it is a heartbeat."""

    node: Name
    incarnation: Name
    session: Name
    timeline: str
    """Of the last sync that this incarnation took; empty before the first."""
    obeyed: Count
    """The number of the last order that the node has taken in."""
    first: Positive = 1
    """The number of the first report here. Each incarnation counts from 1."""
    reports: list[Report] = []
    hello: Hello | None = None


class Tick(Struct, tag="tick.v1"):
    """Sent by the leader to itself, each second. Silence is counted in these, so an outage blames no node."""

    epoch: Count
    number: Count
    position: Count = 0
    """The last accepted fact. This and the next two are for gateways, which judge the leader's health by ticks."""
    backlog_seconds: Count = 0
    """How far the leader is behind its inputs."""
    unexported: Count = 0
    """Facts that are not yet public events."""


TICK_SECONDS = 1.0
