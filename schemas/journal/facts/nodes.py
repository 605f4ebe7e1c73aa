"""Facts about nodes: their sessions, inventories, drains and maintenance windows."""

from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.spec.inventory import Inventory


class NodeFact(BaseFact):
    """The base of facts about one node."""

    node: str

    about_node = "node"
    public = True


class NodeJoined(NodeFact, tag="node.joined.v1"):
    """An agent began a session as this node.

    `incarnation` changes when the agent has lost its stored state. Its reports and orders are then numbered afresh.
    """

    incarnation: str
    session: str
    starts: int
    inventory: Inventory


class NodeChanged(NodeFact, tag="node.changed.v1"):
    """The node's inventory changed: its CPUs, memory, GPUs, labels or the like."""

    inventory: Inventory


class NodeReported(NodeFact, tag="node.reported.v1"):
    """The scheduler has processed the node's reports up to number `taken`."""

    taken: int


class NodeUnreachable(NodeFact, tag="node.unreachable.v1"):
    """The node has missed its heartbeats. It gets no new jobs, but its running jobs are not yet given up."""


class NodeLost(NodeFact, tag="node.lost.v1"):
    """The node has been silent for so long that its running jobs are given up."""


class NodeReturned(NodeFact, tag="node.returned.v1"):
    """An unreachable or lost node was heard from again."""


class NodeDraining(NodeFact, tag="node.draining.v1"):
    """The node gets no new jobs, and its running jobs may finish."""

    actor: str
    reason: str
    surplus: bool = False
    """The node was chosen by `rota drain --keep`, which may also undrain it later."""
    evacuate: bool = False
    """Once the node is drained, it is sent the file operation `Evacuate`."""
    maintenance: bool = False
    """The node is drained only for a maintenance window, whose end undrains it."""
    broken: bool = False
    """The scheduler drained the node, because its health check fails or jobs fail to start there."""


class NodeDrained(NodeFact, tag="node.drained.v1"):
    """A draining node has no jobs left, so it is safe to stop."""


class NodeUndrained(NodeFact, tag="node.undrained.v1"):
    """A draining or drained node accepts jobs again."""

    actor: str


class MaintenanceFact(NodeFact):
    """The base of facts about a maintenance window, which is identified by its node and its start."""

    starts_at: float


class MaintenanceScheduled(MaintenanceFact, tag="maintenance.scheduled.v1"):
    """The node has a new maintenance window. It replaces one with the same start."""

    ends_at: float | None
    """None for a window that lasts until the node is undrained."""
    evict: bool
    reason: str
    actor: str


class MaintenanceStarted(MaintenanceFact, tag="maintenance.started.v1"):
    """The window's start has come. The facts that follow drain the node, and evict its jobs."""


class MaintenanceEnded(MaintenanceFact, tag="maintenance.ended.v1"):
    """The window's end has come."""


class MaintenanceCancelled(MaintenanceFact, tag="maintenance.cancelled.v1"):
    """An admin cancelled the window, before or after its start."""

    actor: str


AboutNodes = (
    NodeJoined
    | NodeChanged
    | NodeReported
    | NodeUnreachable
    | NodeLost
    | NodeReturned
    | NodeDraining
    | NodeDrained
    | NodeUndrained
    | MaintenanceScheduled
    | MaintenanceStarted
    | MaintenanceEnded
    | MaintenanceCancelled
)
