"""Why a node cannot take a job, in words."""

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.explain import maintenance
from rota.scheduler.fit import (
    FreeResources,
    allowed,
    capacity_of,
    card_bytes,
    copies,
    fits_among,
    free_resources_of,
    missing_resources,
    model_matches,
    obstacle,
    ranks_in,
    suits,
    usable_gpus,
)
from rota.scheduler.planning.backfill import ActiveReservation, left_by
from rota.schemas.base.units import format_size, listed, plural
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.views import NodeReason

MAX_LISTED_NODES = 20
"""With more nodes than this, `rota why` lists the nodes that have the same reason together."""
MAX_LISTED_GPUS = 8


def request(shape: Shape) -> str:
    """What the job asks for, such as `2 ranks of 4 A100 GPUs and 8 CPUs`."""
    parts = [_gpus(shape)] if shape.gpus else []
    parts.append(plural(shape.cpu_millis / WHOLE, "CPU"))
    if shape.memory_bytes:
        parts.append(f"{format_size(shape.memory_bytes)} of memory")
    parts += [f"{count:,} {name}" for name, count in shape.resources]
    return listed(parts) if shape.ranks == 1 else f"{shape.ranks} ranks of {listed(parts)}"


def never_fits(state: State, shape: Shape) -> str | None:
    """Why no present node could take the job even if it were idle, or None if some could."""
    nodes = [node for name, node in state.nodes.items() if allowed(name, shape)]
    if fits_among(((node.name, capacity_of(node, repaired=True)) for node in nodes), shape):
        return None
    if not state.nodes:
        return "the cluster has no nodes"
    if not nodes and shape.excluded_nodes:
        return "every node that could run it lacks its working folder"
    if not nodes and (shape.node is None or shape.node in shape.exclude):
        return "its `node` and `exclude` rule out every node"
    if not nodes:
        return f"it is pinned to {shape.node}, and no node has that name"
    capacities = {node.name: capacity_of(node, repaired=True) for node in nodes}
    if any(obstacle(free, shape) is None for free in capacities.values()):
        return _gang_too_large(list(capacities.values()), shape)
    name = max(capacities, key=lambda name: _nearness(capacities[name], shape))
    subject = name if len(capacities) == 1 else f"the nearest, {name},"
    return f"it needs {request(shape)}, and {subject} {_missing_when_idle(capacities[name], shape)}"


def node_reasons(
    state: State, shape: Shape, bound: list[ActiveReservation], ends_by: float
) -> list[NodeReason]:
    """For each node, why the job cannot start there. `bound` has the reservations that the job must respect."""
    reasons = {name: _node_reason(state.nodes[name], shape, bound, ends_by) for name in sorted(state.nodes)}
    if len(reasons) <= MAX_LISTED_NODES:
        return [NodeReason(name, reason) for name, reason in reasons.items()]
    alike: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        alike.setdefault(reason, []).append(name)
    groups = sorted(alike.items(), key=lambda item: -len(item[1]))
    lines = [NodeReason(listed(names), reason) for reason, names in groups[:MAX_LISTED_NODES]]
    if rest := [name for _, names in groups[MAX_LISTED_NODES:] for name in names]:
        lines.append(NodeReason(listed(rest), "various other reasons"))
    return lines


def _node_reason(node: Node, shape: Shape, bound: list[ActiveReservation], ends_by: float) -> str:
    if node.name in shape.excluded_nodes:
        return "lacks the job's working folder"
    if node.name in shape.exclude:
        return "the job excludes it"
    if not allowed(node.name, shape):
        return f"the job is pinned to {shape.node or listed(shape.nodes)}"
    if obstacle(capacity := capacity_of(node, repaired=True), shape):
        return _missing_when_idle(capacity, shape)
    if node.drain and node.drain.maintenance:
        return f"is {node.state} ({node.drain.reason}) {maintenance.drained_until(node)}"
    if node.state != "ready":
        return f"is {node.state}" + (f" ({node.drain.reason})" if node.drain and node.drain.reason else "")
    if node.inventory.short_of_disk:
        return f"is short of disk ({node.inventory.short_of_disk})"
    if node.inventory.is_outlasted(ends_by):
        return "leaves the cluster before the job's time_limit would end"
    if node.meets_maintenance(ends_by):
        return maintenance.node_reason(node, ends_by)
    if obstacle(capacity_of(node), shape):
        return _unusable_gpus(node)
    free = free_resources_of(node)
    if obstacle(free, shape):
        is_short_of_gpus = obstacle(free, shape) in ("gpus", "gpu_model")
        if is_short_of_gpus and any(gpu.taken or not gpu.healthy for gpu in node.inventory.gpus):
            return f"{_missing_now(free, shape)}; it {_unusable_gpus(node)}"
        return _missing_now(free, shape)
    if obstacle(left := left_by(bound, node.name, free), shape):
        owners = (
            f"{reservation.group.experiment}/{reservation.group.name}"
            for reservation in bound
            if node.name in reservation.nodes
        )
        return f"is reserved for {listed(owners)}"
    if shape.ranks == 1:
        return "has enough free resources"
    ranks = 1 if shape.placement == "spread" else min(copies(left, shape), shape.ranks)
    return f"can fit {ranks} of its {shape.ranks} ranks"


