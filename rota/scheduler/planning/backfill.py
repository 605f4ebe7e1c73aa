"""Reservations, and what other jobs may do around them.

A reservation sets aside, on each of its nodes, all that is free of what its job needs. So that room only grows,
and the job's wait is bounded without any time limit. The rest of the node stays open to all, and the part set
aside is open to jobs of higher priority and to those whose time limit ends before the reserved job could start.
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
    REMEMBERED_ANSWERS,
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
"""Beyond the job's ranks, how many of the nodes nearest to fitting have their time limits looked at."""


@dataclass(eq=False)
class ActiveReservation:
    """A reservation with its group at hand."""

    group: Group
    nodes: list[str]
    """One for each rank."""
    since: float
    start: float | None = None
    widened_at: float = 0.0
    overdue: bool = False

    @property
    def shape(self) -> Shape:
        return self.group.shape

    @property
    def place(self) -> tuple[int, float, int, int]:
        """Among reservations."""
        group = self.group
        return -group.priority, group.queued_at, group.experiment, group.order

    def is_like(self, other: "ActiveReservation") -> bool:
        return self.shape == other.shape and self.group.longest_time_limit == other.group.longest_time_limit

    def binds(self, priority: int, ends_by: float) -> bool:
        return priority <= self.group.priority and (self.start is None or ends_by > self.start)

    def record(self) -> Reservation:
        group = self.group
        return Reservation(
            group.experiment, group.name, list(self.nodes), self.since, self.start, self.overdue
        )


def holds_of(state: State) -> list[ActiveReservation]:
    """The journalled reservations whose groups are still in the queue."""
    found = []
    for kept in state.reservations:
        experiment = state.experiments.get(kept.experiment)
        if experiment and state.queue.job_class_of(group := experiment.groups[kept.group]):
            found.append(
                ActiveReservation(group, list(kept.nodes), kept.since, kept.start, kept.since, kept.overdue)
            )
    return found


def binding(
    holds: Iterable[ActiveReservation], group: Group | None, priority: int, ends_by: float
) -> list[ActiveReservation]:
    """The reservations that a job must respect. One that has its own respects only those before it."""
    found = []
    for hold in holds:
        if hold.group is group:
            break
        if hold.binds(priority, ends_by):
            found.append(hold)
    return found


def end_of(time_limit: float | None, now: float) -> float:
    return math.inf if time_limit is None else now + time_limit


def left_by(holds: Iterable[ActiveReservation], name: str, room: FreeResources) -> FreeResources:
    for hold in holds:
        for _ in range(hold.nodes.count(name)):
            room = set_aside(room, hold.shape)
    return room


def is_timed(group: Group) -> bool:
    spec = group.spec
    return spec.estimate is not None or spec.launch.time_limit is not None or bool(group.time_limits)


def stated_end(state: State, attempt: Attempt, now: float) -> float:
    """When its estimate or its time limit says that it will be over."""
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
    """When stated ends leave room for that many ranks on the node; infinity if they never do."""
    known = []
    spare_cpu_millis = node.inventory.cpu_millis - ranks * shape.cpu_millis
    spare_gpu_millis = WHOLE * len(node.inventory.gpus) - ranks * shape.gpus * shape.gpu_millis
    for job, numbers in node.ranks.items():
        attempt = state.attempts[job]
        if (end := stated_end(state, attempt, now)) < math.inf:
            known.append((end, attempt))
            continue
        # Jobs without an end soon settle it, so the rest are seldom read.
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
    """When the job's ranks have room among these nodes."""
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
    """Of nodes in order of how nearly they fit, those that should be free soonest, one for each rank.

    It compares `spare` more nodes than the job has ranks.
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


@lru_cache(maxsize=REMEMBERED_ANSWERS)
def shortfall(room: FreeResources, shape: Shape, ranks: int) -> float:
    """The part of that many ranks' needs that is not free, from 0 to 1."""
    cpu_millis, gpu_millis = ranks * shape.cpu_millis, ranks * shape.gpus * shape.gpu_millis
    missing = cost(max(0, cpu_millis - room.cpu_millis), max(0, gpu_millis - room.gpu_millis))
    memory = 1 - room.memory_bytes / (ranks * shape.memory_bytes) if shape.memory_bytes else 0.0
    return max(missing / (cost(cpu_millis, gpu_millis) or 1), memory)


def covers(capacities: Mapping[str, FreeResources], waiting: Shape, passing: Shape) -> bool:
    """Whether the waiting job could use every node that the passing one could."""
    suits = {room: (ranks_in(room, waiting), ranks_in(room, passing)) for room in set(capacities.values())}
    return all(
        suits[room][0] and allowed(name, waiting)
        for name, room in capacities.items()
        if suits[room][1] and allowed(name, passing)
    )
