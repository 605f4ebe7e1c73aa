"""The `data` of each public event. Outside programs rely on these shapes, so a type only ever gains fields.

Every field is always present. Sizes are bytes, durations are seconds, and times are RFC 3339 in UTC.
`python -m rota.schemas.event_schemas` writes the JSON Schemas in `json/` from this module.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.schemas.base.ids import EntryKind, ExperimentOutcome, JobOutcome, Reason, Role

CONTENT_TYPE = "application/cloudevents+json"
POSITION_DIGITS = 20
MAX_LISTED = 100
"""Lists in events are cut to this length. A count beside each list gives its full length."""
MAX_TEXT = 500

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class Acted(Struct):
    """The base of events that a user caused. `actor` is that user."""

    actor: str


# The cluster


class TimelineStarted(Struct):
    """A new history began: the journal was created, or restored from a backup."""

    timeline: str
    restored: bool


class CommandDone(Acted):
    """The scheduler finished a command, whose effects are the events just before this one. `user` sent it."""

    action: str
    status: str
    message: str
    changed: int
    experiment: int | None
    user: str
    project: str | None


class PolicySet(Acted):
    """A policy changed. `scope` is `cluster`, `user:NAME` or `project:NAME`; `policy` has all its keys."""

    scope: str
    user: str | None
    project: str | None
    policy: dict[str, float]


class TokenCreated(Acted):
    """A token was created for `user`. An empty `projects` allows all projects."""

    id: str
    user: str
    role: Role
    projects: list[str]


class TokenRevoked(Acted):
    """The token with this id was revoked."""

    id: str


class FoldersPublished(Acted):
    """A project's synced folders changed. `removed` is the path that `rota sync --remove` took out, if any."""

    project: str
    removed: str | None = None


class Reservation(Struct):
    """Nodes reserved for a queued job that does not fit yet. `start` is when they are expected to be free."""

    job: str
    node_count: int
    start: Time | None


class ReservationsChanged(Struct):
    """The set of queued jobs for which nodes are reserved has changed."""

    count: int
    reservations: list[Reservation]


# Experiments


class OfExperiment(Struct):
    """An event about an experiment, with its owner and project."""

    experiment: int
    user: str
    project: str


class ExperimentActed(OfExperiment):
    """An event about an experiment, caused by the user `actor`."""

    actor: str


class Resources(Struct):
    """The resources of each rank. Where a range was requested, this is its minimum."""

    cpus: float
    memory: int
    gpus: float


class Group(Resources):
    """One entry under the experiment's `jobs`: a single job, or a grid of `job_count` jobs."""

    name: str
    job_count: int
    ranks: int
    command: str
    """The command of the group's first task."""
    image: str | None


class ExperimentSubmitted(ExperimentActed):
    """An experiment was accepted. `rerun_of` is the experiment that it repeats, if any."""

    name: str
    job_count: int
    group_count: int
    groups: list[Group]
    deadline: Time | None
    rerun_of: int | None


class ExperimentHeld(OfExperiment):
    """An experiment was put on hold until an admin releases it."""

    reason: str


class ExperimentEnded(OfExperiment):
    """Every job of an experiment has ended."""

    state: ExperimentOutcome


class PrioritySet(ExperimentActed):
    """The priority of a group's jobs was changed."""

    group: str
    priority: int


class TimeLimitSet(ExperimentActed):
    """A time limit was changed, for a whole group or, with `index`, for one of its jobs. Null means no limit."""

    group: str
    index: int | None
    time_limit: float | None


class DependencyChanged(OfExperiment):
    """Work in another experiment, which jobs here come `after`, has ended in `state`. Null means it was retried."""

    after: str
    state: JobOutcome | None


class JobViewed(Acted):
    """The user `user` viewed a job's logs or resource usage. A null `job` stands for the whole experiment."""

    experiment: int
    user: str
    project: str
    job: str | None
    what: Literal["logs", "resources"]


class OfGroup(OfExperiment):
    """An event about one group: an entry under the experiment's `jobs`."""

    group: str


class GroupDeferred(OfGroup):
    """A node declined a job of the group, so none is placed before `until`, or while all of `nodes` are away."""

    message: str
    until: Time | None
    nodes: list[str]


class GroupExcluded(OfGroup):
    """The group's jobs are no longer placed on this node, because it lacks their working folder."""

    node: str
    message: str


