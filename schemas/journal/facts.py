"""Facts: all that the journal holds. They are kept for ever, so a type never changes its meaning.

A type may gain a field with a default. Anything else is a new version, which `apply` reads beside the old.
"""

from typing import ClassVar, Literal

from msgspec import Struct, field

from rota.schemas.base.ids import ExperimentOutcome, JobOutcome, Reason
from rota.schemas.base.indices import Ranges
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.messages.reports import Declined, OutputSize, Usage
from rota.schemas.spec.archive import Archive
from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.inventory import Inventory
from rota.schemas.spec.policy import Policy, Token


class BaseFact(Struct, omit_defaults=True, gc=False):
    """The base of all facts. Its class variables declare what a type of fact is about, and are not stored.

    Each `about_*` names the attribute that holds that subject, whose value may be None. The gateway indexes facts by
    these as it stores them, so a declaration that is added later does not find the facts already stored.
    """

    at: float
    """Journal time, in seconds since 1970. It never goes back."""

    about_experiment: ClassVar[str | None] = None
    """An experiment's number. The fact is then also about that experiment's user and project."""
    about_job: ClassVar[str | None] = None
    """A job's full reference, such as `42/train.3`."""
    about_group: ClassVar[str | None] = None
    """A group's name. The fact is about all the jobs of that group, unless `about_indices` picks some."""
    about_indices: ClassVar[str | None] = None
    about_node: ClassVar[str | None] = None
    about_ranks: ClassVar[str | None] = None
    """A list of `Seat`, in place of `about_node`. The fact is about the node of each."""
    about_user: ClassVar[str] = "actor"
    """The user who caused the fact. A type that lacks this attribute names no user."""
    about_project: ClassVar[str | None] = None
    """A project's name, for a fact that is about no experiment."""
    public: ClassVar[bool] = False
    """Whether every token sees the event. If not, a token limited to some projects sees only those projects'."""
    enters_state: ClassVar[str | None] = None
    """The value of the event filter `state` that finds this fact. `ended` stands for the fact's own `state` field."""


# The cluster


class TimelineStarted(BaseFact, tag="timeline.started.v1"):
    timeline: str
    restored: bool = False
    """After a restore every unfinished experiment is held, until an admin unpauses it."""

    public = True


class Outcome(Struct, omit_defaults=True, gc=False):
    status: Literal["done", "invalid", "forbidden", "not_found", "conflict", "stale", "failed"]
    message: str = ""
    experiment: int | None = None
    changed: int = 0
    """How many jobs or nodes it acted on."""
    nodes: list[str] = []
    fingerprint: str = ""


class CommandDone(BaseFact, tag="command.done.v1"):
    """The last fact of each command, in the same batch as its effects."""

    command: str
    actor: str
    action: str
    outcome: Outcome

    about_experiment = "outcome.experiment"


class InputRejected(BaseFact, tag="input.rejected.v1"):
    """A node's report made the scheduler fail, and was set aside. The job that it was about may have run."""

    node: str
    error: str
    job: str | None = None

    about_node = "node"


class PolicySet(BaseFact, tag="policy.set.v1"):
    actor: str
    scope: str
    policy: Policy


class TokenCreated(BaseFact, tag="token.created.v1"):
    actor: str
    token: Token


class TokenRevoked(BaseFact, tag="token.revoked.v1"):
    actor: str
    id: str


class FoldersPublished(BaseFact, tag="folders.published.v1"):
    actor: str
    project: str
    manifest: str
    removed: str | None = None
    """The path that `rota sync --remove` took out of the project."""

    about_project = "project"


class Reservation(Struct, omit_defaults=True):
    """Nodes kept for the first queued job of a group that does not fit yet."""

    experiment: int
    group: str
    nodes: list[str]
    since: float
    start: float | None = None
    """When time limits or estimates say that they will be free."""
    overdue: bool = False
    """It has been passed for so long that only much smaller jobs may still start before it."""


