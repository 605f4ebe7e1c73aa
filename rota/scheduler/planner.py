"""The scheduling pass: which queued jobs start now, and where.

A pass costs in proportion to what changed. Lanes that could start under the same conditions share a `Want`.
A want that cannot be met is closed until room comes back, and the pass ends when none is open.
"""

import math
from collections.abc import Iterator
from itertools import islice

from rota.projections.experiment import Ending, Group
from rota.projections.queue import Lane
from rota.projections.state import State
from rota.scheduler import lifecycle, overdue, placement, quota
from rota.scheduler.backfill import Hold, binding, end_of
from rota.scheduler.fit import obstacle
from rota.scheduler.order import Order, Turn, Want
from rota.scheduler.packing import Packing
from rota.scheduler.placement import Plan
from rota.scheduler.preemption import Eviction
from rota.scheduler.reservations import Reservations
from rota.scheduler.rooms import Rooms
from rota.schemas.facts import Fact
from rota.schemas.policy import project_scope, user_scope

MAX_STEP_DECISIONS = 500
REVIEW_SECONDS = 1.0
"""How often the planner looks at what only time changes: shares, reserved starts and whom to preempt."""
MAX_PASSED_GROUPS = 16
"""How many groups at the front of the queue are considered for a reservation, or for preemption."""
MAX_PREEMPTING_JOBS = 64
"""How many of a group's jobs may have victims stopping for them at once."""

_NO_NODE = ""
"""Lanes that no ready node could take are parked under this, and those over a quota under their user."""


