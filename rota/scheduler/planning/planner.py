"""The scheduling pass: which queued jobs start now, and where.

A pass costs in proportion to what changed. Lanes that could start under the same conditions share a `Want`.
A want that cannot be met is closed until room comes back, and the pass ends when none is open.
"""

import math
from collections.abc import Iterator
from itertools import compress

from rota.projections.live.experiment import Group
from rota.projections.live.queue import Lane
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts
from rota.scheduler.planning import placement
from rota.scheduler.planning.backfill import Hold, end_of
from rota.scheduler.planning.blocked_jobs import Protection
from rota.scheduler.planning.capacity_index import Rooms
from rota.scheduler.planning.fair_share import NO_NODE, Order, Place, Want
from rota.scheduler.planning.locality import Locality
from rota.scheduler.planning.packing import Packing
from rota.scheduler.planning.placement import Plan
from rota.scheduler.planning.reservations import Reservations
from rota.scheduler.policy import quota
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import project_scope, user_scope

MAX_STEP_DECISIONS = 500
FEW_WANTS = 64
REVIEW_SECONDS = 1.0
"""How often the planner looks at what only time changes: shares, reserved starts and whom to preempt."""

_Start = tuple[Lane, Group, Plan]


class Planner:
    def __init__(self, state: State, packing: Packing | None = None) -> None:
        self.more = False
        """Whether the last step left something to do."""
        self._placing: int | None = None
        self._state = state
        self._rooms = Rooms(packing or Packing())
        self._reservations = Reservations(state, self._rooms)
        self._reservations.reindex(list(state.nodes))
        self._policies = state.policies
        self._order = Order(state, state.queue.lanes, state.now)
        self._protection = Protection(state, self._order, self._rooms, self._reservations)
        self._locality = Locality(state, self._rooms)
        self._open: set[Want] = set()
        self._due: list[Hold] = []
        """Reservations whose job may fit now."""
        self._reviewed_at = -math.inf
        self._may_preempt = False

    @property
    def placing(self) -> int | None:
        """The experiment in hand, to be held if the step raises."""
        return self._protection.preempting or self._placing

    @property
    def review_at(self) -> float:
        """A step from this time on also looks at what only time changes."""
        return self._reviewed_at + REVIEW_SECONDS

    def step(self, now: float) -> Iterator[Fact]:
        """The caller applies each fact before it asks for the next."""
        self._placing = None
        self._take_in(now)
        yield from self._place_all(now)
        if self._may_preempt and not self.more:
            self._may_preempt = False
            yield from self._protection.preempt(now)
            self.more = bool(self._reservations.loosened)
        self._placing = None
        yield from self._reservations.record(now)

    # What changed

    def _take_in(self, now: float) -> None:
        state, reservations = self._state, self._reservations
        review = now >= self.review_at
        if state.policies is not self._policies:
            self._policies = state.policies
            self._order.rebuild(state.queue.lanes, now)
            review = True
        rooms = {room for name in state.changed_nodes if (room := reservations.refresh(name)) is not None}
        state.changed_nodes.clear()
        reservations.prune(now, thorough=review or reservations.capacity_changed)
        if reservations.capacity_changed:
            reservations.capacity_changed = False
            self._unpark(NO_NODE)
        for scope in state.changed_accounts:
            self._order.charge(scope)
            self._unpark(scope)
        if review:
            self._review(now)
        if self._rooms.packing.learn(state):
            self._rooms.forget_scores()
        for lane in state.queue.changed_lanes:
            self._may_preempt |= self._protection.could_preempt(lane)
            self._reopen(lane)
        if review or rooms or state.changed_accounts:
            self._open = set(self._order.wants)
        self._due = reservations.holds[:] if review or self.more else reservations.fitting(rooms)
        state.queue.changed_lanes.clear()
        state.changed_accounts.clear()

    def _review(self, now: float) -> None:
        self._reviewed_at = now
        self._order.review()
        self._protection.review()
        self._reservations.review(now)
        self._may_preempt = True

    def _reopen(self, lane: Lane) -> None:
        if (want := self._order.update(lane)) is not None:
            self._open.add(want)

    def _unpark(self, cause: str) -> None:
        for lane in self._order.unpark(cause):
            self._reopen(lane)

    # Placing

    def _place_all(self, now: float) -> Iterator[Fact]:
        reservations = self._reservations
        self.more = False
        self._order.rewind()
        for _ in range(MAX_STEP_DECISIONS):
            if reservations.loosened:
                self._use_loosened(now)
            self._order.rank(now)
            place = self._order.first(self._open) if self._open else None
            if self._due and (place is None or self._due[0].group.priority >= place[2].priority):
                start = self._serve(self._due.pop(0), now)
            elif place is not None:
                start = self._try(place, now)
            else:
                self._open.clear()
                return
            if start is not None:
                lane, group, plan = start
                seats = placement.seats(self._state.nodes, lane.shape, plan)
                yield attempts.place(group, group.jobs["queued"].first, seats, now)
                self._placed(lane, group, plan, now)
        self.more = True

    def _use_loosened(self, now: float) -> None:
        reservations = self._reservations
        rooms = [room for name in reservations.loosened if (room := reservations.free_on(name))]
        reservations.loosened.clear()
        # Under a quota, what a reserved job lacked may not have been room.
        due = reservations.holds if self._state.policies else self._due + reservations.fitting(rooms)
        self._due = [hold for hold in reservations.holds if hold in due]
        before, self._open = self._open, set(self._order.wants)
        self._close_hopeless(now)
        if not self._open <= before:
            self._order.rewind()

    def _try(self, place: Place, now: float) -> _Start | None:
        state = self._state
        experiment, order, lane, want = place
        groups = state.queue.lanes.get(lane)
        if groups is None:
            self._order.remove(lane)
            return None
        self._placing = experiment
        headroom = quota.headroom(state, lane.user, lane.project)
        if self._protection.bars(lane, now):
            plan = None
        elif headroom.admits(lane.shape):
            wider = self._reservations.wider(lane.priority, end_of(lane.time_limit, now))
            if plan := placement.plan(self._rooms, lane.shape, wider, headroom):
                plan = self._locality.improve(groups[experiment, order], lane.shape, plan, wider)
        elif quota.unused(state, user_scope(lane.user)).admits(lane.shape):
            plan = None
        else:
            self._order.park(lane, user_scope(lane.user))
            return None
        if plan is None:
            self._open.remove(want)
            self._close_hopeless(now)
            return None
        if (passed := self._protection.reserve_against(lane, plan, now)) is not None:
            # It may now come before a reservation whose room was all that it lacked.
            self._due = [
                hold for hold in self._reservations.holds if hold.group is passed or hold in self._due
            ]
            return None
        return lane, groups[experiment, order], plan

    def _close_hopeless(self, now: float) -> None:
        floors = self._order.floors
        if len(self._open) <= FEW_WANTS:
            self._open = {want for want in self._open if want in floors and self._possible(want, now)}
            return
        # Thousands of sizes round down to a few, and each can fit only where its rounded size does.
        wants = list(self._open)
        rounded = list(map(floors.get, wants))
        possible = {floor: floor and self._possible(floor, now) for floor in dict.fromkeys(rounded)}
        hopeful = compress(wants, map(possible.get, rounded))
        self._open = {want for want in hopeful if self._possible(want, now, floors[want].shape)}

    def _possible(self, want: Want, now: float, looser: Shape | None = None) -> bool:
        project = want.limited_project
        if project is not None and not quota.unused(self._state, project_scope(project)).admits(want.shape):
            return False
        wider = self._reservations.wider(want.priority, end_of(want.time_limit, now))
        return placement.can_place(self._rooms, want.shape, wider, looser)

    def _serve(self, hold: Hold, now: float) -> _Start | None:
        """A reserved job goes before the others of its priority, wherever it fits."""
        lane = self._state.queue.lane_of(hold.group)
        if lane is None or not hold.nodes:
            return None
        self._placing = hold.group.experiment
        wider = self._reservations.wider(lane.priority, end_of(lane.time_limit, now), hold.group)
        headroom = quota.headroom(self._state, lane.user, lane.project)
        if headroom.admits(lane.shape) and (plan := placement.plan(self._rooms, lane.shape, wider, headroom)):
            self._order.update(lane)  # it may have been parked
            return lane, hold.group, self._locality.improve(hold.group, lane.shape, plan, wider)
        if lane.shape.ranks > 1:
            self._reservations.gather(hold, now)
        if headroom is quota.NO_QUOTA:
            # A later reservation may use no more than this one, so a like job would fare no better.
            self._due = [later for later in self._due if not later.is_like(hold)]
        return None

    def _placed(self, lane: Lane, group: Group, plan: Plan, now: float) -> None:
        """Follow the fact's effects, which are known, without looking for what changed."""
        state, reservations = self._state, self._reservations
        for name, devices in plan:
            reservations.seated(name, lane.shape, devices)
        if "queued" not in group.jobs or group.spec.max_parallel is not None:
            self._order.update(lane)
        self._order.charge(user_scope(lane.user))
        self._protection.started(group, now)
        state.changed_nodes.clear()
        state.changed_accounts.clear()
        state.queue.changed_lanes.clear()
        if reservations.holds and (hold := reservations.hold_of(group)):
            reservations.served(hold, (name for name, _ in plan), now)
