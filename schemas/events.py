"""The `data` of each public event. Outside programs rely on these shapes, so a type only ever gains fields.

Every field is always present. Sizes are bytes, durations are seconds, and times are RFC 3339 in UTC.
`python -m rota.schemas.event_schemas` writes the JSON Schemas in `json/` from this module.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.schemas.base.ids import ExperimentOutcome, JobOutcome, Reason, Role

CONTENT_TYPE = "application/cloudevents+json"
POSITION_DIGITS = 20
MAX_LISTED = 100
"""A longer list is cut here, and a count beside it gives its whole length."""
MAX_TEXT = 500

Time = Annotated[str, Meta(extra_json_schema={"format": "date-time"})]


class Acted(Struct):
    actor: str


# The cluster


class TimelineStarted(Struct):
    """A journal was created or restored."""

    timeline: str
    restored: bool


class CommandDone(Acted):
    """The scheduler answered a command. Its effects are the events just before. `user` is who sent it."""

    action: str
    status: str
    message: str
    changed: int
    experiment: int | None
    user: str
    project: str | None


class PolicySet(Acted):
    """`scope` is `cluster`, `user:NAME` or `project:NAME`; `policy` is every key now set for it."""

    scope: str
    user: str | None
    project: str | None
    policy: dict[str, float]


class TokenCreated(Acted):
    id: str
    user: str
    role: Role
    projects: list[str]


class TokenRevoked(Acted):
    id: str


class FoldersPublished(Acted):
    project: str
    removed: str | None = None


class Reservation(Struct):
    job: str
    node_count: int
    start: Time | None


class ReservationsChanged(Struct):
    """The queued jobs for which nodes are now being kept free."""

    count: int
    reservations: list[Reservation]


# Experiments


class OfExperiment(Struct):
    experiment: int
    user: str
    project: str


class ExperimentActed(OfExperiment):
    actor: str


class Resources(Struct):
    """For each rank. Of a range, the least."""

    cpus: float
    memory: int
    gpus: float


class Group(Resources):
    name: str
    job_count: int
    ranks: int
    command: str
    """Of its first task."""
    image: str | None


class ExperimentSubmitted(ExperimentActed):
    name: str
    job_count: int
    group_count: int
    groups: list[Group]
    deadline: Time | None
    rerun_of: int | None


class ExperimentHeld(OfExperiment):
    reason: str


class ExperimentEnded(OfExperiment):
    state: ExperimentOutcome


class PrioritySet(ExperimentActed):
    group: str
    priority: int


class TimeLimitSet(ExperimentActed):
    """For the whole group, or with an `index` for one job of it. Null is no limit."""

    group: str
    index: int | None
    time_limit: float | None


class DependencyChanged(OfExperiment):
    """What its jobs come `after` has ended in this state, or with null has been taken up again."""

    after: str
    state: JobOutcome | None


class JobViewed(Acted):
    """Someone looked at logs or resources. `user` is who looked."""

    experiment: int
    user: str
    project: str
    job: str | None
    what: Literal["logs", "resources"]


class OfGroup(OfExperiment):
    group: str


class GroupDeferred(OfGroup):
    """A node declined one of its jobs. None is placed before `until`, or while all of `nodes` are away."""

    message: str
    until: Time | None
    nodes: list[str]


class GroupExcluded(OfGroup):
    """Its jobs are not placed on this node again, which lacks their working folder."""

    node: str
    message: str


class GroupResumed(OfGroup):
    actor: str | None


class OfJobs(OfExperiment):
    """`count` jobs of one group. Each pair in `indices` is the first and the last of a run of them."""

    job: str
    group: str
    count: int
    indices: list[tuple[int, int]]


class JobsActed(OfJobs):
    actor: str


class JobDeferred(OfJobs):
    until: Time


class JobEnded(OfJobs):
    state: JobOutcome
    message: str
    actor: str | None


class OfLine(OfJobs):
    node: str


class JobLinedUp(OfLine):
    behind: str


class JobSignalled(OfLine):
    action: Literal["cancel", "pause", "unpause"]
    actor: str


# Attempts


class OfAttempt(OfExperiment):
    job: str
    attempt: int


class AttemptActed(OfAttempt):
    actor: str


class Seat(Struct):
    rank: int
    node: str
    gpus: list[int]


class AttemptPlaced(OfAttempt):
    rank_count: int
    ranks: list[Seat]


class AttemptStopping(OfAttempt):
    reason: Reason
    message: str
    actor: str | None


class AttemptEnded(OfAttempt):
    reason: Reason
    exit_code: int | None
    elapsed: float
    message: str


class OfRank(OfAttempt):
    rank: int
    node: str


class PortsChosen(OfRank):
    ports: dict[str, int]


class TaskStarted(OfRank):
    task: int
    name: str


class TaskEnded(TaskStarted):
    exit_code: int | None
    elapsed: float


class RankEnded(OfRank):
    """It held `cpus` and `gpus` for `held_seconds`. What it really used is null where nothing measured it."""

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
    """How a rank that was reported as `node_lost` really ended. If `final`, that is now its attempt's ending."""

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


# Nodes


class OfNode(Struct):
    node: str


class NodeActed(OfNode):
    actor: str


class Gpu(Struct):
    index: int
    model: str
    healthy: bool
    taken: bool


class NodeInventory(OfNode):
    cpus: float
    memory: int
    gpus: list[Gpu]
    labels: dict[str, str]
    version: str


class NodeDraining(NodeActed):
    reason: str
    evacuate: bool


class ErrandSent(NodeActed):
    id: str
    kind: str


class ErrandDone(OfNode):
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
    "rota.attempt.outdated.v1": OfAttempt,
    "rota.attempt.ended.v1": AttemptEnded,
    "rota.ports.chosen.v1": PortsChosen,
    "rota.task.started.v1": TaskStarted,
    "rota.task.ended.v1": TaskEnded,
    "rota.rank.ended.v1": RankEnded,
    "rota.rank.amended.v1": RankAmended,
    "rota.outputs.stored.v1": OutputsStored,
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
