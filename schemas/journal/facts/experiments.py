"""Facts about whole experiments and groups."""

from rota.schemas.base.ids import ExperimentOutcome, JobOutcome
from rota.schemas.base.indices import Ranges
from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.spec.archive import Archive
from rota.schemas.spec.experiment import ExperimentSpec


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


class GroupLimited(GroupFact, tag="group.limited.v1"):
    """The group is to run again, and the policy has tightened since its submission. Running jobs keep their limit."""

    time_limit: float | None
    """No job of the group has a longer time limit from now on."""
    grace: float


class GroupResumed(GroupFact, tag="group.resumed.v1"):
    """The group is no longer deferred. If `actor` is set, a user retried it, which also clears its excluded nodes."""

    actor: str | None = None
    without_folder: bool = False
    """Too few nodes have the working folder, and the jobs can do without it, so they now go to any node."""


AboutExperiments = (
    ExperimentSubmitted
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
    | GroupLimited
    | GroupResumed
)
