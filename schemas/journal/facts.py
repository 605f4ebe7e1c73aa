"""Facts: the events that the journal holds. They are kept for ever, so a type never changes its meaning.

A type may gain a field with a default. Any other change is a new version, which `apply` reads beside the old.
"""

from typing import ClassVar, Literal

from msgspec import Struct, field

from rota.schemas.base.ids import EntryKind, ExperimentOutcome, JobOutcome, Reason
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
    """A journal was created or restored. Commands and reports meant for another timeline are not acted on."""

    timeline: str
    restored: bool = False
    """After a restore every unfinished experiment is held, until an admin unpauses it."""

    public = True


class Outcome(Struct, omit_defaults=True, gc=False):
    """The scheduler's answer to a command."""

    status: Literal["done", "invalid", "forbidden", "not_found", "conflict", "stale", "failed"]
    message: str = ""
    experiment: int | None = None
    changed: int = 0
    """How many jobs or nodes the command acted on."""
    nodes: list[str] = []
    fingerprint: str = ""


class CommandDone(BaseFact, tag="command.done.v1"):
    """A command was decided. This is its last fact, in the same batch as its effects."""

    command: str
    actor: str
    action: str
    outcome: Outcome

    about_experiment = "outcome.experiment"


class InputRejected(BaseFact, tag="input.rejected.v1"):
    """A node's report raised an exception in the scheduler, and was skipped. The job that it names may have run."""

    node: str
    error: str
    job: str | None = None

    about_node = "node"


class PolicySet(BaseFact, tag="policy.set.v1"):
    """The policy of a scope (`cluster`, `user:NAME` or `project:NAME`) was replaced by this one."""

    actor: str
    scope: str
    policy: Policy


class TokenCreated(BaseFact, tag="token.created.v1"):
    """An access token was issued. Only its hash is recorded."""

    actor: str
    token: Token


class TokenRevoked(BaseFact, tag="token.revoked.v1"):
    """The access token with this id no longer works."""

    actor: str
    id: str


class FoldersPublished(BaseFact, tag="folders.published.v1"):
    """A project's synced folders are now those listed in the blob `manifest`."""

    actor: str
    project: str
    manifest: str
    removed: str | None = None
    """The path that `rota sync --remove` took out of the project."""

    about_project = "project"


class Reservation(Struct, omit_defaults=True):
    """Nodes reserved for the first queued job of a group, which does not fit yet."""

    experiment: int
    group: str
    nodes: list[str]
    since: float
    start: float | None = None
    """When the nodes are expected to be free, going by their jobs' time limits and estimates."""
    overdue: bool = False
    """The job has waited so long that only much smaller jobs may still start ahead of it (aging)."""


class ReservationsChanged(BaseFact, tag="reservations.changed.v1"):
    """These are now all the cluster's reservations."""

    reservations: list[Reservation]


# Experiments


class ExperimentFact(BaseFact):
    """The base of facts about one experiment."""

    experiment: int

    about_experiment = "experiment"


class ExperimentSubmitted(ExperimentFact, tag="experiment.submitted.v1"):
    """A new experiment. Jobs without dependencies start as queued, and the others as blocked."""

    user: str
    spec: ExperimentSpec
    rerun_of: int | None = None

    enters_state = "queued"


class ExperimentCancelled(ExperimentFact, tag="experiment.cancelled.v1"):
    """A user cancelled the whole experiment. The facts that follow end or stop its jobs."""

    actor: str


class ExperimentHeld(ExperimentFact, tag="experiment.held.v1"):
    """None of the experiment's jobs is placed until an admin releases it."""

    reason: str


class ExperimentReleased(ExperimentFact, tag="experiment.released.v1"):
    """An admin released a held experiment."""

    actor: str


class ExperimentEnded(ExperimentFact, tag="experiment.ended.v1"):
    """Every job of the experiment has ended."""

    state: ExperimentOutcome

    enters_state = "ended"


class ExperimentArchived(ExperimentFact, tag="experiment.archived.v1"):
    """A finished experiment left the live state."""


class ExperimentRecalled(ExperimentFact, tag="experiment.recalled.v1"):
    """An archived experiment came back into the live state, to be retried or removed."""

    archive: Archive