class ReservationsChanged(BaseFact, tag="reservations.changed.v1"):
    reservations: list[Reservation]


# Experiments


class ExperimentFact(BaseFact):
    experiment: int

    about_experiment = "experiment"


class ExperimentSubmitted(ExperimentFact, tag="experiment.submitted.v1"):
    """Jobs that need none start as queued, and the others as blocked."""

    user: str
    spec: ExperimentSpec
    rerun_of: int | None = None

    enters_state = "queued"


class ExperimentCancelled(ExperimentFact, tag="experiment.cancelled.v1"):
    actor: str


class ExperimentHeld(ExperimentFact, tag="experiment.held.v1"):
    reason: str


class ExperimentReleased(ExperimentFact, tag="experiment.released.v1"):
    actor: str


class ExperimentEnded(ExperimentFact, tag="experiment.ended.v1"):
    state: ExperimentOutcome

    enters_state = "ended"


class ExperimentArchived(ExperimentFact, tag="experiment.archived.v1"):
    """A finished experiment left the live state."""


class ExperimentRecalled(ExperimentFact, tag="experiment.recalled.v1"):
    archive: Archive


class ExperimentRemoved(ExperimentFact, tag="experiment.removed.v1"):
    actor: str


class PrioritySet(ExperimentFact, tag="priority.set.v1"):
    group: str
    priority: int
    actor: str

    about_group = "group"


class TimeLimitSet(ExperimentFact, tag="time_limit.set.v1"):
    """For the whole group, or the one job with that index. It also holds for attempts under way."""

    group: str
    time_limit: float | None
    actor: str
    index: int | None = None

    about_group = "group"
    about_indices = "indices"

    @property
    def indices(self) -> Ranges | None:
        return None if self.index is None else [(self.index, self.index + 1)]


class DependencyChanged(ExperimentFact, tag="dependency.changed.v1"):
    """What some of its jobs come `after` has ended; or, without a state, has been taken up again."""

    after: str
    """A reference into another experiment."""
    state: JobOutcome | None = None


class JobViewed(ExperimentFact, tag="job.viewed.v1"):
    job: str | None
    project: str
    what: str
    actor: str

    about_job = "job_ref"

    @property
    def job_ref(self) -> str | None:
        return None if self.job is None else f"{self.experiment}/{self.job}"


# Groups whose jobs a node has declined


class GroupFact(ExperimentFact):
    group: str

    about_group = "group"


class GroupDeferred(GroupFact, tag="group.deferred.v1"):
    """Its jobs are not placed until `until`; or else until one of `nodes` is heard, removed or evacuated."""

    message: str
    until: float | None = None
    nodes: list[str] = []


class GroupExcluded(GroupFact, tag="group.excluded.v1"):
    """Its jobs are not placed on this node again, which lacks their working folder."""

    node: str
    message: str

    about_node = "node"


class GroupResumed(GroupFact, tag="group.resumed.v1"):
    """It is no longer deferred. With an actor, who asked for a retry, its excluded nodes are forgotten too."""

    actor: str | None = None
    without_folder: bool = False
    """Every node has declined, and its jobs run in an image: they now go to any node, without the folder."""


# Jobs with no attempt under way, named by index ranges within their group


class JobsFact(ExperimentFact):
    group: str
    indices: Ranges

    about_group = "group"
    about_indices = "indices"


class JobQueued(JobsFact, tag="job.queued.v1"):
    """Its needs are met, its retry delay is over, or its attempt ended and it goes again at once."""

    enters_state = "queued"


class JobDeferred(JobsFact, tag="job.deferred.v1"):
    until: float

    enters_state = "queued"


class JobPaused(JobsFact, tag="job.paused.v1"):
    actor: str

    enters_state = "paused"


class JobUnpaused(JobsFact, tag="job.unpaused.v1"):
    """It is blocked until its needs are judged again."""

    actor: str

    enters_state = "blocked"


