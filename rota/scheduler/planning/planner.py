"""The scheduling pass: which queued jobs start now, and where.

The planner takes job classes in fair-share order and places the first job of each that fits. A job with a reservation
goes before the others of its priority. Preemption comes last, for what still does not fit.

A pass costs in proportion to what changed, not to the queue's length. Job classes that can start under the same
conditions share a `SchedulingKey`. A key is *open* while a job with it might fit. One that fails to place is closed
until resources are freed, and the pass ends when no key is open.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import islice

from rota.projections.live.experiment import Group
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts
from rota.scheduler.planning import placement
from rota.scheduler.planning.backfill import ActiveReservation, end_of
from rota.scheduler.planning.blocked_jobs import BlockedJobs
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.planning.fair_share import NO_NODE, FairShareQueue, QueueEntry, SchedulingKey
from rota.scheduler.planning.locality import Locality
from rota.scheduler.planning.packing import Packing
from rota.scheduler.planning.placement import Plan
from rota.scheduler.planning.prefetching import Prefetcher
from rota.scheduler.planning.reservations import Reservations
from rota.scheduler.policy import quota
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.policy import project_scope, user_scope

MAX_STEP_DECISIONS = 500
"""How many placements one step tries before it returns, so that a long pass does not delay other inputs."""
MAX_STEP_TESTS = 30_000
"""A step also returns once it has tested this often whether a size fits, as when every job has a size of its own."""
MAX_STEP_JOB_CLASSES = 2000
"""How many new or changed job classes one step takes in. Nothing is placed until all are in the order."""
FEW_SCHEDULING_KEYS = 64
"""With more open keys than this, they are first ruled out in bulk by their sizes."""
REVIEW_SECONDS = 1.0
"""How often the planner reviews what changes with time alone: fair shares, reservations' starts, and preemption."""

_Start = tuple[JobClass, Group, Plan]


