"""Prefetching: short jobs are sent to a node ahead of time, so that freed resources need not wait for a round trip.

A node asks for this after a streak of short jobs. Each prefetch queue waits behind one attempt, and when that attempt
ends, the first job in the queue is promoted: it takes over the allocation. The node and the scheduler both apply that
rule, in the order of the node's reports, so they agree without exchanging a message.

A prefetched job has no attempt and no resources. The node returns a job that has waited too long, or is cancelled or
paused. The scheduler never takes one back by itself, since the node may already have started it.
"""

import math
from collections.abc import Iterator
from typing import Literal

from rota.projections.live.experiment import Attempt, Group, Phase
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.fit import allowed, capacity_of, obstacle
from rota.scheduler.lifecycle import declines, dependencies
from rota.scheduler.lifecycle.prefetchable import is_prefetchable
from rota.scheduler.policy import quota
from rota.schemas.base.indices import Ranges
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages.reports import PrefetchReturned
from rota.schemas.spec.policy import project_scope, user_scope

MAX_JOBS_PER_NODE = 256
"""Shared out among a node's prefetch queues, though each may have at least `MIN_DEPTH` jobs."""
MIN_DEPTH = 2
MAX_ATTEMPT_AGE_SECONDS = 0.25
"""No jobs are prefetched behind an attempt older than this, since it is evidently not short."""

Action = Literal["cancel", "pause", "unpause"]
CHANGED_BY: dict[Action, tuple[Phase, ...]] = {
    "cancel": ("lined", "lined_paused"),
    "pause": ("lined",),
    "unpause": ("lined_paused",),
}
"""The phases of prefetched jobs that each command changes. `lined` is the stored name for prefetched."""


def fill(state: State, node: Node, requested_depth: int, now: float) -> Iterator[Fact]:
    """Top up a node's prefetch queues to the depth that it asked for. Call this once all that fits is placed.

    Nothing is prefetched while jobs of more than one job class are queued, since that would bypass fair share.
    """
    if (
        not node.ranks
        or (group := _next_group(state)) is None
        or not _may_reuse_allocation(state, node, group)
    ):
        return
    depth = min(requested_depth, max(MIN_DEPTH, MAX_JOBS_PER_NODE // len(node.ranks)))
    for job in node.ranks:
        holder, queue = state.attempts[job], node.lines.get(job)
        vacant = depth - (len(queue.prefetched_jobs) if queue else 0)
        if 2 * vacant < depth or not _may_prefetch_behind(state, holder, now):
            continue
        while vacant > 0 and (group := _next_group(state)):
            if (group.experiment, group.spec.shape) != (holder.experiment, holder.shape):
                break
            if node.is_outlasted(now + (group.longest_time_limit or math.inf)):
                break
            queued = group.jobs["queued"]
            start, stop = queued.within(queued.first, queued.first + vacant)[0]
            vacant -= stop - start
            yield facts.JobPrefetched(now, group.experiment, group.name, [(start, stop)], node.name, job)


def _may_reuse_allocation(state: State, node: Node, group: Group) -> bool:
    """Whether the group may go on reusing allocations on this node.

    An allocation that passes down a prefetch queue is never checked by the planner again. So prefetching must stop
    when the node is draining or has shrunk, or a quota is exceeded.
    """
    experiment, inventory = state.experiments[group.experiment], node.inventory
    scopes = (user_scope(experiment.user), project_scope(experiment.spec.project))
    return (
        node.takes_work
        and node.cpu_millis <= inventory.cpu_millis
        and node.memory_bytes <= inventory.memory_bytes
        and allowed(node.name, group.shape)
        and obstacle(capacity_of(node), group.spec.shape) is None
        and all(state.accounts[each].cpu_millis <= quota.quota(state, each).cpu_millis for each in scopes)
    )


def _may_prefetch_behind(state: State, holder: Attempt, now: float) -> bool:
    undisturbed = holder.state in ("starting", "running") and not state.group_of(holder).spec.preemptible
    return undisturbed and now - holder.placed_at <= MAX_ATTEMPT_AGE_SECONDS


def _next_group(state: State) -> Group | None:
    """The group to prefetch from: the first in the queue, if all queued jobs are of one class and its keys allow it."""
    if len(state.queue.job_classes) != 1:
        return None
    group = state.queue.first(next(iter(state.queue.job_classes)))
    return group if is_prefetchable(group.spec) else None


def signal(
    state: State, group: Group, ranges: Ranges, action: Action, actor: str, now: float
) -> Iterator[Fact]:
    """Forward a user's command to the nodes that have prefetched these jobs, since they may have started there."""
    for name in state.experiments[group.experiment].nodes:
        node = state.nodes.get(name)
        found = node.find_prefetched(group.experiment, group.name, ranges) if node else []
        here = [(prefetched.index, prefetched.index + 1) for _, prefetched in found]
        if here:
            yield facts.JobSignalled(now, group.experiment, group.name, sorted(here), name, action, actor)


def handle_returned(state: State, node: Node, returned: PrefetchReturned, now: float) -> Iterator[Fact]:
    """Handle a node's report that it has not started a prefetched job and will not: requeue, pause or cancel it."""
    named = (
        each
        for each in node.prefetched_jobs()
        if (each.job, each.attempt) == (returned.job, returned.attempt)
    )
    if (prefetched := next(named, None)) is None:
        return
    experiment = state.experiments[prefetched.experiment]
    group = experiment.groups[prefetched.group]
    phase, about = (
        group.phase(prefetched.index),
        (now, experiment.id, group.name, [(prefetched.index, prefetched.index + 1)]),
    )
    yield facts.JobReturned(*about, node.name)
    if phase == "lined_paused":
        yield facts.JobPaused(*about, prefetched.actor)
    elif phase == "lined_cancelled":
        yield facts.JobEnded(*about, "cancelled", actor=prefetched.actor)
    yield from dependencies.block(group, now)
    if group.excluded:
        yield from declines.fail_waiting(state, group, now)
    if not group.unfinished:
        yield from dependencies.resolve_dependencies(experiment, [group], now)


def promote(state: State, node: Node, ended: str, now: float) -> Iterator[Fact]:
    """Give the allocation of an attempt that has ended to the first job in its prefetch queue."""
    prefetched = node.lines[ended].prefetched_jobs[0]
    group = state.experiments[prefetched.experiment].groups[prefetched.group]
    phase = group.phase(prefetched.index)
    about = (now, prefetched.experiment, prefetched.job, prefetched.attempt)
    yield facts.AttemptPlaced(*about, prefetched.group, prefetched.index, [facts.Seat(node.name)], ended)
    if group.awaits_dependencies:
        yield facts.AttemptOutdated(*about)
    if phase == "lined_paused":
        yield facts.AttemptPaused(*about, prefetched.actor)
    elif phase == "lined_cancelled":
        yield facts.AttemptStopping(
            *about, "cancelled", None, f"cancelled by {prefetched.actor}", prefetched.actor
        )


def place_of(state: State, group: Group, index: int) -> tuple[str, str]:
    """The node that has prefetched a job, and the running job that it waits behind."""
    job = group.ref(index)
    return next(
        (name, holder)
        for name, node in state.nodes.items()
        for holder, queue in node.lines.items()
        if any(prefetched.job == job for prefetched in queue.prefetched_jobs)
    )
