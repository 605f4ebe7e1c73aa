"""Lines: jobs that are sent to a node ahead of time, so that a freed room need not wait a round trip.

A node that runs a streak of brief jobs asks for them. Each line waits behind one attempt, and when that
ends, the first in line has its room. The node and the scheduler both follow that rule, each in the order of
the node's reports, so they agree without a word. A job in line has no attempt and holds nothing. The node
gives back whatever has waited too long or is cancelled or paused, so only the node's word ends the wait.
"""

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

MOST_ON_A_NODE = 256
SHORTEST_LINE = 2
FRESH_SECONDS = 0.25
"""An attempt older than this is not brief, and gets no line."""

Action = Literal["cancel", "pause", "unpause"]
CHANGED_BY: dict[Action, tuple[Phase, ...]] = {
    "cancel": ("lined", "lined_paused"),
    "pause": ("lined",),
    "unpause": ("lined_paused",),
}


def fill(state: State, node: Node, wanted_length: int, now: float) -> Iterator[Fact]:
    """Top up the node's lines, once all that fits is placed. Never while other work waits for its turn."""
    if not node.ranks or (group := _next_group(state)) is None or not _may_keep_its_room(state, node, group):
        return
    length = min(wanted_length, max(SHORTEST_LINE, MOST_ON_A_NODE // len(node.ranks)))
    for job in node.ranks:
        holder, line = state.attempts[job], node.lines.get(job)
        room = length - (len(line.prefetched_jobs) if line else 0)
        if 2 * room < length or not _may_lead(state, holder, now):
            continue
        while room > 0 and (group := _next_group(state)):
            if (group.experiment, group.spec.shape) != (holder.experiment, holder.shape):
                break
            queued = group.jobs["queued"]
            start, stop = queued.within(queued.first, queued.first + room)[0]
            room -= stop - start
            yield facts.JobPrefetched(now, group.experiment, group.name, [(start, stop)], node.name, job)


def _may_keep_its_room(state: State, node: Node, group: Group) -> bool:
    """Room in a line never goes back to the planner, so a quota or a node that has shrunk must end the line."""
    experiment, inventory = state.experiments[group.experiment], node.inventory
    scopes = (user_scope(experiment.user), project_scope(experiment.spec.project))
    return (
        node.state == "ready"
        and node.cpu_millis <= inventory.cpu_millis
        and node.memory_bytes <= inventory.memory_bytes
        and allowed(node.name, group.shape)
        and obstacle(capacity_of(node), group.spec.shape) is None
        and all(state.accounts[each].cpu_millis <= quota.quota(state, each).cpu_millis for each in scopes)
    )


def _may_lead(state: State, holder: Attempt, now: float) -> bool:
    undisturbed = holder.state in ("starting", "running") and not state.group_of(holder).spec.preemptible
    return undisturbed and now - holder.placed_at <= FRESH_SECONDS


def _next_group(state: State) -> Group | None:
    """The one whose turn it is, if nothing about its jobs must be decided at the moment that each starts."""
    if len(state.queue.job_classes) != 1:
        return None
    group = state.queue.first(next(iter(state.queue.job_classes)))
    return group if is_prefetchable(group.spec) else None


def signal(
    state: State, group: Group, ranges: Ranges, action: Action, actor: str, now: float
) -> Iterator[Fact]:
    """Pass a user's command on to the nodes where these jobs wait, since they may have started there."""
    for name in state.experiments[group.experiment].nodes:
        node = state.nodes.get(name)
        found = node.find_prefetched(group.experiment, group.name, ranges) if node else []
        here = [(prefetched.index, prefetched.index + 1) for _, prefetched in found]
        if here:
            yield facts.JobSignalled(now, group.experiment, group.name, sorted(here), name, action, actor)


def take_back(state: State, node: Node, left: PrefetchReturned, now: float) -> Iterator[Fact]:
    """The node has not started this job, and will not."""
    named = (each for each in node.prefetched_jobs() if (each.job, each.attempt) == (left.job, left.attempt))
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


def move_up(state: State, node: Node, ended: str, now: float) -> Iterator[Fact]:
    """Give the room of an attempt that has ended to the first in its line."""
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
    """The node on which a job waits in line, and the job that it waits behind."""
    job = group.ref(index)
    return next(
        (name, holder)
        for name, node in state.nodes.items()
        for holder, line in node.lines.items()
        if any(prefetched.job == job for prefetched in line.prefetched_jobs)
    )
