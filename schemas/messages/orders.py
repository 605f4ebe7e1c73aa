"""Orders: what nodes are told on `rota.orders`, keyed by the node's name."""

from msgspec import Struct

from rota.schemas.base.ids import Reason
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.spec.experiment import Launch, Shape, Workspace


class RankOrder(Struct, omit_defaults=True, gc=False):
    job: str
    """The job's reference, such as `42/train.3`."""
    attempt: int
    rank: int


class Start(RankOrder, tag="start.v1"):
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
    """Set for a job that waits in line: it starts when no other rank of that line is left."""
    inputs_revision: int = 0
    """0 when there are no inputs to stage. Otherwise a node stages a group's inputs once for each value."""
    resume: bool = False
    """An earlier attempt may have left outputs, which this one must find in its output folder."""
    retried_at: float | None = None
    """When a job of the experiment was last retried. A node remembers a failed setup until this changes."""
    without_folder: bool = False
    """No node has the submitter's folder, so this job, which runs in an image, starts without it."""


def prefetch_queue_name(job: str, attempt: int) -> str:
    """A line is named after the first attempt that had its room."""
    return f"{job} {attempt}"


class Stop(RankOrder, tag="stop.v1"):
    """The rank ends with this reason, whatever its exit code, unless it has ended already."""

    reason: Reason


class Pause(RankOrder, tag="pause.v1"): ...


class Unpause(RankOrder, tag="unpause.v1"): ...


class SetTimeLimit(RankOrder, tag="set_time_limit.v1"):
    """Only for an agent whose inventory has `streams_files`. An older one could not read it."""

    time_limit: float | None


class RunFileOperation(Struct, tag="run_errand.v1"):
    id: str
    errand: FileOperation


Order = Start | Stop | Pause | Unpause | SetTimeLimit | RunFileOperation


class Wanted(Struct, omit_defaults=True):
    start: Start
    stop: Reason | None = None
    """A rank that must stop and was never started is reported as ended, without starting it."""
    paused: bool = False
    started: bool = False
    """The journal says that it has run here. A node with no record of it reports it lost, and never starts it."""


class Sync(Struct, omit_defaults=True):
    """A node's whole wanted state. A rank that is not listed has lost its authority and is killed."""

    nonce: str | None
    ranks: list[Wanted] = []
    """Those that have room, and then those in line, in their order."""
    errands: list[RunFileOperation] = []


class Orders(Struct, tag="orders.v1", omit_defaults=True):
    """One record for one session of a node. All that it reflects is in the journal."""

    session: str
    timeline: str
    position: int
    """A node ignores a sync from before a position that it has seen."""
    taken: int
    """The number of the last report in the journal."""
    number: int
    """The number of the node's last order. Those here are the ones that lead up to it, with no gap."""
    orders: list[Order] = []
    sync: Sync | None = None


class Refused(Struct, tag="refused.v1"):
    """This session may not be the node. It says why and exits, and leaves its tasks alone."""

    session: str
    reason: str


class Claimed(Struct, tag="claimed.v1"):
    """There is a new leader: send again what is unconfirmed. Keyed `EVERY_NODE`, on each partition."""

    epoch: int


EVERY_NODE = "*"

Dispatch = Orders | Refused | Claimed
