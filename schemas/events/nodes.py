"""Events about nodes."""

from msgspec import Struct

from rota.schemas.events.base import Time


class OfNode(Struct):
    """An event about a node."""

    node: str


class NodeActed(OfNode):
    """An event about a node, caused by the user `actor`."""

    actor: str


class Gpu(Struct):
    """One GPU of a node. `taken` means that a process outside Rota is using it."""

    index: int
    model: str
    healthy: bool
    taken: bool
    fault: str = ""
    """Why it is not healthy, if that is known."""


class NodeInventory(OfNode):
    """The resources that a node offers, when it joins or when they change."""

    cpus: float
    memory: int
    gpus: list[Gpu]
    labels: dict[str, str]
    version: str
    resources: dict[str, int] = {}


class NodeDraining(NodeActed):
    """A node takes no more jobs. With `evacuate`, files that only it holds are then copied to the blob store."""

    reason: str
    evacuate: bool


class OfMaintenance(OfNode):
    """An event about the node's maintenance window that has this start."""

    starts_at: Time


class MaintenanceScheduled(OfMaintenance):
    """A node will be drained from `starts_at` to `ends_at`. With `evict`, its jobs are requeued at the start."""

    ends_at: Time | None
    evict: bool
    reason: str
    actor: str


class MaintenanceCancelled(OfMaintenance):
    """The user `actor` cancelled a maintenance window."""

    actor: str


NODE_DATA: dict[str, type[Struct]] = {
    "rota.input.rejected.v1": OfNode,
    "rota.node.joined.v1": NodeInventory,
    "rota.node.changed.v1": NodeInventory,
    "rota.node.reported.v1": OfNode,
    "rota.node.unreachable.v1": OfNode,
    "rota.node.lost.v1": OfNode,
    "rota.node.returned.v1": OfNode,
    "rota.node.draining.v1": NodeDraining,
    "rota.node.drained.v1": OfNode,
    "rota.node.undrained.v1": NodeActed,
    "rota.maintenance.scheduled.v1": MaintenanceScheduled,
    "rota.maintenance.started.v1": OfMaintenance,
    "rota.maintenance.ended.v1": OfMaintenance,
    "rota.maintenance.cancelled.v1": MaintenanceCancelled,
}