class JobRetried(JobsFact, tag="job.retried.v1"):
    """It is blocked until its needs are judged again, and has all its retries back."""

    actor: str
    attempts: dict[int, Ranges] = {}
    """The jobs that had succeeded, by the number of their last attempt."""
    blocks: list[str] = []
    """Groups that need this one only through finished groups, and must now wait for it."""

    enters_state = "blocked"


class JobBlocked(JobsFact, tag="job.blocked.v1"):
    """Something that it depends on is being run again, so it waits until its needs are judged again."""


class JobEnded(JobsFact, tag="job.ended.v1"):
    state: JobOutcome
    message: str = ""
    actor: str | None = None

    enters_state = "ended"


# Jobs in line: sent to a node ahead of time, to take over the room of a brief job when that ends


class PrefetchFact(JobsFact):
    node: str

    about_node = "node"


class JobPrefetched(PrefetchFact, tag="job.lined_up.v1"):
    behind: str
    """The job that has the room now."""


class JobSignalled(PrefetchFact, tag="job.signalled.v1"):
    """A user's command is passed on. It takes effect when the node gives the job back, or has started it."""

    action: Literal["cancel", "pause", "unpause"]
    actor: str


class JobReturned(PrefetchFact, tag="job.left_line.v1"):
    """The node gave it back unstarted, and it is queued again."""


# Attempts


class AttemptFact(ExperimentFact):
    job: str
    """The job's reference, such as `42/train.3`."""
    attempt: int

    about_job = "job"


class Seat(Struct, omit_defaults=True, gc=False):
    """Where one rank goes. Its CPUs, memory and share of each GPU are those of the job's shape."""

    node: str
    gpus: list[int] = []


class AttemptPlaced(AttemptFact, tag="attempt.placed.v1"):
    group: str
    index: int
    ranks: list[Seat]
    behind: str | None = None
    """For the first in a line, the job whose room it takes over."""

    about_ranks = "ranks"
    enters_state = "starting"


class AttemptStarted(AttemptFact, tag="attempt.started.v1"):
    """Every rank has started its first task."""

    enters_state = "running"


class AttemptPaused(AttemptFact, tag="attempt.paused.v1"):
    actor: str

    enters_state = "paused"


class AttemptUnpaused(AttemptFact, tag="attempt.unpaused.v1"):
    actor: str

    enters_state = "running"


class AttemptStopping(AttemptFact, tag="attempt.stopping.v1"):
    """Its ranks are told to stop, for this reason. Only a cancel replaces an earlier one."""

    reason: Reason
    exit_code: int | None = None
    message: str = ""
    actor: str | None = None

    enters_state = "stopping"


class AttemptOutdated(AttemptFact, tag="attempt.outdated.v1"):
    """A job that it depends on was retried. It may finish, and its job then runs again."""


class AttemptEnded(AttemptFact, tag="attempt.ended.v1"):
    """Every rank has ended. The next fact says what becomes of the job."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    message: str = ""
    charged: bool = False
    """Whether it counts against `retries`."""


class RankFact(AttemptFact):
    rank: int
    node: str

    about_node = "node"


class PortsChosen(RankFact, tag="ports.chosen.v1"):
    ports: dict[str, int]


class TaskStarted(RankFact, tag="task.started.v1"):
    task: int
    warnings: list[str] = []


class TaskEnded(RankFact, tag="task.ended.v1"):
    task: int
    exit_code: int | None
    elapsed: float


class RankEnded(RankFact, tag="rank.ended.v1"):
    """Its resources are free. It held `cpu_millis` and `gpu_millis`, in all, for `held_seconds`."""

    reason: Reason
    exit_code: int | None
    held_seconds: float
    cpu_millis: int
    gpu_millis: int = 0
    elapsed: float = 0.0
    log_bytes: int | None = None
    """Unknown when the node never reported the end."""
    usage: Usage = field(default_factory=Usage)
    metrics: dict[str, float] = {}
    message: str = ""
    warnings: list[str] = []
    outputs: OutputSize | None = None
    """None when no task started, or the node did not say."""
    declined: Declined | None = None
    lost_outputs: list[str] = []
    """References of the jobs whose outputs it needed, which no longer exist."""


class RankAmended(RankFact, tag="rank.amended.v1"):
    """A rank that was given up as lost had ended by itself, and its job has not been placed again since."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    log_bytes: int
    usage: Usage = field(default_factory=Usage)
    metrics: dict[str, float] = {}
    message: str = ""
    warnings: list[str] = []
    outputs: OutputSize | None = None
    final: bool = False
    """Whether this is now the ending of its attempt: it failed, or was the last rank to succeed."""
    charged: bool = False
    """If `final`, whether the attempt now counts against `retries`."""