class ExperimentRemoved(ExperimentFact, tag="experiment.removed.v1"):
    """A user asked for a finished experiment's files to be deleted. Its history stays."""

    actor: str


class PrioritySet(ExperimentFact, tag="priority.set.v1"):
    """The priority of all jobs of a group was changed."""

    group: str
    priority: int
    actor: str

    about_group = "group"


class TimeLimitSet(ExperimentFact, tag="time_limit.set.v1"):
    """The time limit of a whole group, or of its job `index`, was changed. It applies to running attempts too."""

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
    """One of the experiment's `after` dependencies ended with `state`; or, if that is None, is being retried."""

    after: str
    """A reference into another experiment."""
    state: JobOutcome | None = None


class JobViewed(ExperimentFact, tag="job.viewed.v1"):
    """A user viewed the logs or the resource usage of a job, or of the whole experiment. It is kept for auditing."""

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
    """The base of facts about a whole group: one entry under `jobs`, which is one job or a grid."""

    group: str

    about_group = "group"


class GroupDeferred(GroupFact, tag="group.deferred.v1"):
    """The group's jobs are not placed before `until`; or else before one of `nodes` is back, removed or evacuated."""

    message: str
    until: float | None = None
    nodes: list[str] = []


class GroupExcluded(GroupFact, tag="group.excluded.v1"):
    """The group's jobs are no longer placed on this node, which lacks their working folder."""

    node: str
    message: str

    about_node = "node"


class GroupResumed(GroupFact, tag="group.resumed.v1"):
    """The group is no longer deferred. If `actor` is set, a user retried it, which also clears its excluded nodes."""

    actor: str | None = None
    without_folder: bool = False
    """Too few nodes have the working folder, and the jobs can do without it, so they now go to any node."""


# Jobs with no running attempt


class JobsFact(ExperimentFact):
    """The base of facts about jobs that have no running attempt, named by index ranges within their group."""

    group: str
    indices: Ranges

    about_group = "group"
    about_indices = "indices"


class JobQueued(JobsFact, tag="job.queued.v1"):
    """The jobs may be placed: their dependencies are met, their retry delay is over, or they are retried at once."""

    enters_state = "queued"


class JobDeferred(JobsFact, tag="job.deferred.v1"):
    """The jobs wait until `until` before they are queued again, as for a retry delay."""

    until: float

    enters_state = "queued"


class JobPaused(JobsFact, tag="job.paused.v1"):
    """The waiting jobs are not placed until they are unpaused."""

    actor: str

    enters_state = "paused"


class JobUnpaused(JobsFact, tag="job.unpaused.v1"):
    """Paused jobs become blocked. A following fact queues those whose dependencies are met."""

    actor: str

    enters_state = "blocked"


class JobRetried(JobsFact, tag="job.retried.v1"):
    """Ended jobs become blocked, with all their retries back. A following fact queues those that may run."""

    actor: str
    attempts: dict[int, Ranges] = {}
    """The jobs that had succeeded, by the number of their last attempt."""
    blocks: list[str] = []
    """Groups that need this one only through finished groups, and must now wait for it."""

    enters_state = "blocked"


class JobBlocked(JobsFact, tag="job.blocked.v1"):
    """The jobs wait again, because one of their dependencies is being rerun."""

    enters_state = "blocked"


class JobEnded(JobsFact, tag="job.ended.v1"):
    """The jobs reached a final state. `actor` is the user who cancelled them before they started."""

    state: JobOutcome
    message: str = ""
    actor: str | None = None

    enters_state = "ended"


# Prefetched jobs: sent to a node ahead of time, to take over a short job's allocation when that job ends


class PrefetchFact(JobsFact):
    """The base of facts about jobs in a node's prefetch queue."""

    node: str

    about_node = "node"


class JobPrefetched(PrefetchFact, tag="job.lined_up.v1"):
    """The jobs were sent to a node ahead of time, each to start there when the job before it ends."""

    behind: str
    """The running job whose allocation these jobs will take over."""


class JobSignalled(PrefetchFact, tag="job.signalled.v1"):
    """A user's command was forwarded to the node that has prefetched these jobs.

    It takes effect when the node returns a job, or reports that it has started it.
    """

    action: Literal["cancel", "pause", "unpause"]
    actor: str


