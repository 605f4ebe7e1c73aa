"""What is done for jobs that do not fit: reservations when others would pass them, and preemption."""

import math
from collections.abc import Iterator
from itertools import islice

from rota.projections.live.experiment import Ending, Group
from rota.projections.live.queue import Lane
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts
from rota.scheduler.planning import aging, placement
from rota.scheduler.planning.backfill import binding, is_timed
from rota.scheduler.planning.capacity_index import Rooms
from rota.scheduler.planning.fair_share import NO_NODE, Order
from rota.scheduler.planning.placement import Plan
from rota.scheduler.planning.preemption import Eviction
from rota.scheduler.planning.reservations import Reservations
from rota.scheduler.policy import quota
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.policy import project_scope, user_scope

MAX_FRONT_GROUPS = 16
"""How many groups at the front of the queue are considered for a reservation, or for preemption."""
MAX_PREEMPTING_JOBS = 64
"""How many of a group's jobs may have victims stopping for them at once."""


class Protection:
    def __init__(self, state: State, order: Order, rooms: Rooms, reservations: Reservations) -> None:
        self.preempting: int | None = None
        """The experiment in hand."""
        self._state = state
        self._order = order
        self._rooms = rooms
        self._reservations = reservations
        self._overdue = aging.Overdue(state)
        self._preemptible: dict[tuple[int, str], Group] = {}
        self._timed: dict[tuple[int, str], Group] = {}
        """Like the one before, groups with a job under way. Each stays until the review after its last."""
        self._lowest = math.inf
        """The lowest priority among the preemptible."""
        for attempt in state.attempts.values():
            self._note(state.group_of(attempt))

    def started(self, group: Group, now: float) -> None:
        self._overdue.started(now)
        self._note(group)

    def review(self) -> None:
        self._overdue.review()
        self._mark_overdue()
        self._preemptible = {key: group for key, group in self._preemptible.items() if "placed" in group.jobs}
        self._timed = {key: group for key, group in self._timed.items() if "placed" in group.jobs}
        self._lowest = min((group.priority for group in self._preemptible.values()), default=math.inf)

    def could_preempt(self, lane: Lane) -> bool:
        return lane.priority > self._lowest

    def bars(self, lane: Lane, now: float) -> bool:
        """Whether the lane must wait for an overdue job."""
        for hold in self._reservations.holds:
            if hold.overdue and aging.bars(self._state, hold, lane, now, self._reservations.covers):
                return True
        return False

    def reserve_against(self, lane: Lane, plan: Plan, now: float) -> Group | None:
        """Reserve for a group that this plan would pass and hinder. If it does, the plan must be made again.

        Nothing is reserved until then, so a queue of like jobs never writes a reservation.
        """
        reservations = self._reservations
        if reservations.holds and (widened := reservations.widen(lane.shape, lane.priority, plan[0][0], now)):
            return widened.group
        for waiting, group in self._passed(lane, now):
            if (
                reservations.hold_of(group) is None
                and any(reservations.hinders(lane.shape, name, waiting.shape) for name, _ in plan)
                and not placement.can_place(self._rooms, waiting.shape, {})
                and reservations.reserve(group, now, timed=bool(self._timed))
            ):
                self._mark_overdue()
                return group
        return None

    def preempt(self, now: float) -> Iterator[Fact]:
        """Stop victims for the jobs at the front, and reserve the room that they will leave."""
        if not self._preemptible:
            return
        state, reservations = self._state, self._reservations
        promised: dict[str, quota.Headroom] = {}
        hopeless: set[Lane] = set()
        for lane, group in self._front():
            if not self.could_preempt(lane):
                break
            if lane in hopeless:
                continue
            self.preempting = group.experiment
            scopes = (user_scope(lane.user), project_scope(lane.project))
            left = [promised.setdefault(scope, quota.unused(state, scope)) for scope in scopes]
            eviction = self._find_room(group, _startable(group, left[0].within(left[1])), now)
            if not (ranks := len(eviction.nodes)):
                hopeless.add(lane)
                continue
            shape = lane.shape
            for scope in scopes:
                promised[scope] = promised[scope].less(
                    ranks * shape.cpu_millis, ranks * shape.gpus * shape.gpu_millis
                )
            message = f"preempted for {group.experiment}/{group.name}, which has a higher priority"
            for victim in eviction.needed():
                yield from attempts.stop(state, victim, Ending("preempted", None, message), now)
            if reservations.set(group, sorted(eviction.nodes), now):
                reservations.loosen(eviction.nodes)
        self.preempting = None

    def _note(self, group: Group) -> None:
        if is_timed(group):
            self._timed[group.experiment, group.name] = group
        if group.spec.preemptible:
            self._preemptible[group.experiment, group.name] = group
            self._lowest = min(self._lowest, group.priority)

    def _find_room(self, group: Group, jobs: int, now: float) -> Eviction:
        reservations = self._reservations
        bound = binding(reservations.holds, group, group.priority, math.inf)
        if hold := reservations.hold_of(group):
            # Usually its victims are stopping already, and there is no need to search the cluster again.
            eviction = Eviction(self._state, group, dict.fromkeys(hold.nodes), bound, now)
            if all(eviction.make_room() for _ in range(jobs)) and not eviction.victims:
                return eviction
        eviction = Eviction(self._state, group, reservations.capacities if jobs else (), bound, now)
        for _ in range(jobs):
            if not eviction.make_room():
                break
        return eviction

    def _passed(self, lane: Lane, now: float) -> Iterator[tuple[Lane, Group]]:
        """The groups that could be given a reservation ahead of this lane: the overdue, then those before it."""
        state, reservations = self._state, self._reservations
        if reservations.has_space(lane.priority, overdue=True):
            for waiting, group in self._overdue.groups():
                if (
                    waiting.shape != lane.shape
                    and state.queue.lane_of(group) == waiting
                    and self._overdue.holds_for(group)
                    and reservations.feasible(waiting.shape)
                    and quota.headroom(state, waiting.user, waiting.project).admits(waiting.shape)
                    and aging.outranks(state, waiting, lane, now)
                ):
                    yield waiting, group
        if reservations.has_space(self._order.top_priority, overdue=False):
            for waiting, group in self._front(until=lane):
                if reservations.has_space(waiting.priority, overdue=False):
                    yield waiting, group

    def _mark_overdue(self) -> None:
        for hold in self._reservations.holds:
            if not hold.overdue and self._overdue.holds_for(hold.group):
                hold.overdue = True
                self._reservations.reindex([])

    def _front(self, until: Lane | None = None) -> list[tuple[Lane, Group]]:
        """The first groups in order that lack nothing but room. Those that no node could take are put aside."""
        state = self._state
        found: list[tuple[Lane, Group]] = []
        idle = []
        for lane in self._order.lanes():
            if lane == until or len(found) >= MAX_FRONT_GROUPS:
                break
            if lane not in state.queue.lanes or not self._reservations.feasible(lane.shape):
                idle.append(lane)
            elif quota.headroom(state, lane.user, lane.project).admits(lane.shape):
                groups = state.queue.lanes[lane]
                found += [(lane, groups[key]) for key in islice(groups, MAX_FRONT_GROUPS - len(found))]
        for lane in idle:
            self._order.park(lane, NO_NODE)
        return found


def _startable(group: Group, headroom: quota.Headroom) -> int:
    """How many of the group's jobs would start if there were room."""
    shape = group.spec.shape
    jobs = min(group.count("queued"), MAX_PREEMPTING_JOBS, headroom.ranks(shape) // shape.ranks)
    most = group.spec.max_parallel
    return jobs if most is None else min(jobs, most - group.count("placed"))