class OutputsStored(AttemptFact, tag="outputs.stored.v1"):
    """What an attempt wrote on one node was copied to the blob store. The experiment may be archived."""

    node: str
    manifest: str
    """The blob that lists the files: a `rota.schemas.http.outputs.OutputManifest`."""
    outputs: OutputSize
    final: bool


# Nodes


class NodeFact(BaseFact):
    node: str

    about_node = "node"
    public = True


class NodeJoined(NodeFact, tag="node.joined.v1"):
    """A new session. A new incarnation counts its reports and orders from the start."""

    incarnation: str
    session: str
    starts: int
    inventory: Inventory


class NodeChanged(NodeFact, tag="node.changed.v1"):
    inventory: Inventory


class NodeReported(NodeFact, tag="node.reported.v1"):
    taken: int


class NodeUnreachable(NodeFact, tag="node.unreachable.v1"): ...


class NodeLost(NodeFact, tag="node.lost.v1"): ...


class NodeReturned(NodeFact, tag="node.returned.v1"): ...


class NodeDraining(NodeFact, tag="node.draining.v1"):
    actor: str
    reason: str
    surplus: bool = False
    """Chosen by `drain --keep`, which may also take it back."""
    evacuate: bool = False
    """Once it is drained, it is sent the errand `Evacuate`."""


class NodeDrained(NodeFact, tag="node.drained.v1"):
    """Nothing runs on it and nothing will: it is safe to remove."""


class NodeUndrained(NodeFact, tag="node.undrained.v1"):
    actor: str


class NodeRemoved(NodeFact, tag="node.removed.v1"):
    actor: str


class FileOperationSent(NodeFact, tag="errand.sent.v1"):
    id: str
    errand: FileOperation
    actor: str

    public = False


class FileOperationDone(NodeFact, tag="errand.done.v1"):
    id: str
    blob: str | None = None
    error: str | None = None

    public = False


Fact = (
    TimelineStarted
    | CommandDone
    | InputRejected
    | PolicySet
    | TokenCreated
    | TokenRevoked
    | FoldersPublished
    | ReservationsChanged
    | ExperimentSubmitted
    | ExperimentCancelled
    | ExperimentHeld
    | ExperimentReleased
    | ExperimentEnded
    | ExperimentArchived
    | ExperimentRecalled
    | ExperimentRemoved
    | PrioritySet
    | TimeLimitSet
    | DependencyChanged
    | JobViewed
    | GroupDeferred
    | GroupExcluded
    | GroupResumed
    | JobQueued
    | JobDeferred
    | JobPaused
    | JobUnpaused
    | JobRetried
    | JobBlocked
    | JobEnded
    | JobPrefetched
    | JobSignalled
    | JobReturned
    | AttemptPlaced
    | AttemptStarted
    | AttemptPaused
    | AttemptUnpaused
    | AttemptStopping
    | AttemptOutdated
    | AttemptEnded
    | PortsChosen
    | TaskStarted
    | TaskEnded
    | RankEnded
    | RankAmended
    | OutputsStored
    | NodeJoined
    | NodeChanged
    | NodeReported
    | NodeUnreachable
    | NodeLost
    | NodeReturned
    | NodeDraining
    | NodeDrained
    | NodeUndrained
    | NodeRemoved
    | FileOperationSent
    | FileOperationDone
)
