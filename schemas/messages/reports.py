"""Reports: what nodes tell the scheduler on `rota.reports`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from rota.schemas.base.bounds import Amount, Count, Digest, Name, Positive, Sentence, Whole
from rota.schemas.base.ids import Reason
from rota.schemas.spec.inventory import Inventory
from rota.schemas.spec.software import Software

HEARTBEAT_SECONDS = 5.0
RESEND_SECONDS = 2.0
MAX_REPORTS_IN_FLIGHT = 2000
MAX_METRICS = 256
MAX_WARNINGS = 16
MAX_LOST_OUTPUTS = 1000

MASTER_PORT = ""
"""The key of the rendezvous port among an attempt's ports. It is empty, so no user's port can have it."""

Metrics = Annotated[dict[str, float], Meta(max_length=MAX_METRICS)]
SelfTest = Literal["passed", "failed", "disk_full"]
Warnings = Annotated[list[Sentence], Meta(max_length=MAX_WARNINGS)]


class Usage(Struct, omit_defaults=True, gc=False):
    """What one rank was measured to use. An unknown reading is None."""

    cpu_seconds: Amount | None = None
    gpu_seconds: Amount | None = None
    """Seconds of GPU time, weighted by the GPU's utilisation."""
    peak_memory_bytes: Count | None = None


class Declined(Struct, omit_defaults=True):
    """Why a node did not start a rank that could start later, or on another node."""

    cause: Literal["no_folder", "inputs_away", "try_again"]
    """`no_folder`: this node lacks the working folder.

    `inputs_away`: the nodes that hold the inputs are unreachable. `try_again`: a transfer failed for a transient
    reason.
    """
    nodes: list[Name] = []
    """For `inputs_away`, the nodes that hold the inputs."""


class OutputSize(Struct, array_like=True, frozen=True, gc=False):
    """What a rank left in its output folder."""

    files: Count
    """The number of files, including folders and links."""
    size: Count


class RankReport(Struct, omit_defaults=True, gc=False):
    """The base of reports about one rank of one attempt."""

    job: str
    """The job's reference, such as `42/train.3`."""
    attempt: Positive
    rank: Count


class PortsChosen(RankReport, tag="ports_chosen.v1"):
    """A rank's ports, sent as soon as its order arrives.

    A gang's other ranks are ordered only after rank 0 sends this.
    """

    ports: Annotated[dict[str, Count], Meta(max_length=256)]


class TaskStarted(RankReport, tag="task_started.v1"):
    """A rank started its task with this number."""

    task: Count
    warnings: Warnings = []
    """Sent with the first task: what the user should know about how the rank was prepared."""
    token: Digest | None = None
    """Sent with the first task of a job with `token`: the hash of the secret that the node made for the rank."""
    software: Software | None = None
    """Sent with the first task of a rank that has an image or a virtual environment."""


class TaskEnded(RankReport, tag="task_ended.v1"):
    """A rank's task with this number ended."""

    task: Count
    exit_code: Whole | None
    """The task's exit code. If a signal ended it, this is 128 plus the signal's number, as in a shell."""
    elapsed: Amount


class RankEnded(RankReport, tag="rank_ended.v1"):
    """A rank ended. Sent once for each rank that was ordered, when its last descendant process has exited."""

    reason: Reason
    exit_code: Whole | None = None
    message: Sentence = ""
    elapsed: Amount = 0.0
    """Seconds that the rank ran, by the node's clock, without paused time."""
    log_bytes: Count = 0
    """The offset at which the rank's log ends, so that readers know when they have it all."""
    usage: Usage = field(default_factory=Usage)
    metrics: Metrics = {}
    line_length: Count = 0
    """After a streak of short jobs, how many jobs the node asks to have prefetched behind each running one."""
    warnings: Warnings = []
    """All of the rank's warnings, including those sent with its first task."""
    outputs: OutputSize | None = None
    """The size of the rank's outputs. None if no task started, or the agent does not measure outputs."""
    declined: Declined | None = None
    """With the reason `declined`: why the node could not start the rank."""
    lost_outputs: Annotated[list[Sentence], Meta(max_length=MAX_LOST_OUTPUTS)] = []
    """With the reason `start_error`: the jobs whose outputs this rank needs as inputs, but which no longer exist."""
    not_finite: Annotated[list[Sentence], Meta(max_length=MAX_METRICS)] = []
    """The metrics whose last value was NaN or infinite. They are not in `metrics`."""
    gpu_fault: Sentence = ""
    """For a rank that did not succeed: the hardware fault of one of its GPUs, with the card's name."""
    self_test: SelfTest | None = None
    """With the reason `start_error`: whether the node could then start a trivial command."""
    takes_successors: bool = False
    """With `line_length`: whether the agent obeys `Start.needs`."""


class OutputsStored(Struct, tag="outputs_stored.v1", omit_defaults=True):
    """The node has copied what an attempt wrote there to the blob store."""

    job: str
    attempt: Positive
    manifest: Digest
    outputs: OutputSize
    final: bool
    """Whether the attempt's ranks on this node had ended."""
    errand: str | None = None
    """The id of the evacuation that made the copy. Without one, the report counts only while the attempt runs."""


class PrefetchReturned(Struct, tag="left_line.v1"):
    """The node returns a prefetched job to the scheduler. It has not started the job, and will not."""

    job: str
    attempt: Positive


class InventoryChanged(Struct, tag="inventory_changed.v1"):
    """The node's inventory changed, as when a GPU becomes unhealthy."""

    inventory: Inventory


class FileOperationDone(Struct, tag="errand_done.v1", omit_defaults=True):
    """The file operation with the id `errand` has ended, with the blob that it uploaded or an error."""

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
    """A node's request for a sync. It is attached to every record until a sync echoes its nonce."""

    nonce: str
    protocol: Count
    starts: Count
    """How many times an agent has started on this state folder. It tells a restart from a second, rival agent."""
    inventory: Inventory
    replaces: str | None = None
    """This process's previous session, if it has reset its state store and so begun a new incarnation."""


class Reports(Struct, tag="reports.v1", omit_defaults=True):
    """One record from a node. With no reports in it, it is a heartbeat."""

    node: Name
    incarnation: Name
    session: Name
    timeline: str
    """The timeline of the last sync that this incarnation accepted. Empty before the first."""
    obeyed: Count
    """Acknowledges orders: the number of the last order that the node has accepted."""
    first: Positive = 1
    """The number of the first report here. Each incarnation counts from 1."""
    reports: list[Report] = []
    hello: Hello | None = None
    credential: str = ""
    """The id of the credential that signed the record. The leader sets it on receipt, whatever a node sent."""


class Tick(Struct, tag="tick.v1"):
    """Sent by the leader to itself through Kafka, each second.

    A node's silence is measured in ticks, so an outage of Kafka or of the leader is not blamed on the node.
    """

    epoch: Count
    number: Count
    position: Count = 0
    """The position of the last accepted fact. Gateways judge the leader's health by this and the next two fields."""
    backlog_seconds: Count = 0
    """How far the leader is behind its inputs."""
    unexported: Count = 0
    """The number of facts that have not yet been exported as public events."""
    version: str = ""
    """The leader's release. Empty if it is too old to say."""
    time: float | None = None
    """The time by the leader's clock, which `rota doctor` compares with Kafka's."""


TICK_SECONDS = 1.0
