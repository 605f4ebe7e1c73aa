"""Aging: a queued job becomes *overdue* once many other jobs have started ahead of it.

An overdue job may get a reservation out of fair-share order, and large jobs then wait for it. Age is counted in job
starts, not seconds, so one threshold suits jobs of seconds and of days.
"""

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
"""A job is overdue once the starts since it was queued exceed this multiple of the number of running jobs."""
MIN_STARTS = 32
"""No job is overdue until more than this many others have started since it was queued."""
SHARE_TOLERANCE = 2.0
"""An overdue job goes ahead of another user's only if its own user's weighted usage is at most this times theirs."""
BLOCKED_SIZE_RATIO = 0.25
"""Jobs at least this fraction of an overdue job's size must wait for it. Smaller ones may still backfill."""
GROUPS_PER_JOB_CLASS = 4
JOB_CLASSES_PER_REVIEW = 4096
"""A longer queue is searched for overdue groups one part after another."""


class Aging:
    """Records when recent jobs started, to tell which queued groups are overdue."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._starts: deque[float] = deque()
        self._overdue_before = -1.0
        self._first_searched = 0
        self._found: list[tuple[JobClass, Group]] | None = None

    def started(self, now: float) -> None:
        starts = self._starts
        starts.append(now)
        while len(starts) > TURNOVERS * len(self._state.attempts) and len(starts) > MIN_STARTS:
            self._overdue_before = starts.popleft()

    def review(self) -> None:
        self._found = None
        self._first_searched += JOB_CLASSES_PER_REVIEW
        if self._first_searched >= len(self._state.queue.job_classes):
            self._first_searched = 0

    def is_overdue(self, group: Group) -> bool:
        """Whether the group is overdue. A grid that has run or is running any job never is, however many are queued."""
        return group.queued_at < self._overdue_before and "placed" not in group.jobs and not group.runs

    def groups(self) -> list[tuple[JobClass, Group]]:
        """The oldest few overdue groups of each shape and priority, oldest first. Cached until the next `review`."""
        if self._found is None:
            found: dict[tuple[Shape, int], list[tuple[float, int, int, JobClass, Group]]] = {}
            job_classes = self._state.queue.job_classes.items() if self._overdue_before >= 0 else ()
            first = self._first_searched
            for job_class, groups in islice(job_classes, first, first + JOB_CLASSES_PER_REVIEW):
                for group in map(groups.__getitem__, islice(groups, GROUPS_PER_JOB_CLASS)):
                    if self.is_overdue(group):
                        entry = group.queued_at, group.experiment, group.order, job_class, group
                        found.setdefault((job_class.shape, job_class.priority), []).append(entry)
            oldest = (entry for each in found.values() for entry in sorted(each)[:GROUPS_PER_JOB_CLASS])
            self._found = [(job_class, group) for *_, job_class, group in sorted(oldest)]
        return self._found


def outranks(state: State, overdue: JobClass, passing: JobClass, now: float) -> bool:
    """Whether an overdue job may go ahead of `passing`: by priority, or at equal priority by a close enough share."""
    if overdue.priority != passing.priority:
        return overdue.priority > passing.priority
    ours, theirs = (
        share(state, user_scope(job_class.user), job_class.user, job_class.project, now)
        for job_class in (overdue, passing)
    )
    return ours <= SHARE_TOLERANCE * theirs


def blocks(
    state: State,
    reservation: ActiveReservation,
    job_class: JobClass,
    now: float,
    covers: Callable[[Shape, Shape], bool],
) -> bool:
    """Whether this job class must wait, even where it fits, until the reservation's overdue job has started."""
    if not (reservation.overdue and _is_large_enough_to_block(job_class.shape, reservation.shape)):
        return False
    waiting = state.queue.job_class_of(reservation.group)
    return (
        waiting is not None
        and reservation.binds(job_class.priority, end_of(job_class.time_limit, now))
        and covers(reservation.shape, job_class.shape)
        and outranks(state, waiting, job_class, now)
    )


def _is_large_enough_to_block(passing: Shape, overdue: Shape) -> bool:
    """Whether the passing job is large enough that it must wait for the overdue one. One CPU or one GPU never is."""
    if overdue.gpus:
        ours, theirs = (shape.ranks * shape.gpus * shape.gpu_millis for shape in (overdue, passing))
    else:
        ours, theirs = (shape.ranks * shape.cpu_millis * (not shape.gpus) for shape in (overdue, passing))
    return theirs > WHOLE and theirs >= BLOCKED_SIZE_RATIO * ours
