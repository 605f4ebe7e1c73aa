"""Jobs that have been passed for too long. Time is counted in starts, so it suits jobs of seconds and of days."""

from collections import deque
from collections.abc import Callable
from itertools import islice

from rota.projections.live.experiment import Group
from rota.projections.live.queue import Lane
from rota.projections.live.state import State
from rota.scheduler.planning.backfill import Hold, end_of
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
GROUPS_SEEN_IN_A_LANE = 4


class Overdue:
    def __init__(self, state: State) -> None:
        self._state = state
        self._starts: deque[float] = deque()
        self._before = -1.0
        self._found: list[tuple[Lane, Group]] | None = None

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

    def groups(self) -> list[tuple[Lane, Group]]:
        """The oldest few of each shape and priority, oldest first, as of the last review."""
        if self._found is None:
            found: dict[tuple[Shape, int], list[tuple[float, int, int, Lane, Group]]] = {}
            for lane, groups in self._state.queue.lanes.items() if self._before >= 0 else ():
                for group in map(groups.__getitem__, islice(groups, GROUPS_SEEN_IN_A_LANE)):
                    if self.holds_for(group):
                        entry = group.queued_at, group.experiment, group.order, lane, group
                        found.setdefault((lane.shape, lane.priority), []).append(entry)
            oldest = (entry for each in found.values() for entry in sorted(each)[:GROUPS_SEEN_IN_A_LANE])
            self._found = [(lane, group) for *_, lane, group in sorted(oldest)]
        return self._found


def outranks(state: State, overdue: Lane, passing: Lane, now: float) -> bool:
    """Whether an overdue job's age makes up for its place in the order."""
    if overdue.priority != passing.priority:
        return overdue.priority > passing.priority
    ours, theirs = (
        share(state, user_scope(lane.user), lane.user, lane.project, now) for lane in (overdue, passing)
    )
    return ours <= SHARE_TOLERANCE * theirs


def bars(state: State, hold: Hold, lane: Lane, now: float, covers: Callable[[Shape, Shape], bool]) -> bool:
    """Whether a lane must leave free room alone until the reserved job has started."""
    if not (hold.overdue and _is_rival(lane.shape, hold.shape)):
        return False
    waiting = state.queue.lane_of(hold.group)
    return (
        waiting is not None
        and hold.binds(lane.priority, end_of(lane.time_limit, now))
        and covers(hold.shape, lane.shape)
        and outranks(state, waiting, lane, now)
    )


def _is_rival(passing: Shape, overdue: Shape) -> bool:
    """Whether it is large enough to wait for the overdue job. Jobs of one CPU or one GPU never are."""
    if overdue.gpus:
        ours, theirs = (shape.ranks * shape.gpus * shape.gpu_millis for shape in (overdue, passing))
    else:
        ours, theirs = (shape.ranks * shape.cpu_millis * (not shape.gpus) for shape in (overdue, passing))
    return theirs > WHOLE and theirs >= BARRED_SIZE * ours
