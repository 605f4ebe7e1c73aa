"""What is done for jobs that do not fit: reservations when others would pass them, and preemption."""

import math
from collections.abc import Iterator
from itertools import islice

from rota.projections.live.experiment import Ending, Group
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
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
from rota.schemas.spec.policy import project_scope, user_scope

MAX_FRONT_GROUPS = 16
"""How many groups at the front of the queue are considered for a reservation, or for preemption."""
MAX_PREEMPTING_JOBS = 64
"""How many of a group's jobs may have victims stopping for them at once."""


class BlockedJobs:
    def __init__(
        self, state: State, order: FairShareQueue, rooms: CapacityIndex, reservations: Reservations
    ) -> None:
        self.preempting: int | None = None
        """The experiment in hand."""
        self._state = state
        self._fair_share = order
        self._rooms = rooms
        self._reservations = reservations
        self._aging = aging.Aging(state)
        self._preemptible: dict[tuple[int, str], Group] = {}
        self._timed: dict[tuple[int, str], Group] = {}
        """Like the one before, groups with a job under way. Each stays until the review after its last."""
        self._lowest = math.inf
        """The lowest priority among the preemptible."""
        for attempt in state.attempts.values():
            self._note(state.group_of(attempt))

    def started(self, group: Group, now: float) -> None:
        self._aging.started(now)
        self._note(group)

    def review(self) -> None:
        self._aging.review()
        self._mark_overdue()
        self._preemptible = {key: group for key, group in self._preemptible.items() if "placed" in group.jobs}
        self._timed = {key: group for key, group in self._timed.items() if "placed" in group.jobs}
        self._lowest = min((group.priority for group in self._preemptible.values()), default=math.inf)

    def could_preempt(self, job_class: JobClass) -> bool:
        return job_class.priority > self._lowest

    def blocks(self, job_class: JobClass, now: float) -> bool:
        """Whether the lane must wait for an overdue job."""
        for hold in self._reservations.holds:
            if hold.overdue and aging.blocks(self._state, hold, job_class, now, self._reservations.covers):
                return True
        return False

    def reserve_against(self, job_class: JobClass, plan: Plan, now: float) -> Group | None:
        """Reserve for a group that this plan would pass and hinder. If it does, the plan must be made again.

        Nothing is reserved until then, so a queue of like jobs never writes a reservation.
        """
        reservations = self._reservations
        if reservations.holds and (
            widened := reservations.widen(job_class.shape, job_class.priority, plan[0][0], now)
        ):
            return widened.group
        for waiting, group in self._passed(job_class, now):
            if (
                reservations.hold_of(group) is None
                and any(reservations.hinders(job_class.shape, name, waiting.shape) for name, _ in plan)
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
        hopeless: set[JobClass] = set()
        for job_class, group in self._front():
            if not self.could_preempt(job_class):
                break
            if job_class in hopeless:
                continue
            self.preempting = group.experiment
            scopes = (user_scope(job_class.user), project_scope(job_class.project))
            left = [promised.setdefault(scope, quota.unused(state, scope)) for scope in scopes]
            eviction = self._find_room(group, _startable(group, left[0].within(left[1])), now)
            if not (ranks := len(eviction.nodes)):
                hopeless.add(job_class)
                continue
            shape = job_class.shape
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

    def _passed(self, job_class: JobClass, now: float) -> Iterator[tuple[JobClass, Group]]:
        """The groups that could be given a reservation ahead of this lane: the overdue, then those before it."""
        state, reservations = self._state, self._reservations
        if reservations.has_space(job_class.priority, overdue=True):
            for waiting, group in self._aging.groups():
                if (
                    waiting.shape != job_class.shape
                    and state.queue.job_class_of(group) == waiting
                    and self._aging.holds_for(group)
                    and reservations.feasible(waiting.shape)
                    and quota.headroom(state, waiting.user, waiting.project).admits(waiting.shape)
                    and aging.outranks(state, waiting, job_class, now)
                ):
                    yield waiting, group
        if reservations.has_space(self._fair_share.top_priority, overdue=False):
            for waiting, group in self._front(until=job_class):
                if reservations.has_space(waiting.priority, overdue=False):
                    yield waiting, group

    def _mark_overdue(self) -> None:
        for hold in self._reservations.holds:
            if not hold.overdue and self._aging.holds_for(hold.group):
                hold.overdue = True
                self._reservations.reindex([])

    def _front(self, until: JobClass | None = None) -> list[tuple[JobClass, Group]]:
        """The first groups in order that lack nothing but room. Those that no node could take are put aside."""
        state = self._state
        found: list[tuple[JobClass, Group]] = []
        idle = []
        for job_class in self._fair_share.job_classes():
            if job_class == until or len(found) >= MAX_FRONT_GROUPS:
                break
            if job_class not in state.queue.job_classes or not self._reservations.feasible(job_class.shape):
                idle.append(job_class)
            elif quota.headroom(state, job_class.user, job_class.project).admits(job_class.shape):
                groups = state.queue.job_classes[job_class]
                found += [(job_class, groups[key]) for key in islice(groups, MAX_FRONT_GROUPS - len(found))]
        for job_class in idle:
            self._fair_share.park(job_class, NO_NODE)
        return found


def _startable(group: Group, headroom: quota.Headroom) -> int:
    """How many of the group's jobs would start if there were room."""
    shape = group.spec.shape
    jobs = min(group.count("queued"), MAX_PREEMPTING_JOBS, headroom.ranks(shape) // shape.ranks)
    most = group.spec.max_parallel
    return jobs if most is None else min(jobs, most - group.count("placed"))
