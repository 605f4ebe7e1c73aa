"""The groups that have a job to place, kept so that a pass never walks the whole queue."""

from collections.abc import Collection

from msgspec import Struct
from sortedcontainers import SortedDict

from rota.projections.live.experiment import Experiment, Group
from rota.schemas.spec.experiment import Shape


class JobClass(Struct, frozen=True, cache_hash=True, gc=False):
    """Jobs that only their submission tells apart: if the first cannot start, none can."""

    priority: int
    user: str
    project: str
    shape: Shape
    time_limit: float | None
    estimate: float | None
    preemptible: bool


class Queue:
    def __init__(self) -> None:
        self.job_classes: dict[JobClass, SortedDict[tuple[int, int], Group]] = {}
        """No lane is empty. Its groups are keyed by experiment and place in the file."""
        self.changed_job_classes: dict[JobClass, None] = {}
        """Existing lanes that gained or lost a group since the planner last emptied this."""
        self._members: dict[tuple[int, int], tuple[JobClass, Group]] = {}

    def first(self, job_class: JobClass) -> Group:
        return self.job_classes[job_class].peekitem(0)[1]

    def job_class_of(self, group: Group) -> JobClass | None:
        member = self._members.get((group.experiment, group.order))
        return None if member is None else member[0]

    def members(self) -> Collection[tuple[JobClass, Group]]:
        """Every group with its lane, in no set order."""
        return self._members.values()

    def update(self, experiment: Experiment, group: Group) -> None:
        """Call after any change to what a group has queued or placed, or to its experiment's hold."""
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
        self._note(job_class)

    def remove(self, group: Group) -> None:
        key = (group.experiment, group.order)
        if key not in self._members:
            return
        job_class, _ = self._members.pop(key)
        del self.job_classes[job_class][key]
        if not self.job_classes[job_class]:
            del self.job_classes[job_class]
        self._note(job_class)

    def _note(self, job_class: JobClass) -> None:
        # A reader has no planner to empty it, so lanes that have gone must not pile up here.
        if job_class in self.job_classes:
            self.changed_job_classes[job_class] = None
        else:
            self.changed_job_classes.pop(job_class, None)
