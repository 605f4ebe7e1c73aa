"""Which jobs are prefetched: only those that the planner would give the same allocation to, were it freed now.

`rota.scheduler.lifecycle.prefetch` has what becomes of them on the node.
"""

import math
from collections.abc import Iterator, Mapping

from rota.projections.live import orders
from rota.projections.live.account import cost
from rota.projections.live.experiment import Attempt, Group
from rota.projections.live.node import Node
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler.fit import allowed, obstacle
from rota.scheduler.lifecycle.prefetch import Request
from rota.scheduler.lifecycle.prefetchable import is_prefetchable
from rota.scheduler.planning.fair_share import LOOKAHEAD_SECONDS, share
from rota.scheduler.planning.reservations import Reservations
from rota.scheduler.policy import quota
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import project_scope, user_scope

MAX_JOBS_PER_NODE = 256
"""Shared out among a node's prefetch queues, though each may have at least `MIN_DEPTH` jobs."""
MIN_DEPTH = 2
MAX_ATTEMPT_AGE_SECONDS = 0.25
"""No jobs are prefetched behind an attempt older than this, since it is evidently not short."""
MAX_JOB_CLASSES = 256
"""With more job classes than this in the queue, nothing is prefetched, as each must be checked against the node."""


class Prefetcher:
    """Tops up nodes' prefetch queues. Use it only once all that fits is placed."""

    def __init__(self, state: State, reservations: Reservations) -> None:
        self._state = state
        self._reservations = reservations

    def fill(self, node: Node, requests: Mapping[int, Request], now: float) -> Iterator[Fact]:
        """Prefetch behind the node's running jobs. `requests` has what it asked for, by experiment."""
        if not self._may_reuse_allocations(node):
            return
        most = max(MIN_DEPTH, MAX_JOBS_PER_NODE // len(node.ranks))
        contenders: list[JobClass] | None = None
        for holder in map(self._state.attempts.__getitem__, node.ranks):
            if (request := requests.get(holder.experiment)) is None:
                continue
            depth, queue = min(request.depth, most), node.lines.get(holder.job)
            vacant = depth - (len(queue.prefetched_jobs) if queue else 0)
            if 2 * vacant < depth or not self._may_prefetch_behind(holder, now):
                continue
            if contenders is None and (contenders := self._contenders(node)) is None:
                return
            if not contenders and request.takes_successors:
                yield from self._successors(node, holder, vacant, now)
            elif job_class := self._next_in_fair_share(holder, contenders, now):
                yield from self._queued_jobs(node, holder, job_class, vacant, now)

    def _may_reuse_allocations(self, node: Node) -> bool:
        """The planner never checks an allocation that passes down a prefetch queue, so that is done here."""
        return (
            bool(node.ranks)
            and node.name in self._reservations.capacities
            and node.takes_work
            and node.cpu_millis <= node.inventory.cpu_millis
            and node.memory_bytes <= node.inventory.memory_bytes
            and not any(node.name in reservation.nodes for reservation in self._reservations.active)
        )

    def _may_prefetch_behind(self, holder: Attempt, now: float) -> bool:
        state = self._state
        experiment = state.experiments[holder.experiment]
        scopes = (user_scope(experiment.user), project_scope(experiment.spec.project))
        return (
            holder.state in ("starting", "running")
            and not state.group_of(holder).spec.preemptible
            and now - holder.placed_at <= MAX_ATTEMPT_AGE_SECONDS
            and all(state.accounts[each].cpu_millis <= quota.quota(state, each).cpu_millis for each in scopes)
        )

    def _contenders(self, node: Node) -> list[JobClass] | None:
        """The queued job classes of the highest priority that could use this node. None if there are too many."""
        job_classes = self._state.queue.job_classes
        if len(job_classes) > MAX_JOB_CLASSES:
            return None
        able = [each for each in job_classes if self._could_use(node, each.shape)]
        top = max((each.priority for each in able), default=0)
        return [each for each in able if each.priority == top]

    def _could_use(self, node: Node, shape: Shape) -> bool:
        return (
            allowed(node.name, shape)
            and obstacle(self._reservations.capacities[node.name], shape) is None
            and self._reservations.feasible(shape)
        )

    def _next_in_fair_share(self, holder: Attempt, contenders: list[JobClass], now: float) -> JobClass | None:
        """The job class of the holder's user that would get its allocation. None if another might."""
        state, user = self._state, self._state.experiments[holder.experiment].user
        waiting = [each for each in contenders if each in state.queue.job_classes]
        own = min(
            (each for each in waiting if each.user == user),
            key=lambda each: (self._share(each, project_scope(each.project), now), self._head(each)),
            default=None,
        )
        if own is None:
            return None
        freed = LOOKAHEAD_SECONDS * cost(holder.shape.cpu_millis, 0) / quota.weight(state, user, own.project)
        own_share = self._share(own, user_scope(user), now) - freed
        for other in waiting:
            if other is own or not quota.headroom(state, other.user, other.project).admits(other.shape):
                continue
            if other.user != user and self._share(other, user_scope(other.user), now) < own_share:
                return None
            # A group of another size that has never run ages, and gets a reservation, only by the planner's placements.
            group = state.queue.first(other)
            if other.shape != own.shape and "placed" not in group.jobs and not group.runs:
                return None
        return own

    def _share(self, job_class: JobClass, scope: str, now: float) -> float:
        return share(self._state, scope, job_class.user, job_class.project, now)

    def _head(self, job_class: JobClass) -> tuple[int, int]:
        return next(iter(self._state.queue.job_classes[job_class]))

    def _queued_jobs(
        self, node: Node, holder: Attempt, job_class: JobClass, vacant: int, now: float
    ) -> Iterator[Fact]:
        queue = self._state.queue
        while vacant > 0 and job_class in queue.job_classes:
            if not self._could_take_over(node, holder, group := queue.first(job_class), now):
                return
            queued = group.jobs["queued"]
            start, stop = queued.within(queued.first, queued.first + vacant)[0]
            vacant -= stop - start
            yield facts.JobPrefetched(
                now, group.experiment, group.name, [(start, stop)], node.name, holder.job
            )

    def _successors(self, node: Node, holder: Attempt, vacant: int, now: float) -> Iterator[Fact]:
        """Prefetch the chain of single jobs that follows the last job in the holder's queue."""
        experiment, queue = self._state.experiments[holder.experiment], node.lines.get(holder.job)
        last = experiment.groups[queue.prefetched_jobs[-1].group if queue else holder.group]
        if experiment.held is not None or experiment.only_incarnation is None:
            return
        for _ in range(vacant):
            if last.size != 1 or len(last.dependants) != 1:
                return
            group = experiment.groups[last.dependants[0]]
            if not (
                group.spec.when == "success"
                and group.spec.needs == [last.name]
                and not (group.spec.awaited or group.indirect_needs or group.deferral)
                and (group.size, group.count("blocked")) == (1, 1)
                and not orders.has_inputs_to_stage(experiment, group.spec)
                and self._could_take_over(node, holder, group, now)
            ):
                return
            yield facts.JobPrefetched(now, experiment.id, group.name, [(0, 1)], node.name, holder.job)
            last = group

    def _could_take_over(self, node: Node, holder: Attempt, group: Group, now: float) -> bool:
        return (
            (group.experiment, group.spec.shape) == (holder.experiment, holder.shape)
            and is_prefetchable(group.spec)
            and self._could_use(node, group.shape)
            and not node.is_outlasted(now + (group.longest_time_limit or math.inf))
        )