class JobReturned(PrefetchFact, tag="job.left_line.v1"):
    """The node returned a prefetched job without starting it, and the job is queued again."""


# Attempts


class AttemptFact(ExperimentFact):
    """The base of facts about one attempt: one run of a job."""

    job: str
    """The job's reference, such as `42/train.3`."""
    attempt: int

    about_job = "job"


class Seat(Struct, omit_defaults=True, gc=False):
    """A rank's placement: its node and GPUs. Its CPUs, memory and share of each GPU are those of the job's shape."""

    node: str
    gpus: list[int] = []


class AttemptPlaced(AttemptFact, tag="attempt.placed.v1"):
    """The scheduler allocated resources for a new attempt, on one node for each rank."""

    group: str
    index: int
    ranks: list[Seat]
    behind: str | None = None
    """For a prefetched job, the job whose allocation it takes over."""

    about_ranks = "ranks"
    enters_state = "starting"


class AttemptStarted(AttemptFact, tag="attempt.started.v1"):
    """Every rank has started its first task."""

    enters_state = "running"


class AttemptPaused(AttemptFact, tag="attempt.paused.v1"):
    """The attempt's ranks are ordered to pause. They keep their resources."""

    actor: str

    enters_state = "paused"


class AttemptUnpaused(AttemptFact, tag="attempt.unpaused.v1"):
    """The ranks of a paused attempt are ordered to continue."""

    actor: str

    enters_state = "running"


class AttemptStopping(AttemptFact, tag="attempt.stopping.v1"):
    """The attempt's ranks are ordered to stop, for this reason. Only a cancel or a requeue replaces an earlier one."""

    reason: Reason
    exit_code: int | None = None
    message: str = ""
    actor: str | None = None
    requeue: bool = False
    """With the reason `preempted`: a user asked for the job to run again, even if this attempt exits with 0."""

    enters_state = "stopping"


class AttemptSignalled(AttemptFact, tag="attempt.signalled.v1"):
    """A user sent a signal to one rank of the attempt, or to all if `rank` is None."""

    actor: str
    signal: str
    rank: int | None = None
    all_processes: bool = False


class AttemptOutdated(AttemptFact, tag="attempt.outdated.v1"):
    """A dependency of the running job was retried. The attempt may finish, but the job then runs again."""


class AttemptEnded(AttemptFact, tag="attempt.ended.v1"):
    """Every rank of the attempt has ended. The next fact says whether the job ends or runs again."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    message: str = ""
    charged: bool = False
    """Whether the attempt counts against the job's `retries`."""


class RankFact(AttemptFact):
    """The base of facts about one rank: the part of an attempt that runs on one node."""

    rank: int
    node: str

    about_node = "node"


class PortsChosen(RankFact, tag="ports.chosen.v1"):
    """The node picked free ports for the rank, listed by name."""

    ports: dict[str, int]


class TaskStarted(RankFact, tag="task.started.v1"):
    """A rank started one of its job's tasks, which are numbered from 0."""

    task: int
    warnings: list[str] = []
    token: str | None = None
    """The hash of the rank's token, if the job has `token` and this is its first task."""


class TaskEnded(RankFact, tag="task.ended.v1"):
    """One of a rank's tasks ended."""

    task: int
    exit_code: int | None
    elapsed: float


class RankEntered(RankFact, tag="rank.entered.v1"):
    """A user entered the rank, and its node is ordered to open the tunnel with this id."""

    actor: str
    kind: EntryKind
    tunnel: str
    command: str | list[str] = []
    port: str | None = None
    resumed: bool = False
    """Whether this continues an earlier entry, after a lost connection."""


class RankEnded(RankFact, tag="rank.ended.v1"):
    """A rank ended, and its resources are free. It was allocated `cpu_millis` and `gpu_millis` for `held_seconds`."""

    reason: Reason
    exit_code: int | None
    held_seconds: float
    cpu_millis: int
    gpu_millis: int = 0
    elapsed: float = 0.0
    log_bytes: int | None = None
    """The size of the rank's log. None if the node never reported the rank's end."""
    usage: Usage = field(default_factory=Usage)
    metrics: dict[str, float] = {}
    message: str = ""
    warnings: list[str] = []
    outputs: OutputSize | None = None
    """The size of the rank's outputs. None if no task started, or the node did not say."""
    declined: Declined | None = None
    lost_outputs: list[str] = []
    """References of the jobs whose outputs this rank needed and found to be gone."""
    not_finite: list[str] = []
    """The metrics whose last value was NaN or infinite."""