class GroupResumed(OfGroup):
    """A deferred group may be placed again. `actor` is set if a user's retry caused this."""

    actor: str | None


class OfJobs(OfExperiment):
    """An event about `count` jobs of one group. Each pair in `indices` is an inclusive range of job indices."""

    job: str
    group: str
    count: int
    indices: list[tuple[int, int]]


class JobsActed(OfJobs):
    """An event about jobs of one group, caused by the user `actor`."""

    actor: str


class JobDeferred(OfJobs):
    """The jobs wait out a retry delay, which ends at `until`."""

    until: Time


class JobEnded(OfJobs):
    """The jobs reached a final state. `actor` is set if a user caused this."""

    state: JobOutcome
    message: str
    actor: str | None


class OfLine(OfJobs):
    """An event about jobs in a node's prefetch queue, where they wait to reuse a running job's allocation."""

    node: str


class JobLinedUp(OfLine):
    """The jobs were prefetched: sent to a node early, to take over the allocation of the running job `behind`."""

    behind: str


class JobSignalled(OfLine):
    """A user's command for prefetched jobs was passed on to their node."""

    action: Literal["cancel", "pause", "unpause"]
    actor: str


# Attempts


class OfAttempt(OfExperiment):
    """An event about one attempt, which is one placement of a job. Attempts are numbered from 1."""

    job: str
    attempt: int


class AttemptActed(OfAttempt):
    """An event about an attempt, caused by the user `actor`."""

    actor: str


class Seat(Struct):
    """One rank's placement: its node and the indices of its GPUs."""

    rank: int
    node: str
    gpus: list[int]


class AttemptPlaced(OfAttempt):
    """The scheduler allocated resources to every rank of an attempt."""

    rank_count: int
    ranks: list[Seat]


class AttemptStopping(OfAttempt):
    """An attempt's ranks were told to stop, for this reason."""

    reason: Reason
    message: str
    actor: str | None


class AttemptSignalled(AttemptActed):
    """A user sent a signal, such as `USR1`, to one rank of an attempt. A null `rank` stands for all."""

    signal: str
    rank: int | None
    all_processes: bool


class AttemptEnded(OfAttempt):
    """Every rank of an attempt has ended."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    message: str


class OfRank(OfAttempt):
    """An event about one rank of an attempt."""

    rank: int
    node: str


class PortsChosen(OfRank):
    """A node chose a number for each of a rank's named ports."""

    ports: dict[str, int]


class TaskStarted(OfRank):
    """A rank started one of its job's tasks."""

    task: int
    name: str


class TaskEnded(TaskStarted):
    """One task of a rank ended."""

    exit_code: int | None
    elapsed: float


class RankEntered(OfRank):
    """The user `actor` entered a running rank. `resumed` marks a reconnection to an earlier entry."""

    actor: str
    kind: EntryKind
    command: str | None
    """For `exec`, the command. It is empty for the job's shell."""
    port: str | None
    resumed: bool


class RankEnded(OfRank):
    """A rank ended, after holding `cpus` and `gpus` for `held_seconds`. Usage that was not measured is null."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    held_seconds: float
    cpus: float
    gpus: float
    used_cpu_seconds: float | None
    used_gpu_seconds: float | None
    peak_memory: int | None
    metrics: dict[str, float]


class RankAmended(OfRank):
    """The real result of a rank that was reported as `node_lost`. If `final`, it is now the attempt's result."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    metrics: dict[str, float]
    final: bool


class OutputsStored(OfAttempt):
    """What the attempt wrote on `node` was copied to the blob store: after its end if `final`, else as it ran."""

    node: str
    files: int
    size: int
    final: bool


# Searches


class TrialSuggested(OfGroup):
    """The trial `job` of a search was given its parameters."""

    job: str
    index: int
    params: dict[str, str]


class TrialPruned(OfAttempt):
    """A running trial was judged unpromising by its `score` at this step, and is stopped."""

    step: int
    score: float


# Nodes


class OfNode(Struct):
    """An event about a node."""

    node: str


class NodeActed(OfNode):
    """An event about a node, caused by the user `actor`."""

    actor: str


class Gpu(Struct):
    """One GPU of a node. `taken` means that a process outside Rota is using it."""

    index: int
    model: str
    healthy: bool
    taken: bool


