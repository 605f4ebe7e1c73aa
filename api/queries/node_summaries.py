"""Compact node views for the dashboard's overview, about a quarter of the size of `views.Node`.

Most of a full view is its GPUs' field names. These are built straight from the state, since building the full views
first would take most of the time.
"""

from collections.abc import Iterator

from msgspec import Struct

from rota.api.queries.view import ClusterView
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.projections.resources import idle_seconds
from rota.projections.views import maintenance_windows
from rota.schemas import views
from rota.schemas.messages.samples import HostReading, Latest
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.policy import Actor

Load = tuple[float | None, int | None, int | None]
"""A GPU's utilization, its used memory and its total memory."""


class GpuSummary(Struct, array_like=True, gc=False):
    """One GPU of a node. It is encoded as an array, to leave out the field names."""

    index: int
    model: str
    healthy: bool
    taken: bool
    free: float
    idle_seconds: float | None
    load: Load | None


class ReadingSummary(Struct, gc=False):
    """A node's latest CPU, memory and disk usage."""

    cpu_cores: float | None
    memory_bytes: int | None
    disk_bytes: int | None
    disk_total_bytes: int | None


class HolderSummary(Struct, gc=False):
    """A rank that runs on the node, with its allocation."""

    job: str
    user: str
    cpus: float
    memory: int
    gpus: list[int]
    gpu_share: float


class NodeSummary(Struct, gc=False, kw_only=True):
    """A node, with only the fields that the overview shows."""

    name: str
    state: str
    short_of_disk: str | None
    maintenance: list[views.MaintenanceWindow]
    labels: dict[str, str]
    cpus: float
    memory: int
    free: views.Free
    jobs: list[HolderSummary]
    stale: bool
    reading: ReadingSummary | None
    gpus: list[GpuSummary]


def node_summary(view: ClusterView, actor: Actor, name: str) -> NodeSummary:
    node, latest = view.state.nodes[name], view.readings.latest.get(name)
    inventory, free = node.inventory, node.free_gpu_millis()
    return NodeSummary(
        name=name,
        state=node.state,
        short_of_disk=inventory.short_of_disk or None,
        maintenance=maintenance_windows(node),
        labels=inventory.labels,
        cpus=inventory.cpu_millis / WHOLE,
        memory=inventory.memory_bytes,
        free=views.Free(node.free_cpu_millis / WHOLE, node.free_memory_bytes, sum(free.values()) / WHOLE),
        jobs=list(_holders(view.state, actor, node)),
        stale=latest is None or latest.is_stale(view.now),
        reading=_reading(latest.sample.host) if latest else None,
        gpus=list(_gpus(node, free, latest, view.now)),
    )


def _reading(host: HostReading) -> ReadingSummary:
    return ReadingSummary(host.cpu_cores, host.memory_bytes, host.disk_bytes, host.disk_total_bytes)


def _gpus(node: Node, free: dict[int, int], latest: Latest | None, now: float) -> Iterator[GpuSummary]:
    measured = latest.sample.gpus if latest else []
    loads = {gpu.index: (gpu.utilization, gpu.memory_bytes, gpu.memory_total_bytes) for gpu in measured}
    for gpu in node.inventory.gpus:
        index = gpu.index
        idle = idle_seconds(latest, index, now) if latest and latest.gpu_idle_since else None
        yield GpuSummary(
            index, gpu.model, gpu.healthy, gpu.taken, free.get(index, 0) / WHOLE, idle, loads.get(index)
        )


def _holders(state: State, actor: Actor, node: Node) -> Iterator[HolderSummary]:
    for job, ranks in node.ranks.items():
        held = state.attempts[job]
        experiment, shape = state.experiments[held.experiment], held.shape
        for rank in ranks if actor.sees(experiment.spec.project) else ():
            gpus = held.ranks[rank].gpus
            share = shape.gpu_millis / WHOLE if gpus else 0.0
            yield HolderSummary(
                job, experiment.user, shape.cpu_millis / WHOLE, shape.memory_bytes, gpus, share
            )
