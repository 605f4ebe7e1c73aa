"""Events about experiments, their groups, and jobs that have no running attempt."""

from typing import Literal

from msgspec import Struct

from rota.schemas.base.ids import ExperimentOutcome, JobOutcome, LockKind
from rota.schemas.events.base import Acted, Time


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


class GroupLimited(OfGroup):
    """A group that runs again was given the time limit and grace period that the policy now allows."""

    time_limit: float | None
    grace: float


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


class JobLocked(JobsActed):
    """A lock was set or lifted. While it is set, the jobs' owner cannot undo an admin's change of this `kind`."""

    kind: LockKind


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


EXPERIMENT_DATA: dict[str, type[Struct]] = {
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
    "rota.group.limited.v1": GroupLimited,
    "rota.job.locked.v1": JobLocked,
    "rota.job.unlocked.v1": JobLocked,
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
    "rota.search.extended.v1": JobsActed,
}
