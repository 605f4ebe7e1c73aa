"""The scheduling pass: which queued jobs start now, and where.

A pass costs in proportion to what changed. Lanes that could start under the same conditions share a `SchedulingKey`.
A want that cannot be met is closed until room comes back, and the pass ends when none is open.
"""

import math
from collections.abc import Iterator
from itertools import compress

from rota.projections.live.experiment import Group
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts
from rota.scheduler.planning import placement
from rota.scheduler.planning.backfill import ActiveReservation, end_of
from rota.scheduler.planning.blocked_jobs import BlockedJobs
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.planning.fair_share import NO_NODE, FairShareQueue, Place, SchedulingKey
from rota.scheduler.planning.locality import Locality
from rota.scheduler.planning.packing import Packing
from rota.scheduler.planning.placement import Plan
from rota.scheduler.planning.reservations import Reservations
from rota.scheduler.policy import quota
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import project_scope, user_scope

MAX_STEP_DECISIONS = 500
FEW_SCHEDULING_KEYS = 64
REVIEW_SECONDS = 1.0
"""How often the planner looks at what only time changes: shares, reserved starts and whom to preempt."""

_Start = tuple[JobClass, Group, Plan]


class Planner:
    def __init__(self, state: State, packing: Packing | None = None) -> None:
        self.more = False
        """Whether the last step left something to do."""
        self._placing: int | None = None
        self._state = state
        self._rooms = CapacityIndex(packing or Packing())
        self._reservations = Reservations(state, self._rooms)
        self._reservations.reindex(list(state.nodes))
        self._policies = state.policies
        self._fair_share = FairShareQueue(state, state.queue.job_classes, state.now)
        self._blocked_jobs = BlockedJobs(state, self._fair_share, self._rooms, self._reservations)
        self._locality = Locality(state, self._rooms)
        self._open: set[SchedulingKey] = set()
        self._due: list[ActiveReservation] = []
        """Reservations whose job may fit now."""
        self._reviewed_at = -math.inf
        self._may_preempt = False

    @property
    def placing(self) -> int | None:
        """The experiment in hand, to be held if the step raises."""
        return self._blocked_jobs.preempting or self._placing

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
            yield from self._blocked_jobs.preempt(now)
            self.more = bool(self._reservations.loosened)
        self._placing = None
        yield from self._reservations.record(now)

    # What changed

    def _take_in(self, now: float) -> None:
        state, reservations = self._state, self._reservations
        review = now >= self.review_at
        if state.policies is not self._policies:
            self._policies = state.policies
            self._fair_share.rebuild(state.queue.job_classes, now)
            review = True
        rooms = {room for name in state.changed_nodes if (room := reservations.refresh(name)) is not None}
        state.changed_nodes.clear()
        reservations.prune(now, thorough=review or reservations.capacity_changed)
        if reservations.capacity_changed:
            reservations.capacity_changed = False
            self._unpark(NO_NODE)
        for scope in state.changed_accounts:
            self._fair_share.charge(scope)
            self._unpark(scope)
        if review:
            self._review(now)
        if self._rooms.packing.learn(state):
            self._rooms.forget_scores()
        for job_class in state.queue.changed_job_classes:
            self._may_preempt |= self._blocked_jobs.could_preempt(job_class)
            self._reopen(job_class)
        if review or rooms or state.changed_accounts:
            self._open = set(self._fair_share.keys)
        self._due = reservations.holds[:] if review or self.more else reservations.fitting(rooms)
        state.queue.changed_job_classes.clear()
        state.changed_accounts.clear()

    def _review(self, now: float) -> None:
        self._reviewed_at = now
        self._fair_share.review()
        self._blocked_jobs.review()
        self._reservations.review(now)
        self._may_preempt = True

    def _reopen(self, job_class: JobClass) -> None:
        if (key := self._fair_share.update(job_class)) is not None:
            self._open.add(key)

    def _unpark(self, cause: str) -> None:
        for job_class in self._fair_share.unpark(cause):
            self._reopen(job_class)

    # Placing

    def _place_all(self, now: float) -> Iterator[Fact]:
        reservations = self._reservations
        self.more = False
        self._fair_share.rewind()
        for _ in range(MAX_STEP_DECISIONS):
            if reservations.loosened:
                self._use_loosened(now)
            self._fair_share.rank(now)
            place = self._fair_share.first(self._open) if self._open else None
            if self._due and (place is None or self._due[0].group.priority >= place[2].priority):
                start = self._serve(self._due.pop(0), now)
            elif place is not None:
                start = self._try(place, now)
            else:
                self._open.clear()
                return
            if start is not None:
                job_class, group, plan = start
                seats = placement.seats(self._state.nodes, job_class.shape, plan)
                yield attempts.place(group, group.jobs["queued"].first, seats, now)
                self._placed(job_class, group, plan, now)
        self.more = True

    def _use_loosened(self, now: float) -> None:
        reservations = self._reservations
        rooms = [room for name in reservations.loosened if (room := reservations.free_on(name))]
        reservations.loosened.clear()
        # Under a quota, what a reserved job lacked may not have been room.
        due = reservations.holds if self._state.policies else self._due + reservations.fitting(rooms)
        self._due = [hold for hold in reservations.holds if hold in due]
        before, self._open = self._open, set(self._fair_share.keys)
        self._close_hopeless(now)
        if not self._open <= before:
            self._fair_share.rewind()

    def _try(self, place: Place, now: float) -> _Start | None:
        state = self._state
        experiment, order, job_class, key = place
        groups = state.queue.job_classes.get(job_class)
        if groups is None:
            self._fair_share.remove(job_class)
            return None
        self._placing = experiment
        headroom = quota.headroom(state, job_class.user, job_class.project)
        if self._blocked_jobs.blocks(job_class, now):
            plan = None
        elif headroom.admits(job_class.shape):
            wider = self._reservations.wider(job_class.priority, end_of(job_class.time_limit, now))
            if plan := placement.plan(self._rooms, job_class.shape, wider, headroom):
                plan = self._locality.improve(groups[experiment, order], job_class.shape, plan, wider)
        elif quota.unused(state, user_scope(job_class.user)).admits(job_class.shape):
            plan = None
        else:
            self._fair_share.park(job_class, user_scope(job_class.user))
            return None
        if plan is None:
            self._open.remove(key)
            self._close_hopeless(now)
            return None
        if (passed := self._blocked_jobs.reserve_against(job_class, plan, now)) is not None:
            # It may now come before a reservation whose room was all that it lacked.
            self._due = [
                hold for hold in self._reservations.holds if hold.group is passed or hold in self._due
            ]
            return None
        return job_class, groups[experiment, order], plan

    def _close_hopeless(self, now: float) -> None:
        floors = self._fair_share.floors
        if len(self._open) <= FEW_SCHEDULING_KEYS:
            self._open = {key for key in self._open if key in floors and self._possible(key, now)}
            return
        # Thousands of sizes round down to a few, and each can fit only where its rounded size does.
        keys = list(self._open)
        rounded = list(map(floors.get, keys))
        possible = {floor: floor and self._possible(floor, now) for floor in dict.fromkeys(rounded)}
        hopeful = compress(keys, map(possible.get, rounded))
        self._open = {key for key in hopeful if self._possible(key, now, floors[key].shape)}

    def _possible(self, key: SchedulingKey, now: float, looser: Shape | None = None) -> bool:
        project = key.limited_project
        if project is not None and not quota.unused(self._state, project_scope(project)).admits(key.shape):
            return False
        wider = self._reservations.wider(key.priority, end_of(key.time_limit, now))
        return placement.can_place(self._rooms, key.shape, wider, looser)

    def _serve(self, hold: ActiveReservation, now: float) -> _Start | None:
        """A reserved job goes before the others of its priority, wherever it fits."""
        job_class = self._state.queue.job_class_of(hold.group)
        if job_class is None or not hold.nodes:
            return None
        self._placing = hold.group.experiment
        wider = self._reservations.wider(job_class.priority, end_of(job_class.time_limit, now), hold.group)
        headroom = quota.headroom(self._state, job_class.user, job_class.project)
        if headroom.admits(job_class.shape) and (
            plan := placement.plan(self._rooms, job_class.shape, wider, headroom)
        ):
            self._fair_share.update(job_class)  # it may have been parked
            return job_class, hold.group, self._locality.improve(hold.group, job_class.shape, plan, wider)
        if job_class.shape.ranks > 1:
            self._reservations.gather(hold, now)
        if headroom is quota.NO_QUOTA:
            # A later reservation may use no more than this one, so a like job would fare no better.
            self._due = [later for later in self._due if not later.is_like(hold)]
        return None

    def _placed(self, job_class: JobClass, group: Group, plan: Plan, now: float) -> None:
        """Follow the fact's effects, which are known, without looking for what changed."""
        state, reservations = self._state, self._reservations
        for name, devices in plan:
            reservations.seated(name, job_class.shape, devices)
        if "queued" not in group.jobs or group.spec.max_parallel is not None:
            self._fair_share.update(job_class)
        self._fair_share.charge(user_scope(job_class.user))
        self._blocked_jobs.started(group, now)
        state.changed_nodes.clear()
        state.changed_accounts.clear()
        state.queue.changed_job_classes.clear()
        if reservations.holds and (hold := reservations.hold_of(group)):
            reservations.served(hold, (name for name, _ in plan), now)