def _missing_when_idle(capacity: FreeResources, shape: Shape) -> str:
    """Why the job would not fit on a node even if it were idle."""
    match obstacle(capacity, shape):
        case "labels":
            missing = (f"{key}={value}" for key, value in shape.labels if (key, value) not in capacity.labels)
            return f"lacks the label {listed(missing)}"
        case "old_agent":
            return "needs its agent upgraded for `environment`, `setup`, `token`, `stdin` and `tty`"
        case "docker":
            return "has no Docker"
        case "container":
            return f"has no running container named {shape.container}"
        case "resources":
            name, count, _ = missing_resources(capacity, shape)[0]
            return f"has only {count:,} {name}" if count else f"has no resource named {name}"
        case "gpus" | "gpu_model" if not capacity.gpus:
            return "has no GPUs"
        case "gpus" | "gpu_model" if not usable_gpus(capacity, shape):
            return _unsuitable_gpus(capacity, shape)
        case "gpus" | "gpu_model":
            kind = f"{' or '.join(shape.gpu_models)} GPU".lstrip()
            return f"has only {plural(len(usable_gpus(capacity, shape)), kind)}"
        case "cpus":
            return f"has only {plural(capacity.cpu_millis / WHOLE, 'CPU')}"
        case _:
            return f"has only {format_size(capacity.memory_bytes)} of memory"


def _unsuitable_gpus(capacity: FreeResources, shape: Shape) -> str:
    sizes = [size for _, model, size in capacity.gpus if model_matches(model, shape.gpu_models)]
    if not sizes:
        models = listed(sorted({model for _, model, _ in capacity.gpus}))
        return f"has GPU model {models}, not {' or '.join(shape.gpu_models)}"
    if not max(sizes):
        return "has GPUs of unknown memory"
    return f"has GPUs of {format_size(max(sizes))}, not {format_size(card_bytes(shape))}"


def _missing_now(free: FreeResources, shape: Shape) -> str:
    """Which resource the job lacks on a node because other jobs are using it."""
    match obstacle(free, shape):
        case "container":
            return f"has another job in each container named {shape.container}"
        case "resources":
            name, count, need = missing_resources(free, shape)[0]
            return f"has {count:,} {name} free, and the job needs {need:,}"
        case "gpus" | "gpu_model" if shape.gpu_millis < WHOLE:
            most = max((millis for millis, model, size in free.gpus if suits(model, size, shape)), default=0)
            return (
                f"has at most {most / WHOLE:g} of a GPU free, and the job needs {shape.gpu_millis / WHOLE:g}"
            )
        case "gpus" | "gpu_model":
            return f"has {plural(len(usable_gpus(free, shape)), 'GPU')} free, and the job needs {shape.gpus}"
        case "cpus":
            left = plural(free.cpu_millis / WHOLE, "CPU")
            return f"has {left} free, and the job needs {shape.cpu_millis / WHOLE:g}"
        case _:
            left, needed = format_size(free.memory_bytes), format_size(shape.memory_bytes)
            return f"has {left} of memory free, and the job needs {needed}"


def _unusable_gpus(node: Node) -> str:
    unhealthy = sum(not gpu.healthy for gpu in node.inventory.gpus)
    taken = sum(gpu.healthy and gpu.taken for gpu in node.inventory.gpus)
    parts = [plural(unhealthy, "unhealthy GPU")] if unhealthy else []
    if taken:
        parts.append(f"{plural(taken, 'GPU')} taken by something outside Rota")
    causes = [
        f"GPU {gpu.index}: {cause}"
        for gpu in node.inventory.gpus
        if (cause := gpu.taken_by if gpu.healthy else gpu.fault)
    ]
    return f"has {listed(parts)}" + (f" ({'; '.join(causes[:MAX_LISTED_GPUS])})" if causes else "")


def _gang_too_large(capacities: list[FreeResources], shape: Shape) -> str:
    if shape.placement == "one_node":
        most = max(copies(free, shape) for free in capacities)
        return f"it needs {request(shape)} on one node, and the largest holds {most}"
    total = sum(ranks_in(free, shape) for free in capacities)
    where = ", each on its own node" if shape.placement == "spread" else ""
    return f"it needs {request(shape)}{where}, and the cluster holds {total}"


def _nearness(free: FreeResources, shape: Shape) -> tuple[int, int, int]:
    """A sort key for the node nearest to fitting: how many checks it passes, then how much it has of what it lacks."""
    checks = ["labels", "old_agent", "docker", "container", "resources", "gpus", "cpus", "memory"]
    found = obstacle(free, shape)
    stage = checks.index("gpus" if found == "gpu_model" else found or "memory")
    if found == "cpus":
        return stage, free.cpu_millis, 0
    if found == "memory":
        return stage, free.memory_bytes, 0
    return stage, len(usable_gpus(free, shape)), len(free.gpus)


def _gpus(shape: Shape) -> str:
    gpus = plural(shape.gpus * shape.gpu_millis / WHOLE, f"{' or '.join(shape.gpu_models)} GPU".lstrip())
    return f"{gpus} with {format_size(shape.gpu_memory_bytes)}" if shape.gpu_memory_bytes else gpus
