"""Backfill: which jobs may start ahead of a job that has a reservation.

A large job would starve if smaller ones took every resource as it came free. So it gets a reservation: one node for
each of its ranks. On each reserved node, free resources are withheld from other jobs, up to what the waiting job
needs. The withheld amount only grows as running jobs end, so the wait is bounded even if no job has a time limit.
Whatever the waiting job does not need stays open to all.

When the jobs on those nodes have estimates or time limits, the reservation also has an expected start (`start_of`).
As in EASY backfill, another job may then use the withheld resources if its own time limit ends by that start, since
it cannot delay the waiting job. A job of higher priority may always use them.

For example, a job needs all 8 GPUs of a node where 3 are free and the other 5 are busy for at most an hour. The 3 are
withheld. A 1-GPU job with a 30-minute time limit is backfilled onto them; one with no time limit is not.

This module has the rules, as functions of the state, so that `rota why` can apply them too. `reservations` keeps the
planner's current reservations, and `blocked_jobs` decides which jobs get one.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from rota.projections.live.account import cost
from rota.projections.live.experiment import Attempt, Group
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.fit import (
    FIT_CACHE_SIZE,
    FreeResources,
    allowed,
    copies,
    free_resources_after,
    ranks_in,
    set_aside,
)
from rota.schemas.journal.facts import Reservation
from rota.schemas.spec.experiment import WHOLE, Shape

SHORTLIST_NODES = 8
"""When choosing nodes to reserve, how many more than the job has ranks are compared by when they will be free."""


@dataclass(eq=False)
class ActiveReservation:
    """A reservation as the planner uses it: the journal's `Reservation`, linked to the group that is waiting."""

    group: Group
    nodes: list[str]
    """The reserved nodes. A name appears once for each rank reserved there."""
    since: float
    start: float | None = None
    """When the job is expected to fit, or None if the jobs in its way have no estimate or time limit."""
    widened_at: float = 0.0
    """When the reservation was made, or last had a node added by `Reservations.widen`."""
    overdue: bool = False

    @property
    def shape(self) -> Shape:
        return self.group.shape

    @property
    def sort_key(self) -> tuple[int, float, int, int]:
        """Orders reservations by priority, then by age."""
        group = self.group
        return -group.priority, group.queued_at, group.experiment, group.order

    def is_like(self, other: "ActiveReservation") -> bool:
        return self.shape == other.shape and self.group.longest_time_limit == other.group.longest_time_limit

    def binds(self, priority: int, ends_by: float) -> bool:
        """Whether a job of this priority, certain to end by `ends_by`, must leave the withheld resources alone."""
        return priority <= self.group.priority and (self.start is None or ends_by > self.start)

    def record(self) -> Reservation:
        group = self.group
        return Reservation(
            group.experiment, group.name, list(self.nodes), self.since, self.start, self.overdue
        )


def active_reservations(state: State) -> list[ActiveReservation]:
    """The journalled reservations whose groups are still in the queue."""
    found = []
    for stored in state.reservations:
        experiment = state.experiments.get(stored.experiment)
        if experiment and state.queue.job_class_of(group := experiment.groups[stored.group]):
            found.append(
                ActiveReservation(
                    group, list(stored.nodes), stored.since, stored.start, stored.since, stored.overdue
                )
            )
    return found


def binding(
    active: Iterable[ActiveReservation], group: Group | None, priority: int, ends_by: float
) -> list[ActiveReservation]:
    """The reservations that a job must respect. A group with its own reservation respects only those ahead of it."""
    found = []
    for reservation in active:
        if reservation.group is group:
            break
        if reservation.binds(priority, ends_by):
            found.append(reservation)
    return found


def end_of(time_limit: float | None, now: float) -> float:
    """The latest that a job started now can end: infinity if it has no time limit."""
    return math.inf if time_limit is None else now + time_limit


def outlasted(state: State, names: Iterable[str], group: Group, now: float) -> set[str]:
    """Those of these nodes that leave the cluster, or begin maintenance, too soon for the group's next job."""
    ends_by = end_of(group.longest_time_limit, now)
    return {name for name in names if state.nodes[name].is_outlasted(ends_by)}


def is_free_too_late(state: State, node: Node, group: Group, now: float) -> bool:
    """Whether the group's next job would meet the node's maintenance, if it started once its resources are free."""
    if not node.windows:
        return False
    start = free_at(state, node, group.shape, 1, now)
    return node.meets_maintenance(end_of(group.longest_time_limit, now if start == math.inf else start))


def left_by(active: Iterable[ActiveReservation], name: str, free: FreeResources) -> FreeResources:
    """What remains of a node's free resources after these reservations have withheld theirs."""
    for reservation in active:
        for _ in range(reservation.nodes.count(name)):
            free = set_aside(free, reservation.shape)
    return free


