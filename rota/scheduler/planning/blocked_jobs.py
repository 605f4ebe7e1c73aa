"""Keeps jobs that do not fit from starving: reserves nodes when others would overtake them, and preempts for them."""

import math
from collections.abc import Iterator
from itertools import islice

from rota.projections.live.experiment import Ending, Group
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler.fit import NOTHING
from rota.scheduler.lifecycle import attempts
from rota.scheduler.planning import aging, placement
from rota.scheduler.planning.backfill import binding, is_timed
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.planning.fair_share import NO_NODE, FairShareQueue
from rota.scheduler.planning.placement import Plan
from rota.scheduler.planning.preemption import Eviction
from rota.scheduler.planning.reservations import Reservations
from rota.scheduler.policy import quota
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.policy import CLUSTER, project_scope, user_scope

MAX_FRONT_GROUPS = 16
"""How many groups at the front of the queue are considered for a reservation, or for preemption."""
MAX_PREEMPTING_JOBS = 64
"""The most jobs of one group that may be waiting for the jobs that they preempted to stop."""


class BlockedJobs:
    """Decides which waiting groups get a reservation, and which running attempts are preempted for them."""

    def __init__(
        self, state: State, fair_share: FairShareQueue, index: CapacityIndex, reservations: Reservations
    ) -> None:
        self.preempting: int | None = None
        """The experiment that `preempt` is working for, so that it can be held if the pass raises."""
        self._state = state
        self._fair_share = fair_share
        self._index = index
        self._reservations = reservations
        self._aging = aging.Aging(state)
        self._preemptible: dict[tuple[int, str], Group] = {}
        self._timed: dict[tuple[int, str], Group] = {}
        """Running groups with an estimate or time limit.

        Here and in `_preemptible`, `review` drops those that ended.
        """
        self._lowest_preemptible_priority = math.inf
        for attempt in state.attempts.values():
            self._track(state.group_of(attempt))

    def started(self, group: Group, now: float) -> None:
        self._aging.started(now)
        self._track(group)

    def review(self) -> None:
        self._aging.review()
        self._mark_overdue()
        self._preemptible = {key: group for key, group in self._preemptible.items() if "placed" in group.jobs}
        self._timed = {key: group for key, group in self._timed.items() if "placed" in group.jobs}
        self._lowest_preemptible_priority = min(
            (group.priority for group in self._preemptible.values()), default=math.inf
        )

    def could_preempt(self, job_class: JobClass) -> bool:
        return job_class.priority > self._lowest_preemptible_priority

    def blocks(self, job_class: JobClass, now: float) -> bool:
        """Whether the job class must wait for an overdue job."""
        for reservation in self._reservations.active:
            if reservation.overdue and aging.blocks(
                self._state, reservation, job_class, now, self._reservations.covers
            ):
                return True
        return False

    def reserve_against(self, job_class: JobClass, plan: Plan, now: float) -> Group | None:
        """Reserve nodes for a waiting group that this plan would overtake and delay, and return that group.

        If a group is returned, the caller must plan again. Reservations are made only at this point, so a queue of
        identical jobs never writes one to the journal.
        """
        reservations = self._reservations
        if reservations.active and (
            widened := reservations.widen(job_class.shape, job_class.priority, plan[0][0], now)
        ):
            return widened.group
        for waiting, group in self._passed(job_class, now):
            if (
                reservations.of_group(group) is None
                and any(reservations.hinders(job_class.shape, name, waiting.shape) for name, _ in plan)
                and not placement.can_place(
                    self._index, waiting.shape, dict.fromkeys(reservations.outlasted(group, now), NOTHING)
                )
                and reservations.reserve(group, now, timed=bool(self._timed))
            ):
                self._mark_overdue()
                return group
        return None

    def preempt(self, now: float) -> Iterator[Fact]:
        """Preempt attempts for the jobs at the front of the queue, and reserve the resources that this will free."""
        if not self._preemptible:
            return
        state, reservations = self._state, self._reservations
        promised: dict[str, quota.Headroom] = {}
        hopeless: set[JobClass] = set()
        for job_class, group in self._front():
            if not self.could_preempt(job_class):
                break
            if job_class in hopeless:
                continue
            self.preempting = group.experiment
            scopes = (user_scope(job_class.user), project_scope(job_class.project), CLUSTER)
            left = [promised.setdefault(scope, quota.unused(state, scope)) for scope in scopes]
            eviction = self._plan_eviction(
                group, _startable(group, left[0].within(left[1]).within(left[2])), now
            )
            if not (ranks := len(eviction.nodes)):
                hopeless.add(job_class)
                continue
            for scope in scopes:
                promised[scope] = promised[scope].after(job_class.shape, ranks)
            message = f"preempted for {group.experiment}/{group.name}, which has a higher priority"
            for victim in eviction.needed():
                yield from attempts.stop(state, victim, Ending("preempted", None, message), now)
            if reservations.set(group, sorted(eviction.nodes), now):
                reservations.mark_released(eviction.nodes)
        self.preempting = None

    def _track(self, group: Group) -> None:
        if is_timed(group):
            self._timed[group.experiment, group.name] = group
        if group.spec.preemptible:
            self._preemptible[group.experiment, group.name] = group
            self._lowest_preemptible_priority = min(self._lowest_preemptible_priority, group.priority)

    def _plan_eviction(self, group: Group, jobs: int, now: float) -> Eviction:
        reservations = self._reservations
        bound = binding(reservations.active, group, group.priority, math.inf)
        if reservation := reservations.of_group(group):
            # The group's victims are usually stopping already, so try its reserved nodes before the whole cluster.
            eviction = Eviction(self._state, group, dict.fromkeys(reservation.nodes), bound, now)
            if all(eviction.add_job() for _ in range(jobs)) and not eviction.victims:
                return eviction
        outlasted = reservations.outlasted(group, now)
        usable = (name for name in reservations.capacities if name not in outlasted)
        eviction = Eviction(self._state, group, usable if jobs else (), bound, now)
        for _ in range(jobs):
            if not eviction.add_job():
                break
        return eviction

    def _passed(self, job_class: JobClass, now: float) -> Iterator[tuple[JobClass, Group]]:
        """Groups that may get a reservation ahead of this job class: overdue ones, then those earlier in the queue."""
        state, reservations = self._state, self._reservations
        if reservations.below_limit(job_class.priority, overdue=True):
            for waiting, group in self._aging.groups():
                if (
                    waiting.shape != job_class.shape
                    and state.queue.job_class_of(group) == waiting
                    and self._aging.is_overdue(group)
                    and reservations.feasible(waiting.shape)
                    and quota.headroom(state, waiting.user, waiting.project).admits(waiting.shape)
                    and aging.outranks(state, waiting, job_class, now)
                ):
                    yield waiting, group
        if reservations.below_limit(self._fair_share.top_priority, overdue=False):
            for waiting, group in self._front(until=job_class):
                if reservations.below_limit(waiting.priority, overdue=False):
                    yield waiting, group

    def _mark_overdue(self) -> None:
        for reservation in self._reservations.active:
            if not reservation.overdue and self._aging.is_overdue(reservation.group):
                reservation.overdue = True
                self._reservations.reindex([])

    def _front(self, until: JobClass | None = None) -> list[tuple[JobClass, Group]]:
        """The first groups in the queue that wait only for resources. Job classes that fit no ready node are parked."""
        state = self._state
        found: list[tuple[JobClass, Group]] = []
        infeasible = []
        for job_class in self._fair_share.job_classes():
            if job_class == until or len(found) >= MAX_FRONT_GROUPS:
                break
            if job_class not in state.queue.job_classes or not self._reservations.feasible(job_class.shape):
                infeasible.append(job_class)
            elif quota.headroom(state, job_class.user, job_class.project).admits(job_class.shape):
                groups = state.queue.job_classes[job_class]
                found += [(job_class, groups[key]) for key in islice(groups, MAX_FRONT_GROUPS - len(found))]
        for job_class in infeasible:
            self._fair_share.park(job_class, NO_NODE)
        return found


def _startable(group: Group, headroom: quota.Headroom) -> int:
    """How many of the group's jobs its quota and `max_parallel` would let start, if resources were free."""
    shape = group.spec.shape
    jobs = min(group.count("queued"), MAX_PREEMPTING_JOBS, headroom.ranks(shape) // shape.ranks)
    most = group.spec.max_parallel
    return jobs if most is None else min(jobs, most - group.count("placed"))
