"""An index of the groups that have a job to place, by job class, so that a pass never scans the whole queue."""

from collections.abc import Collection

from msgspec import Struct
from sortedcontainers import SortedDict

from rota.projections.live.experiment import Experiment, Group
from rota.schemas.spec.experiment import Shape


class JobClass(Struct, frozen=True, cache_hash=True, gc=False):
    """Queued jobs with the same owner, priority and requirements. They run in order, so only the first is tested."""

    priority: int
    user: str
    project: str
    shape: Shape
    time_limit: float | None
    estimate: float | None
    preemptible: bool


class Queue:
    """The placeable groups by job class. The order among job classes is the planner's concern."""

    def __init__(self) -> None:
        self.job_classes: dict[JobClass, SortedDict[tuple[int, int], Group]] = {}
        """Each job class's groups, keyed by experiment id and position in the file. No job class is empty."""
        self.changed_job_classes: dict[JobClass, None] = {}
        """The job classes that still exist and gained or lost a group since the planner last cleared this."""
        self._members: dict[tuple[int, int], tuple[JobClass, Group]] = {}

    def first(self, job_class: JobClass) -> Group:
        return self.job_classes[job_class].peekitem(0)[1]

    def job_class_of(self, group: Group) -> JobClass | None:
        member = self._members.get((group.experiment, group.order))
        return None if member is None else member[0]

    def members(self) -> Collection[tuple[JobClass, Group]]:
        """Every queued group with its job class, in no particular order."""
        return self._members.values()

    def update(self, experiment: Experiment, group: Group) -> None:
        """Add or remove a group.

        Call this when its queued or placed jobs change, or its experiment is held or released.
        """
        wanted = experiment.held is None and group.is_placeable
        key = (group.experiment, group.order)
        if wanted == (key in self._members):
            return
        if not wanted:
            self.remove(group)
            return
        spec = group.spec
        job_class = JobClass(
            group.priority,
            experiment.user,
            experiment.spec.project,
            group.shape,
            group.longest_time_limit,
            spec.estimate,
            spec.preemptible,
        )
        if job_class not in self.job_classes:
            self.job_classes[job_class] = SortedDict()
        self.job_classes[job_class][key] = group
        self._members[key] = job_class, group
        self._record_change(job_class)

    def remove(self, group: Group) -> None:
        key = (group.experiment, group.order)
        if key not in self._members:
            return
        job_class, _ = self._members.pop(key)
        del self.job_classes[job_class][key]
        if not self.job_classes[job_class]:
            del self.job_classes[job_class]
        self._record_change(job_class)

    def _record_change(self, job_class: JobClass) -> None:
        # Only the planner clears the change set, so drop emptied job classes here or they would pile up in other
        # readers.
        if job_class in self.job_classes:
            self.changed_job_classes[job_class] = None
        else:
            self.changed_job_classes.pop(job_class, None)