class RankAmended(RankFact, tag="rank.amended.v1"):
    """The real result of a rank that was recorded as lost. Its node came back before the job was placed again."""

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
    """Whether this result decides the whole attempt, because the rank failed or was the last to succeed."""
    charged: bool = False
    """If `final`, whether the attempt now counts against `retries`."""


class OutputsStored(AttemptFact, tag="outputs.stored.v1"):
    """What an attempt wrote on one node was copied to the blob store. The experiment may be archived."""

    node: str
    manifest: str
    """The blob that lists the files: a `rota.schemas.http.outputs.OutputManifest`."""
    outputs: OutputSize
    final: bool

    about_node = "node"


# Searches


class TrialSuggested(GroupFact, tag="trial.suggested.v1"):
    """A trial was given its parameters. If it waited only for those, it is queued."""

    index: int
    params: dict[str, str]

    about_indices = "indices"

    @property
    def indices(self) -> Ranges:
        return [(self.index, self.index + 1)]


class TrialPruned(AttemptFact, tag="trial.pruned.v1"):
    """A running trial was judged unpromising by its score at this step. The next fact stops it."""

    step: int
    score: float


class SearchExtended(JobsFact, tag="search.extended.v1"):
    """A search gained these trials, which start as blocked. If its experiment had ended, it has not any more."""

    actor: str

    enters_state = "blocked"

    @property
    def trials(self) -> int:
        return self.indices[-1][1]


# Nodes


class NodeFact(BaseFact):
    """The base of facts about one node."""

    node: str

    about_node = "node"
    public = True


class NodeJoined(NodeFact, tag="node.joined.v1"):
    """An agent began a session as this node.

    `incarnation` changes when the agent has lost its stored state. Its reports and orders are then numbered afresh.
    """

    incarnation: str
    session: str
    starts: int
    inventory: Inventory


class NodeChanged(NodeFact, tag="node.changed.v1"):
    """The node's inventory changed: its CPUs, memory, GPUs, labels or the like."""

    inventory: Inventory


class NodeReported(NodeFact, tag="node.reported.v1"):
    """The scheduler has processed the node's reports up to number `taken`."""

    taken: int


class NodeUnreachable(NodeFact, tag="node.unreachable.v1"):
    """The node has missed its heartbeats. It gets no new jobs, but its running jobs are not yet given up."""


class NodeLost(NodeFact, tag="node.lost.v1"):
    """The node has been silent for so long that its running jobs are given up."""


class NodeReturned(NodeFact, tag="node.returned.v1"):
    """An unreachable or lost node was heard from again."""


class NodeDraining(NodeFact, tag="node.draining.v1"):
    """The node gets no new jobs, and its running jobs may finish."""

    actor: str
    reason: str
    surplus: bool = False
    """The node was chosen by `rota drain --keep`, which may also undrain it later."""
    evacuate: bool = False
    """Once the node is drained, it is sent the file operation `Evacuate`."""


class NodeDrained(NodeFact, tag="node.drained.v1"):
    """A draining node has no jobs left, so it is safe to stop."""


class NodeUndrained(NodeFact, tag="node.undrained.v1"):
    """A draining or drained node accepts jobs again."""

    actor: str


class NodeRemoved(NodeFact, tag="node.removed.v1"):
    """An admin removed the node from the cluster."""

    actor: str


class FileOperationSent(NodeFact, tag="errand.sent.v1"):
    """A node was ordered to do the file operation in `errand`, such as removing an experiment's files."""

    id: str
    errand: FileOperation
    actor: str

    public = False


class FileOperationDone(NodeFact, tag="errand.done.v1"):
    """A file operation ended, with its result in `blob`, if it has one, or with an `error`."""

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
    | AttemptSignalled
    | AttemptOutdated
    | AttemptEnded
    | PortsChosen
    | TaskStarted
    | TaskEnded
    | RankEntered
    | RankEnded
    | RankAmended
    | OutputsStored
    | TrialSuggested
    | TrialPruned
    | SearchExtended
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