class Planner:
    def __init__(self, state: State, packing: Packing | None = None) -> None:
        self.more = False
        """Whether the last step stopped at its bound."""
        self.placing: int | None = None
        """The experiment in hand, to be held if the step raises."""
        self._state = state
        self._rooms = Rooms(packing or Packing())
        self._reservations = Reservations(state, self._rooms)
        self._reservations.reindex(list(state.nodes))
        self._policies = state.policies
        self._order = Order(state, state.now)
        self._overdue = overdue.Overdue(state)
        self._open: dict[Want, None] = {}
        self._parked: dict[str, dict[Lane, None]] = {}
        self._due: list[Hold] = []
        """Reservations whose job may fit now."""
        self._reviewed_at = -math.inf
        self._may_preempt = False
        self._preemptible = {
            (attempt.experiment, attempt.group): group
            for attempt in state.attempts.values()
            if (group := state.group_of(attempt)).spec.preemptible
        }

    @property
    def review_at(self) -> float:
        """A step from this time on also looks at what only time changes."""
        return self._reviewed_at + REVIEW_SECONDS

    def step(self, now: float) -> Iterator[Fact]:
        """The caller applies each fact before it asks for the next."""
        self.placing = None
        self._take_in(now)
        yield from self._place_all(now)
        if self._may_preempt and not self.more:
            self._may_preempt = False
            yield from self._preempt(now)
        self.placing = None
        yield from self._reservations.record(now)

    # What changed

    def _take_in(self, now: float) -> None:
        state, reservations = self._state, self._reservations
        review = now >= self.review_at
        if state.policies is not self._policies:
            self._policies, self._order, self._parked = state.policies, Order(state, now), {}
            review = True
        rooms = {room for name in state.changed_nodes if (room := reservations.refresh(name)) is not None}
        state.changed_nodes.clear()
        reservations.prune(now, thorough=review or reservations.capacity_changed)
        if reservations.capacity_changed:
            reservations.capacity_changed = False
            self._unpark(_NO_NODE)
        for scope in state.changed_accounts:
            self._order.charge(scope)
            self._unpark(scope)
        if review:
            self._review(now)
        if state.queue.changed_lanes:
            self._may_preempt = True
            if self._rooms.packing.learn(state):
                self._rooms.forget_scores()
        for lane in state.queue.changed_lanes:
            self._reopen(lane)
        if review or rooms or state.changed_accounts:
            self._open = dict.fromkeys(self._order.wants)
        self._due = [
            hold
            for hold in reservations.holds
            if review or self.more or any(obstacle(room, hold.shape) is None for room in rooms)
        ]
        state.queue.changed_lanes.clear()
        state.changed_accounts.clear()

    def _review(self, now: float) -> None:
        self._reviewed_at = now
        self._order.review()
        self._overdue.review()
        self._mark_overdue()
        self._reservations.review(now)
        self._preemptible = {key: group for key, group in self._preemptible.items() if "placed" in group.jobs}
        self._may_preempt = True

    def _reopen(self, lane: Lane) -> None:
        if (want := self._order.update(lane)) is not None:
            self._open[want] = None

    def _park(self, lane: Lane, until: str) -> None:
        self._order.remove(lane)
        self._parked.setdefault(until, {})[lane] = None

    def _unpark(self, cause: str) -> None:
        for lane in self._parked.pop(cause, ()):
            self._reopen(lane)

    # Placing

    def _place_all(self, now: float) -> Iterator[Fact]:
        state, reservations = self._state, self._reservations
        after: Turn | None = None
        self.more = False
        for _ in range(MAX_STEP_DECISIONS):
            if reservations.loosened:
                reservations.loosened = False
                self._open, self._due, after = dict.fromkeys(self._order.wants), reservations.holds[:], None
            self._order.rank(now)
            found = self._order.first(self._open, after) if self._open else None
            if self._due and (found is None or self._due[0].group.priority >= found[1].priority):
                yield from self._serve(self._due.pop(0), now)
            elif found is None:
                self._open.clear()
                return
            elif found[1] not in state.queue.lanes:
                self._order.remove(found[1])
            else:
                after, lane, want = found
                yield from self._try(lane, want, now)
                if state.policies:
                    after = None  # with weights, a user's next project can bring their turn forward
        self.more = True

    def _try(self, lane: Lane, want: Want, now: float) -> Iterator[Fact]:
        state = self._state
        group = state.queue.first(lane)
        self.placing = group.experiment
        headroom = quota.headroom(state, lane.user, lane.project)
        if self._reservations.holds and self._barred(lane, now):
            plan = None
        elif headroom.admits(lane.shape):
            wider = self._reservations.wider(lane.priority, end_of(lane.time_limit, now))
            plan = placement.plan(self._rooms, lane.shape, wider, headroom)
        elif quota.unused(state, user_scope(lane.user)).admits(lane.shape):
            plan = None
        else:
            self._park(lane, user_scope(lane.user))
            return
        if plan is None:
            del self._open[want]
            self._open = {other: None for other in self._open if self._possible(other, now)}
        elif not self._protect_passed(lane, plan, now):
            yield from self._place(lane, group, plan, now)

    def _possible(self, want: Want, now: float) -> bool:
        project = want.limited_project
        if project is not None and not quota.unused(self._state, project_scope(project)).admits(want.shape):
            return False
        wider = self._reservations.wider(want.priority, end_of(want.time_limit, now))
        return want in self._order.wants and placement.can_place(self._rooms, want.shape, wider)

    def _serve(self, hold: Hold, now: float) -> Iterator[Fact]:
        """A reserved job goes before the others of its priority, wherever it fits."""
        lane = self._state.queue.lane_of(hold.group)
        if lane is None or not hold.nodes:
            return
        self.placing = hold.group.experiment
        wider = self._reservations.wider(lane.priority, end_of(lane.time_limit, now), hold.group)
        headroom = quota.headroom(self._state, lane.user, lane.project)
        if headroom.admits(lane.shape) and (plan := placement.plan(self._rooms, lane.shape, wider, headroom)):
            yield from self._place(lane, hold.group, plan, now)
        elif lane.shape.ranks > 1:
            self._reservations.gather(hold, now)

    def _place(self, lane: Lane, group: Group, plan: Plan, now: float) -> Iterator[Fact]:
        state = self._state
        seats = placement.seats(state.nodes, lane.shape, plan)
        yield lifecycle.place(group, group.jobs["queued"].first, seats, now)
        for name in state.changed_nodes:
            self._reservations.refresh(name)
        state.changed_nodes.clear()
        state.changed_accounts.clear()
        state.queue.changed_lanes.clear()
        self._overdue.started(now)
        self._order.update(lane)
        self._order.charge(user_scope(lane.user))
        if lane.preemptible:
            self._preemptible[group.experiment, group.name] = group
        if self._reservations.holds and (hold := self._reservations.hold_of(group)):
            self._reservations.served(hold, (seat.node for seat in seats), now)

    # Making room

    def _protect_passed(self, lane: Lane, plan: Plan, now: float) -> bool:
        """Reserve for a job that this plan would pass and hinder. True if the plan must be made again.

        Nothing is reserved until then, so a queue of like jobs never writes a reservation.
        """
        reservations = self._reservations
        if reservations.holds and reservations.widen(lane.shape, lane.priority, plan[0][0], now):
            return True
        for waiting, group in self._passed(lane, now):
            if (
                reservations.hold_of(group) is None
                and any(reservations.hinders(lane.shape, name, waiting.shape) for name, _ in plan)
                and not placement.can_place(self._rooms, waiting.shape, {})
                and reservations.reserve(group, now)
            ):
                self._mark_overdue()
                # It may now come before a reservation whose room was all that it lacked.
                self._due = [hold for hold in reservations.holds if hold.group is group or hold in self._due]
                return True
        return False

    def _passed(self, lane: Lane, now: float) -> Iterator[tuple[Lane, Group]]:
        """The groups that could be given a reservation ahead of this lane: the overdue, then those before it."""
        state, reservations = self._state, self._reservations
        if reservations.has_space(lane.priority, overdue=True):
            for waiting, group in self._overdue.groups():
                if (
                    waiting.shape != lane.shape
                    and state.queue.lane_of(group) == waiting
                    and self._lacks_only_room(waiting)
                    and overdue.outranks(state, waiting, lane, now)
                ):
                    yield waiting, group
        if reservations.has_space(self._order.top_priority, overdue=False):
            for waiting, group in self._front(until=lane):
                if reservations.has_space(waiting.priority, overdue=False):
                    yield waiting, group

    def _lacks_only_room(self, lane: Lane) -> bool:
        headroom = quota.headroom(self._state, lane.user, lane.project)
        return self._reservations.feasible(lane.shape) and headroom.admits(lane.shape)

    def _mark_overdue(self) -> None:
        for hold in self._reservations.holds:
            if not hold.overdue and self._overdue.holds_for(hold.group):
                hold.overdue = True
                self._reservations.reindex([])

    def _barred(self, lane: Lane, now: float) -> bool:
        holds = [hold for hold in self._reservations.holds if hold.overdue]
        return any(overdue.bars(self._state, hold, lane, now, self._reservations.covers) for hold in holds)

    def _front(self, until: Lane | None = None) -> list[tuple[Lane, Group]]:
        """The first groups in order that lack nothing but room."""
        state = self._state
        found: list[tuple[Lane, Group]] = []
        idle: list[tuple[Lane, str | None]] = []
        for lane in self._order.lanes():
            if lane == until or len(found) >= MAX_PASSED_GROUPS:
                break
            if lane not in state.queue.lanes:
                idle.append((lane, None))
            elif not self._reservations.feasible(lane.shape):
                idle.append((lane, _NO_NODE))
            elif quota.headroom(state, lane.user, lane.project).admits(lane.shape):
                groups = state.queue.lanes[lane]
                found += [(lane, groups[key]) for key in islice(groups, MAX_PASSED_GROUPS - len(found))]
        for lane, cause in idle:
            if cause is None:
                self._order.remove(lane)
            else:
                self._park(lane, cause)
        return found

    def _preempt(self, now: float) -> Iterator[Fact]:
        if not self._preemptible:
            return
        state, reservations = self._state, self._reservations
        lowest = min(group.priority for group in self._preemptible.values())
        promised: dict[str, tuple[int, int]] = {}
        for lane, group in self._front():
            if lane.priority <= lowest:
                break
            self.placing = group.experiment
            bound = binding(reservations.holds, group, lane.priority, math.inf)
            eviction = Eviction(state, group, reservations.capacities, bound, now)
            for _ in range(self._startable(lane, group, promised)):
                if not eviction.make_room():
                    break
            if not eviction.nodes:
                continue
            self._promise(lane, len(eviction.nodes), promised)
            message = f"Preempted for {group.experiment}/{group.name}, which has a higher priority."
            for victim in eviction.needed():
                yield from lifecycle.stop(state, victim, Ending("preempted", None, message), now)
            reservations.set(group, sorted(eviction.nodes), now)

    def _startable(self, lane: Lane, group: Group, promised: dict[str, tuple[int, int]]) -> int:
        """How many of the group's jobs would start if there were room."""
        jobs = min(group.count("queued"), MAX_PREEMPTING_JOBS)
        if group.spec.max_parallel is not None:
            jobs = min(jobs, group.spec.max_parallel - group.count("placed"))
        for scope in (user_scope(lane.user), project_scope(lane.project)):
            left = quota.unused(self._state, scope).less(*promised.get(scope, (0, 0)))
            jobs = min(jobs, left.ranks(lane.shape) // lane.shape.ranks)
        return jobs

    def _promise(self, lane: Lane, ranks: int, promised: dict[str, tuple[int, int]]) -> None:
        shape = lane.shape
        for scope in (user_scope(lane.user), project_scope(lane.project)):
            cpus, gpus = promised.get(scope, (0, 0))
            promised[scope] = cpus + ranks * shape.cpu_millis, gpus + ranks * shape.gpus * shape.gpu_millis
