"""Facts about jobs that have no running attempt: waiting, prefetched or ended."""

from typing import Literal

from rota.schemas.base.ids import JobOutcome, LockKind
from rota.schemas.base.indices import Ranges
from rota.schemas.journal.facts.experiments import ExperimentFact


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


class JobLocked(JobsFact, tag="job.locked.v1"):
    """An admin's change to these jobs, running or not, cannot be undone by their owner."""

    kind: LockKind
    actor: str


class JobUnlocked(JobsFact, tag="job.unlocked.v1"):
    """An admin undid a change that was locked."""

    kind: LockKind
    actor: str


class PrefetchFact(JobsFact):
    """The base of facts about jobs in a node's prefetch queue."""

    node: str

    about_node = "node"


class JobPrefetched(PrefetchFact, tag="job.lined_up.v1"):
    """The jobs were sent to a node ahead of time, each to start there when the job before it ends.

    A job that was still blocked needs the one before it, and starts only if that succeeds.
    """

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


AboutJobs = (
    JobQueued
    | JobDeferred
    | JobPaused
    | JobUnpaused
    | JobRetried
    | JobBlocked
    | JobEnded
    | JobLocked
    | JobUnlocked
    | JobPrefetched
    | JobSignalled
    | JobReturned
)
