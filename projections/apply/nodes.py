"""The effects of facts about nodes."""

from collections.abc import Iterable
from operator import attrgetter

from msgspec.structs import replace

from rota.projections.apply.groups import resume_groups_awaiting
from rota.projections.apply.table import effect
from rota.projections.live import orders
from rota.projections.live.node import Drain, Evacuation, MaintenanceWindow, Node
from rota.projections.live.state import BrokenInvariant, State
from rota.projections.live.timers import timers_of
from rota.schemas.journal import facts
from rota.schemas.messages.file_operations import Evacuate
from rota.schemas.messages.orders import RunFileOperation


@effect
def joined(state: State, fact: facts.NodeJoined) -> None:
    if fact.node not in state.nodes:
        state.nodes[fact.node] = Node(fact.node, fact.incarnation, fact.session, fact.starts, fact.inventory)
    node = _changed(state, fact)
    node.cluster_resources = tuple(sorted(state.cluster_resources))
    if node.incarnation != fact.incarnation:
        if node.ranks:
            raise BrokenInvariant(f"{node.name} began a new incarnation with the old one's ranks on it")
        node.incarnation, node.taken, node.ordered = fact.incarnation, 0, 0
        node.has_unreported = False
    node.session, node.starts, node.inventory, node.contact = (
        fact.session,
        fact.starts,
        fact.inventory,
        "heard",
    )
    resume_groups_awaiting(state, fact.node)


@effect
def changed(state: State, fact: facts.NodeChanged) -> None:
    _changed(state, fact).inventory = fact.inventory


@effect
def reported(state: State, fact: facts.NodeReported) -> None:
    state.nodes[fact.node].taken = fact.taken


@effect
def unreachable(state: State, fact: facts.NodeUnreachable) -> None:
    _changed(state, fact).contact = "unreachable"


@effect
def lost(state: State, fact: facts.NodeLost) -> None:
    _changed(state, fact).contact = "lost"


@effect
def returned(state: State, fact: facts.NodeReturned) -> None:
    _changed(state, fact).contact = "heard"
    resume_groups_awaiting(state, fact.node)


@effect
def draining(state: State, fact: facts.NodeDraining) -> None:
    node = _changed(state, fact)
    evacuation = node.evacuation
    if fact.evacuate and (evacuation is None or evacuation.ended):
        evacuation = Evacuation(fact.actor)
    node.drain = Drain(
        fact.reason, fact.surplus, evacuation=evacuation, maintenance=fact.maintenance, broken=fact.broken
    )


@effect
def drained(state: State, fact: facts.NodeDrained) -> None:
    node = _changed(state, fact)
    if node.drain is None or node.ranks:
        raise BrokenInvariant(f"{node.name} was called safe to remove while it was in use")
    node.drain.done = True


@effect
def undrained(state: State, fact: facts.NodeUndrained) -> None:
    node = _changed(state, fact)
    node.drain, node.failed_starts = None, []


@effect
def maintenance_scheduled(state: State, fact: facts.MaintenanceScheduled) -> None:
    node = _changed(state, fact)
    others = [window for window in node.windows if window.starts_at != fact.starts_at]
    window = MaintenanceWindow(fact.starts_at, fact.ends_at, fact.evict, fact.reason, fact.actor)
    _set_windows(state, node, [*others, window])


@effect
def maintenance_started(state: State, fact: facts.MaintenanceStarted) -> None:
    window, others = _split_windows(node := _changed(state, fact), fact)
    _set_windows(state, node, [*others, replace(window, started=True)])


@effect
def maintenance_ended(state: State, fact: facts.MaintenanceEnded) -> None:
    _set_windows(state, node := _changed(state, fact), _split_windows(node, fact)[1])


@effect
def maintenance_cancelled(state: State, fact: facts.MaintenanceCancelled) -> None:
    _set_windows(state, node := _changed(state, fact), _split_windows(node, fact)[1])


def _split_windows(
    node: Node, fact: facts.MaintenanceFact
) -> tuple[MaintenanceWindow, list[MaintenanceWindow]]:
    """The window that the fact is about, and the node's others."""
    if (window := node.window_at(fact.starts_at)) is None:
        raise BrokenInvariant(f"{node.name} has no maintenance window that starts at {fact.starts_at}")
    return window, [other for other in node.windows if other is not window]


def _set_windows(state: State, node: Node, windows: Iterable[MaintenanceWindow]) -> None:
    for timer in timers_of(node):
        state.timers.remove(timer)
    node.windows = sorted(windows, key=attrgetter("starts_at"))
    for timer in timers_of(node):
        state.timers.add(timer)


@effect
def removed(state: State, fact: facts.NodeRemoved) -> None:
    if _changed(state, fact).ranks:
        raise BrokenInvariant(f"{fact.node} was removed with ranks on it")
    _set_windows(state, state.nodes.pop(fact.node), [])
    resume_groups_awaiting(state, fact.node)


@effect
def file_operation_sent(state: State, fact: facts.FileOperationSent) -> None:
    node = state.nodes[fact.node]
    node.errands[fact.id] = fact.errand
    if isinstance(fact.errand, Evacuate) and node.evacuation is not None:
        node.evacuation.errand = fact.id
    orders.issue(state, fact.node, RunFileOperation(fact.id, fact.errand))


@effect
def file_operation_done(state: State, fact: facts.FileOperationDone) -> None:
    node = state.nodes[fact.node]
    del node.errands[fact.id]
    if node.evacuation is not None and node.evacuation.errand == fact.id:
        node.evacuation.ended, node.evacuation.error = True, fact.error
        if node.is_evacuated:
            resume_groups_awaiting(state, node.name)


def _changed(state: State, fact: facts.NodeFact) -> Node:
    state.changed_nodes[fact.node] = None
    return state.nodes[fact.node]