class NodeInventory(OfNode):
    """The resources that a node offers, when it joins or when they change."""

    cpus: float
    memory: int
    gpus: list[Gpu]
    labels: dict[str, str]
    version: str


class NodeDraining(NodeActed):
    """A node takes no more jobs. With `evacuate`, files that only it holds are then copied to the blob store."""

    reason: str
    evacuate: bool


class ErrandSent(NodeActed):
    """A file operation (an "errand"), such as removing or uploading outputs, was sent to a node."""

    id: str
    kind: str


class ErrandDone(OfNode):
    """A node finished a file operation (an "errand"). `error` is null if it succeeded."""

    id: str
    error: str | None


DATA: dict[str, type[Struct]] = {
    "rota.timeline.started.v1": TimelineStarted,
    "rota.command.done.v1": CommandDone,
    "rota.input.rejected.v1": OfNode,
    "rota.policy.set.v1": PolicySet,
    "rota.token.created.v1": TokenCreated,
    "rota.token.revoked.v1": TokenRevoked,
    "rota.folders.published.v1": FoldersPublished,
    "rota.reservations.changed.v1": ReservationsChanged,
    "rota.experiment.submitted.v1": ExperimentSubmitted,
    "rota.experiment.cancelled.v1": ExperimentActed,
    "rota.experiment.held.v1": ExperimentHeld,
    "rota.experiment.released.v1": ExperimentActed,
    "rota.experiment.ended.v1": ExperimentEnded,
    "rota.experiment.archived.v1": OfExperiment,
    "rota.experiment.recalled.v1": OfExperiment,
    "rota.experiment.removed.v1": ExperimentActed,
    "rota.priority.set.v1": PrioritySet,
    "rota.time_limit.set.v1": TimeLimitSet,
    "rota.dependency.changed.v1": DependencyChanged,
    "rota.job.viewed.v1": JobViewed,
    "rota.group.deferred.v1": GroupDeferred,
    "rota.group.excluded.v1": GroupExcluded,
    "rota.group.resumed.v1": GroupResumed,
    "rota.job.queued.v1": OfJobs,
    "rota.job.deferred.v1": JobDeferred,
    "rota.job.paused.v1": JobsActed,
    "rota.job.unpaused.v1": JobsActed,
    "rota.job.retried.v1": JobsActed,
    "rota.job.blocked.v1": OfJobs,
    "rota.job.ended.v1": JobEnded,
    "rota.job.lined_up.v1": JobLinedUp,
    "rota.job.signalled.v1": JobSignalled,
    "rota.job.left_line.v1": OfLine,
    "rota.attempt.placed.v1": AttemptPlaced,
    "rota.attempt.started.v1": OfAttempt,
    "rota.attempt.paused.v1": AttemptActed,
    "rota.attempt.unpaused.v1": AttemptActed,
    "rota.attempt.stopping.v1": AttemptStopping,
    "rota.attempt.signalled.v1": AttemptSignalled,
    "rota.attempt.outdated.v1": OfAttempt,
    "rota.attempt.ended.v1": AttemptEnded,
    "rota.ports.chosen.v1": PortsChosen,
    "rota.task.started.v1": TaskStarted,
    "rota.task.ended.v1": TaskEnded,
    "rota.rank.entered.v1": RankEntered,
    "rota.rank.ended.v1": RankEnded,
    "rota.rank.amended.v1": RankAmended,
    "rota.outputs.stored.v1": OutputsStored,
    "rota.trial.suggested.v1": TrialSuggested,
    "rota.trial.pruned.v1": TrialPruned,
    "rota.search.extended.v1": JobsActed,
    "rota.node.joined.v1": NodeInventory,
    "rota.node.changed.v1": NodeInventory,
    "rota.node.reported.v1": OfNode,
    "rota.node.unreachable.v1": OfNode,
    "rota.node.lost.v1": OfNode,
    "rota.node.returned.v1": OfNode,
    "rota.node.draining.v1": NodeDraining,
    "rota.node.drained.v1": OfNode,
    "rota.node.undrained.v1": NodeActed,
    "rota.node.removed.v1": NodeActed,
    "rota.errand.sent.v1": ErrandSent,
    "rota.errand.done.v1": ErrandDone,
}