class Planner:
    """Runs scheduling passes. Its indexes are derived from the state, so a new leader simply makes a new planner."""

    def __init__(self, state: State, packing: Packing | None = None) -> None:
        self.more = False
        """Whether the last step stopped with work left, so that the caller should step again at once."""
        self._placing: int | None = None
        self._state = state
        self._index = CapacityIndex(packing or Packing())
        self._reservations = Reservations(state, self._index)
        self._reservations.reindex(list(state.nodes))
        self._policies = state.policies
        self._fair_share = FairShareQueue(state, state.queue.job_classes, state.now)
        self._blocked_jobs = BlockedJobs(state, self._fair_share, self._index, self._reservations)
        self._locality = Locality(state, self._index)
        self.prefetcher = Prefetcher(state, self._reservations)
        self._open: set[SchedulingKey] = set()
        self._due: list[ActiveReservation] = []
        """Reservations whose job may fit now."""
        self._reviewed_at = -math.inf
        self._may_preempt = False

    @property
    def placing(self) -> int | None:
        """The experiment being planned. If the step raises, it is held for an admin, so that it cannot do so again."""
        return self._blocked_jobs.preempting or self._placing

    @property
    def review_at(self) -> float:
        """When the next periodic review of fair shares, reservations and preemption is due."""
        return self._reviewed_at + REVIEW_SECONDS

    def step(self, now: float) -> Iterator[Fact]:
        """Yield the facts of one step of a pass. The caller must apply each fact before it asks for the next."""
        self._placing = None
        if len(changed := self._state.queue.changed_job_classes) > MAX_STEP_JOB_CLASSES:
            self._absorb_job_classes(list(islice(changed, MAX_STEP_JOB_CLASSES)))
            self.more = True
            return
        self._absorb_changes(now)
        yield from self._place_all(now)
        if self._may_preempt and not self.more:
            self._may_preempt = False
            yield from self._blocked_jobs.preempt(now)
            self.more = bool(self._reservations.released_nodes)
        self._placing = None
        yield from self._reservations.record(now)

    # What changed

    def _absorb_changes(self, now: float) -> None:
        state, reservations = self._state, self._reservations
        review = now >= self.review_at
        if state.policies is not self._policies:
            self._policies = state.policies
            self._fair_share.rebuild(state.queue.job_classes, now)
            reservations.forget_capacities()
            review = True
        freed = {free for name in state.changed_nodes if (free := reservations.refresh(name)) is not None}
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
        if self._index.packing.learn(state):
            self._index.forget_scores()
        self._absorb_job_classes(list(state.queue.changed_job_classes))
        if review or freed or state.changed_accounts:
            self._open = set(self._fair_share.keys)
        self._due = reservations.active[:] if review or self.more else reservations.fitting(freed)
        state.changed_accounts.clear()

    def _absorb_job_classes(self, job_classes: list[JobClass]) -> None:
        for job_class in job_classes:
            del self._state.queue.changed_job_classes[job_class]
            self._may_preempt |= self._blocked_jobs.could_preempt(job_class)
            self._reopen(job_class)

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
        self.more, self._index.tests = False, 0
        self._fair_share.rewind()
        for _ in range(MAX_STEP_DECISIONS):
            if reservations.released_nodes:
                self._retry_released_nodes(now)
            self._fair_share.rank(now)
            entry = self._fair_share.first(self._open) if self._open else None
            if self._due and (entry is None or self._due[0].group.priority >= entry[2].priority):
                start = self._try_reserved(self._due.pop(0), now)
            elif entry is not None:
                start = self._try_queued(entry, now)
            else:
                self._open.clear()
                return
            if start is not None:
                job_class, group, plan = start
                seats = placement.seats(self._state.nodes, job_class.shape, plan)
                yield attempts.place(group, group.jobs["queued"].first, seats, now)
                self._placed(job_class, group, plan, now)
                if self._index.tests >= MAX_STEP_TESTS:
                    break
        self.more = True

    def _retry_released_nodes(self, now: float) -> None:
        """Reopen the keys and reservations that may fit now that a reservation has released resources."""
        reservations = self._reservations
        freed = [free for name in reservations.released_nodes if (free := reservations.free_on(name))]
        reservations.released_nodes.clear()
        # With quotas, a reserved job may have been waiting for its quota and not for resources, so retry them all.
        due = reservations.active if self._state.policies else self._due + reservations.fitting(freed)
        self._due = [reservation for reservation in reservations.active if reservation in due]
        before, self._open = self._open, set(self._fair_share.keys)
        self._close_unplaceable(now)
        if not self._open <= before:
            self._fair_share.rewind()

    def _try_queued(self, entry: QueueEntry, now: float) -> _Start | None:
        state = self._state
        experiment, order, job_class, key = entry
        groups = state.queue.job_classes.get(job_class)
        if groups is None:
            self._fair_share.remove(job_class)
            return None
        self._placing = experiment
        headroom = quota.headroom(state, job_class.user, job_class.project)
        if self._blocked_jobs.blocks(job_class, now):
            plan = None
        elif headroom.admits(job_class.shape):
            overrides = self._reservations.overrides(job_class.priority, end_of(job_class.time_limit, now))
            if plan := placement.plan(self._index, job_class.shape, overrides, headroom):
                plan = self._locality.improve(groups[experiment, order], job_class.shape, plan, overrides)
        elif quota.unused(state, user_scope(job_class.user)).admits(job_class.shape):
            plan = None
        else:
            self._fair_share.park(job_class, user_scope(job_class.user))
            return None
        if plan is None:
            self._open.remove(key)
            self._close_unplaceable(now)
            return None
        if (passed := self._blocked_jobs.reserve_against(job_class, plan, now)) is not None:
            # The new reservation may rank ahead of one that withheld all that its job lacked, so try that job now.
            self._due = [
                reservation
                for reservation in self._reservations.active
                if reservation.group is passed or reservation in self._due
            ]
            return None
        return job_class, groups[experiment, order], plan

    def _close_unplaceable(self, now: float) -> None:
        before, keys = self._open, self._fair_share.keys
        if len(before) <= FEW_SCHEDULING_KEYS:
            self._open = {key for key in before if key in keys and self._possible(key, now)}
            return
        self._open = set()
        for family, sizes in self._fair_share.families.items():
            self._open.update(self._possible_in(family, sizes, before, now))

    def _possible_in(
        self,
        family: SchedulingKey,
        sizes: dict[SchedulingKey, tuple[int, int]],
        among: set[SchedulingKey],
        now: float,
    ) -> Iterable[SchedulingKey]:
        """A large family's keys are ruled out by their sizes alone, which is far cheaper than testing each."""
        if len(sizes) <= FEW_SCHEDULING_KEYS:
            return (key for key in sizes if key in among and self._possible(key, now))
        overrides = self._reservations.overrides(family.priority, end_of(family.time_limit, now))
        cpus, memory = placement.size_limits(self._index, family.shape, overrides)
        if not cpus:
            return ()
        if 4 * len(among) < len(sizes):  # otherwise it is faster to read `sizes` through, in memory's order
            sizes = {key: sizes[key] for key in among if key in sizes}
        self._index.tests += len(sizes)
        fitting = [
            key
            for key, size in sizes.items()
            if size[1] <= memory[bisect_left(cpus, size[0])] and key in among
        ]
        if family.shape.ranks == 1 and not (family.shape.names_nodes or family.limited_project or overrides):
            return fitting
        return (key for key in fitting if self._possible(key, now))

    def _possible(self, key: SchedulingKey, now: float) -> bool:
        project = key.limited_project
        if project is not None and not quota.unused(self._state, project_scope(project)).admits(key.shape):
            return False
        overrides = self._reservations.overrides(key.priority, end_of(key.time_limit, now))
        return placement.can_place(self._index, key.shape, overrides)

    def _try_reserved(self, reservation: ActiveReservation, now: float) -> _Start | None:
        """Try to start a job that has a reservation. It may go wherever it fits, not only on its reserved nodes."""
        job_class = self._state.queue.job_class_of(reservation.group)
        if job_class is None or not reservation.nodes:
            return None
        self._placing = reservation.group.experiment
        overrides = self._reservations.overrides(
            job_class.priority, end_of(job_class.time_limit, now), reservation.group
        )
        headroom = quota.headroom(self._state, job_class.user, job_class.project)
        if headroom.admits(job_class.shape) and (
            plan := placement.plan(self._index, job_class.shape, overrides, headroom)
        ):
            self._fair_share.update(job_class)  # its job class may have been parked
            return (
                job_class,
                reservation.group,
                self._locality.improve(reservation.group, job_class.shape, plan, overrides),
            )
        if job_class.shape.ranks > 1:
            self._reservations.gather(reservation, now)
        if headroom is quota.NO_QUOTA:
            # A later reservation can use no more resources than this one, so skip those for identical jobs.
            self._due = [later for later in self._due if not later.is_like(reservation)]
        return None

    def _placed(self, job_class: JobClass, group: Group, plan: Plan, now: float) -> None:
        """Update the indexes after a placement.

        Its effects are known, which is cheaper than reading the change sets.
        """
        state, reservations = self._state, self._reservations
        for name, devices in plan:
            reservations.rank_placed(name, job_class.shape, devices)
        if "queued" not in group.jobs or group.spec.max_parallel is not None:
            self._fair_share.update(job_class)
        self._fair_share.charge(user_scope(job_class.user))
        self._blocked_jobs.started(group, now)
        state.changed_nodes.clear()
        state.changed_accounts.clear()
        state.queue.changed_job_classes.clear()
        if reservations.active and (reservation := reservations.of_group(group)):
            reservations.served(reservation, (name for name, _ in plan), now)