def is_timed(group: Group) -> bool:
    """Whether the group's jobs have an estimate or a time limit, from which their end can be predicted."""
    spec = group.spec
    return spec.estimate is not None or spec.launch.time_limit is not None or bool(group.time_limits)


def stated_end(state: State, attempt: Attempt, now: float) -> float:
    """When a running attempt should end, by its estimate or its time limit. Infinity if that is unknown."""
    group = state.group_of(attempt)
    if attempt.stopping is not None:
        return now
    if attempt.paused_at is not None or not is_timed(group):
        return math.inf
    began = (now if attempt.started_at is None else attempt.started_at) + attempt.paused_seconds
    limit = max(now, end_of(group.time_limit(attempt.index), began))
    expected = end_of(group.spec.estimate, began)
    return min(limit, expected) if expected > now else limit


def free_at(state: State, node: Node, shape: Shape, ranks: int, now: float) -> float:
    """When that many ranks will fit on the node, by its jobs' estimates and time limits. Infinity if never."""
    known = []
    spare_cpu_millis = node.inventory.cpu_millis - ranks * shape.cpu_millis
    spare_gpu_millis = WHOLE * len(node.inventory.gpus) - ranks * shape.gpus * shape.gpu_millis
    for job, numbers in node.ranks.items():
        attempt = state.attempts[job]
        if (end := stated_end(state, attempt, now)) < math.inf:
            known.append((end, attempt))
            continue
        # Return as soon as the jobs with no known end use too much, which usually spares reading the rest.
        spare_cpu_millis -= len(numbers) * attempt.shape.cpu_millis
        spare_gpu_millis -= len(numbers) * attempt.shape.gpus * attempt.shape.gpu_millis
        if (shape.cpu_millis and spare_cpu_millis < 0) or (shape.gpus and spare_gpu_millis < 0):
            return math.inf
    known.sort(key=lambda each: each[0])

    def enough(leaving: int) -> bool:
        return copies(free_resources_after(node, (attempt for _, attempt in known[:leaving])), shape) >= ranks

    if not enough(len(known)):
        return math.inf
    leaving = bisect_left(range(len(known)), True, key=enough)
    return known[leaving - 1][0] if leaving else now


def start_of(state: State, shape: Shape, nodes: list[str], now: float) -> float | None:
    """A reservation's expected start: when all of the job's ranks will fit on these nodes. None if unknown."""
    missing = shape.ranks
    for time, ranks in sorted(
        (free_at(state, state.nodes[name], shape, min(ranks, shape.ranks), now), ranks)
        for name, ranks in Counter(nodes).items()
    ):
        missing -= ranks
        if missing <= 0:
            return time if time < math.inf else None
    return None


def choose_nodes(
    state: State,
    shape: Shape,
    nearest: Iterable[str],
    capacities: Mapping[str, FreeResources],
    spare: int,
    now: float,
) -> list[str]:
    """Choose the nodes to reserve, one entry for each rank, or none if too few suit the job.

    `nearest` lists nodes by how nearly the job fits now. The first of them are shortlisted, `spare` more than the job
    has ranks, and those expected to be free soonest win.
    """
    shortlist: list[tuple[str, int]] = []
    for name in nearest:
        if allowed(name, shape) and (ranks := ranks_in(capacities[name], shape)):
            shortlist.append((name, min(ranks, shape.ranks)))
            if len(shortlist) == shape.ranks + spare:
                break
    if spare:
        shortlist.sort(key=lambda each: free_at(state, state.nodes[each[0]], shape, each[1], now))
    nodes = [name for name, ranks in shortlist for _ in range(ranks)]
    return sorted(nodes[: shape.ranks]) if len(nodes) >= shape.ranks else []


@lru_cache(maxsize=FIT_CACHE_SIZE)
def shortfall(free: FreeResources, shape: Shape, ranks: int) -> float:
    """The fraction of what that many ranks need that is not free, from 0 to 1."""
    cpu_millis, gpu_millis = ranks * shape.cpu_millis, ranks * shape.gpus * shape.gpu_millis
    missing = cost(max(0, cpu_millis - free.cpu_millis), max(0, gpu_millis - free.gpu_millis))
    memory = 1 - free.memory_bytes / (ranks * shape.memory_bytes) if shape.memory_bytes else 0.0
    return max(missing / (cost(cpu_millis, gpu_millis) or 1), memory)


def covers(capacities: Mapping[str, FreeResources], waiting: Shape, passing: Shape) -> bool:
    """Whether a waiting job could run on every node that suits `passing`, the job that would overtake it."""
    suits = {free: (ranks_in(free, waiting), ranks_in(free, passing)) for free in set(capacities.values())}
    return all(
        suits[free][0] and allowed(name, waiting)
        for name, free in capacities.items()
        if suits[free][1] and allowed(name, passing)
    )
