"""Jobs that have been passed for too long. Time is counted in starts, so it suits jobs of seconds and of days."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from rota.projections.live.experiment import Group
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler.planning.backfill import ActiveReservation, end_of
from rota.scheduler.planning.fair_share import share
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.spec.policy import user_scope

TURNOVERS = 2
"""A job is overdue when this many times as many jobs have started since it was queued as are running."""
FEWEST_STARTS = 32
SHARE_TOLERANCE = 2.0
"""Age counts only against users whose share is at least the overdue job's user's, divided by this."""
BARRED_SIZE = 0.25
"""Jobs of this part of an overdue job's size, or more, wait for it. Smaller ones fill the gaps."""
GROUPS_SEEN_IN_A_JOB_CLASS = 4


class Aging:
    def __init__(self, state: State) -> None:
        self._state = state
        self._starts: deque[float] = deque()
        self._before = -1.0
        self._found: list[tuple[JobClass, Group]] | None = None

    def started(self, now: float) -> None:
        starts = self._starts
        starts.append(now)
        while len(starts) > TURNOVERS * len(self._state.attempts) and len(starts) > FEWEST_STARTS:
            self._before = starts.popleft()

    def review(self) -> None:
        self._found = None

    def holds_for(self, group: Group) -> bool:
        """A grid with a job under way is being served, however long its queue."""
        return group.queued_at < self._before and "placed" not in group.jobs and not group.runs

    def groups(self) -> list[tuple[JobClass, Group]]:
        """The oldest few of each shape and priority, oldest first, as of the last review."""
        if self._found is None:
            found: dict[tuple[Shape, int], list[tuple[float, int, int, JobClass, Group]]] = {}
            for job_class, groups in self._state.queue.job_classes.items() if self._before >= 0 else ():
                for group in map(groups.__getitem__, islice(groups, GROUPS_SEEN_IN_A_JOB_CLASS)):
                    if self.holds_for(group):
                        entry = group.queued_at, group.experiment, group.order, job_class, group
                        found.setdefault((job_class.shape, job_class.priority), []).append(entry)
            oldest = (entry for each in found.values() for entry in sorted(each)[:GROUPS_SEEN_IN_A_JOB_CLASS])
            self._found = [(job_class, group) for *_, job_class, group in sorted(oldest)]
        return self._found


def outranks(state: State, overdue: JobClass, passing: JobClass, now: float) -> bool:
    """Whether an overdue job's age makes up for its place in the order."""
    if overdue.priority != passing.priority:
        return overdue.priority > passing.priority
    ours, theirs = (
        share(state, user_scope(job_class.user), job_class.user, job_class.project, now)
        for job_class in (overdue, passing)
    )
    return ours <= SHARE_TOLERANCE * theirs


def blocks(
    state: State,
    hold: ActiveReservation,
    job_class: JobClass,
    now: float,
    covers: Callable[[Shape, Shape], bool],
) -> bool:
    """Whether a lane must leave free room alone until the reserved job has started."""
    if not (hold.overdue and _is_rival(job_class.shape, hold.shape)):
        return False
    waiting = state.queue.job_class_of(hold.group)
    return (
        waiting is not None
        and hold.binds(job_class.priority, end_of(job_class.time_limit, now))
        and covers(hold.shape, job_class.shape)
        and outranks(state, waiting, job_class, now)
    )


def _is_rival(passing: Shape, overdue: Shape) -> bool:
    """Whether it is large enough to wait for the overdue job. Jobs of one CPU or one GPU never are."""
    if overdue.gpus:
        ours, theirs = (shape.ranks * shape.gpus * shape.gpu_millis for shape in (overdue, passing))
    else:
        ours, theirs = (shape.ranks * shape.cpu_millis * (not shape.gpus) for shape in (overdue, passing))
    return theirs > WHOLE and theirs >= BARRED_SIZE * ours
