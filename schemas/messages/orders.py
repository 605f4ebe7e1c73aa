"""Orders: the scheduler's messages to nodes on `rota.orders`, keyed by the node's name."""

from msgspec import Struct

from rota.schemas.base.ids import EntryKind, Reason
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.spec.experiment import Launch, Shape, Workspace


class RankOrder(Struct, omit_defaults=True, gc=False):
    """The base of orders about one rank of one attempt."""

    job: str
    """The job's reference, such as `42/train.3`."""
    attempt: int
    rank: int


class Start(RankOrder, tag="start.v1"):
    """Start a rank, with all that the node needs to run it."""

    index: int
    user: str
    project: str
    launch: Launch
    shape: Shape
    workspace: Workspace
    params: dict[str, str] = {}
    gpus: list[int] = []
    world_size: int = 1
    master_address: str | None = None
    """Set when the job needs a rendezvous: a gang, or several GPUs. Rank 0 then chooses the port."""
    master_port: int | None = None
    previous_node: str | None = None
    line: str | None = None
    """For a job sent to the node ahead of time, its prefetch queue. The job starts once all before it have ended."""
    inputs_revision: int = 0
    """0 when there are no inputs to stage. Otherwise a node stages a group's inputs once for each value."""
    resume: bool = False
    """True if an earlier attempt may have left outputs, which the node must restore to the output folder."""
    retried_at: float | None = None
    """When a job of the experiment was last retried. A node remembers a failed setup until this changes."""
    without_folder: bool = False
    """True if no node has the submitter's folder. The job runs in an image, so it starts without that folder."""
    attachments: dict[str, str] = {}
    """The blobs to fetch for the job, by the variable that holds each file's path."""
    needs: tuple[str, int] | None = None
    """For a prefetched job: a job and attempt that must have succeeded on this node, for this one to start."""


def prefetch_queue_name(job: str, attempt: int) -> str:
    """The name of a prefetch queue: the first attempt that held the allocation which the queue's jobs reuse."""
    return f"{job} {attempt}"


class Stop(RankOrder, tag="stop.v1"):
    """Stop a rank. Unless it has already ended, it ends with this reason, whatever its exit code."""

    reason: Reason
    force: bool = False
    """Kill it at once. An agent of release 0.1 ignores this."""


class Pause(RankOrder, tag="pause.v1"):
    """Suspend a rank's processes."""


class Unpause(RankOrder, tag="unpause.v1"):
    """Resume a paused rank."""


class SetTimeLimit(RankOrder, tag="set_time_limit.v1"):
    """Change a rank's time limit. Sent only to agents with `streams_files`, since older ones cannot decode it."""

    time_limit: float | None


class SendSignal(RankOrder, tag="send_signal.v1"):
    """Signal a rank's task. Sent only to agents with `streams_files`."""

    position: int
    """The journal position of the request. A node sends each signal once, though a sync repeats it."""
    signal: str
    all_processes: bool = False
    is_warning: bool = False
    """True for the job's `warn_signal`, which goes only to the processes that handle it."""


class OpenTunnel(RankOrder, tag="open_tunnel.v1"):
    """Connect to the gateway at which a user waits to enter this rank. Sent only to agents with `streams_files`.

    A sync does not repeat this order. If it is lost, the user's client asks again.
    """

    tunnel: str
    kind: EntryKind
    command: str | list[str] = []
    port: str | None = None


class RunFileOperation(Struct, tag="run_errand.v1"):
    """Run a file operation, and report its end under this id."""

    id: str
    errand: FileOperation


DurableOrder = Start | Stop | Pause | Unpause | SetTimeLimit | SendSignal | RunFileOperation
"""The orders whose effect a `Sync` restores."""
Order = DurableOrder | OpenTunnel


class Wanted(Struct, omit_defaults=True):
    """The desired state of one rank, in a `Sync`."""

    start: Start
    stop: Reason | None = None
    """Why the rank must stop, if it must. One that was never started is reported as ended, without starting it."""
    paused: bool = False
    started: bool = False
    """True if the journal says that the rank started here.

    A node with no record of it then reports it lost, and never starts it.
    """
    signals: list[SendSignal] = []
    force: bool = False
    """With `stop`: kill it at once."""


class Sync(Struct, omit_defaults=True):
    """A node's whole desired state. The node kills any rank that is not listed."""

    nonce: str | None
    ranks: list[Wanted] = []
    """First the ranks that have an allocation, then the prefetched ones in queue order."""
    errands: list[RunFileOperation] = []


class Orders(Struct, tag="orders.v1", omit_defaults=True):
    """One record of orders for one session of a node. It is sent only after the journal holds all that it reflects."""

    session: str
    timeline: str
    position: int
    """The journal position that this reflects. A node ignores a sync older than a position that it has seen."""
    taken: int
    """Acknowledges reports: the number of the node's last report that the journal holds."""
    number: int
    """The number of the node's last order. `orders` holds consecutive orders that end with that one."""
    orders: list[Order] = []
    sync: Sync | None = None


class Refused(Struct, tag="refused.v1"):
    """The scheduler refuses this session as the node's agent.

    The agent prints why and exits, leaving its tasks running.
    """

    session: str
    reason: str


class Claimed(Struct, tag="claimed.v1"):
    """A new leader tells nodes to resend unacknowledged reports. Keyed `EVERY_NODE`, and sent to each partition."""

    epoch: int


EVERY_NODE = "*"

Dispatch = Orders | Refused | Claimed
