"""Prefetching: short jobs are sent to a node ahead of time, so that freed resources need not wait for a round trip.

A node asks for this after a streak of short jobs. Each prefetch queue waits behind one attempt, and when that attempt
ends, the first job in the queue is promoted: it takes over the allocation. The node and the scheduler both apply that
rule, in the order of the node's reports, so they agree without exchanging a message.

A prefetched job has no attempt and no resources. The node returns a job that has waited too long, or is cancelled or
paused. The scheduler never takes one back by itself, since the node may already have started it.

A *successor* is prefetched while the one job that it needs is still ahead of it in the queue. The node starts it only
if that job has succeeded there. Otherwise it returns it, or declines it if it has been promoted already.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from rota.projections.live.experiment import Group, Phase
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle import declines, dependencies
from rota.schemas.base.indices import Ranges
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages.reports import PrefetchReturned

Action = Literal["cancel", "pause", "unpause"]
CHANGED_BY: dict[Action, tuple[Phase, ...]] = {
    "cancel": ("lined", "lined_paused"),
    "pause": ("lined",),
    "unpause": ("lined_paused",),
}
"""The phases of prefetched jobs that each command changes. `lined` is the stored name for prefetched."""


class Request(NamedTuple):
    """How many of one experiment's jobs a node wants in each prefetch queue."""

    depth: int
    takes_successors: bool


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
    elif not dependencies.are_met(experiment, group):
        yield facts.JobBlocked(*about)
    yield from dependencies.block(group, now)
    if group.excluded:
        yield from declines.fail_waiting(state, group, now)
    if not group.unfinished or "blocked" in group.jobs:
        yield from dependencies.resolve_dependencies(experiment, [group], now)


def promote(state: State, node: Node, ended: str, now: float) -> Iterator[Fact]:
    """Give the allocation of an attempt that has ended to the first job in its prefetch queue."""
    prefetched = node.lines[ended].prefetched_jobs[0]
    experiment = state.experiments[prefetched.experiment]
    group = experiment.groups[prefetched.group]
    phase = group.phase(prefetched.index)
    about = (now, prefetched.experiment, prefetched.job, prefetched.attempt)
    yield facts.AttemptPlaced(*about, prefetched.group, prefetched.index, [facts.Seat(node.name)], ended)
    if not dependencies.are_met(experiment, group):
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
