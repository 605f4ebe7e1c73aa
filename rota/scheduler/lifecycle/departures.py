"""Temporary nodes, such as agents in Slurm allocations: each is drained, evacuated and removed with no admin's help."""

from collections.abc import Iterator

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts, declines, health
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

ACTOR = "rota"
REASON = "it is leaving the cluster"


def follow_inventory(state: State, node: Node, now: float) -> Iterator[Fact]:
    """Evacuate a node that has begun to leave, undrain one that is back, and follow its health check."""
    if node.inventory.leaving and node.evacuation is None:
        yield facts.NodeDraining(now, node.name, ACTOR, REASON, evacuate=True)
        yield from attempts.finish_drain(state, node, now)
    elif not node.inventory.leaving and node.drain is not None and node.drain.reason == REASON:
        yield facts.NodeUndrained(now, node.name, ACTOR)
    yield from health.follow_check(node, now)
    if node.drain is not None and not node.drain.done:
        yield from attempts.finish_drain(state, node, now)


def remove_if_gone(state: State, node: Node, now: float) -> Iterator[Fact]:
    """Remove a silent node that said it was leaving, or whose time is over."""
    inventory = node.inventory
    if inventory.leaving or (inventory.ends_at is not None and inventory.ends_at < now):
        yield from attempts.lose_ranks(state, node, f"{node.name} left the cluster", now)
        yield facts.NodeRemoved(now, node.name, ACTOR)
        yield from declines.after_node_removed(state, now)
