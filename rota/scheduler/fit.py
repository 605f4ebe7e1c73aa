"""Whether a job fits a node's free resources. Placement, preemption, forecasts and `rota why` share these checks."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from rota.projections.live.experiment import Attempt
from rota.projections.live.node import Node
from rota.schemas.spec.experiment import WHOLE, Shape

Device = tuple[int, str, int]
"""A GPU's free thousandths, its model, and its memory in bytes or 0 if that is unknown.

The index is left out, so that nodes in the same state compare equal.
"""
Counts = tuple[tuple[str, int], ...]

Obstacle = Literal[
    "labels", "old_agent", "docker", "container", "resources", "gpu_model", "gpus", "cpus", "memory"
]
"""The first requirement of a job that a node fails."""

UNLIMITED = 2**53
REPORTED_MEMORY_SHARE = 0.93
"""The least share of its nominal memory that a GPU reports. A T4 of 16G reports 15G, and an H100 of 80G 79.6G."""
FIT_CACHE_SIZE = 4096
"""Entries in each cache of fit results. A busy cluster's nodes return to the same few states, so most calls hit."""


class FreeResources(Struct, frozen=True, cache_hash=True, gc=False):
    """A node's unallocated resources and its capabilities. It has no node name, so that like nodes share one value."""

    cpu_millis: int
    memory_bytes: int
    gpus: tuple[Device, ...]
    """Sorted by free thousandths. Fully allocated GPUs are left out."""
    labels: tuple[tuple[str, str], ...] = ()
    docker: bool = False
    containers: tuple[str, ...] = ()
    lacks_hooks: bool = False
    resources: Counts = ()
    """Countable resources. Those of the whole cluster are `UNLIMITED` here, since quotas count them."""

    @property
    def gpu_millis(self) -> int:
        return sum([gpu[0] for gpu in self.gpus])


NOTHING = FreeResources(0, 0, ())


def free_resources_of(node: Node) -> FreeResources:
    """What is unallocated on the node, reserved or not. GPUs that are unhealthy or in use outside Rota are left out."""
    inventory, used = node.inventory, node.gpu_millis
    gpus = [
        (WHOLE - millis, gpu.model, gpu.memory_bytes or 0)
        for gpu in inventory.gpus
        if (millis := used.get(gpu.index, 0)) < WHOLE and gpu.healthy and not gpu.taken
    ]
    gpus.sort()
    containers = tuple(inventory.containers)
    for name, count in node.containers.items():
        containers = _without(containers, name, count)
    return _interned(
        inventory.cpu_millis - node.cpu_millis,
        inventory.memory_bytes - node.memory_bytes,
        tuple(gpus),
        tuple(sorted(inventory.labels.items())) if inventory.labels else (),
        inventory.docker,
        containers,
        inventory.lacks_hooks,
        _counts(node, node.free_resources()) if inventory.resources or node.cluster_resources else (),
    )


def capacity_of(node: Node, *, repaired: bool = False) -> FreeResources:
    """The node's resources when it is idle. `repaired` also counts GPUs that are unhealthy or in use outside Rota."""
    inventory = node.inventory
    gpus = [
        (WHOLE, gpu.model, gpu.memory_bytes or 0)
        for gpu in inventory.gpus
        if repaired or (gpu.healthy and not gpu.taken)
    ]
    return _interned(
        inventory.cpu_millis,
        inventory.memory_bytes,
        tuple(sorted(gpus)),
        tuple(sorted(inventory.labels.items())),
        inventory.docker,
        tuple(inventory.containers),
        inventory.lacks_hooks,
        _counts(node, inventory.resources),
    )


def _counts(node: Node, own: dict[str, int]) -> Counts:
    return tuple(sorted((own | dict.fromkeys(node.cluster_resources, UNLIMITED)).items()))


def free_resources_after(node: Node, leaving: Iterable[Attempt]) -> FreeResources:
    """The node's free resources once the `leaving` attempts, which must be running on it, have ended."""
    vacated = structs.replace(
        node,
        gpu_millis=dict(node.gpu_millis),
        containers=dict(node.containers),
        resources=dict(node.resources),
    )
    for attempt in leaving:
        for rank in node.ranks[attempt.job]:
            vacated.allocate(attempt.shape, attempt.ranks[rank].gpus, -1)
    return free_resources_of(vacated)


@lru_cache(maxsize=16_384)
def model_matches(model: str, wanted: tuple[str, ...]) -> bool:
    """Whether a GPU model matches any requested one, by whole words and ignoring case.

    `a100` matches `NVIDIA A100-SXM4-80GB`, and `A10` does not. An empty request matches every model.
    """
    words = set(_words(model))
    return not wanted or any(words.issuperset(_words(name)) for name in wanted)


def card_bytes(shape: Shape) -> int:
    """The nominal memory of the smallest GPU in which the job's share holds its `gpu_memory`."""
    return shape.gpu_memory_bytes * WHOLE // shape.gpu_millis


def suits(model: str, memory_bytes: int, shape: Shape) -> bool:
    """Whether a GPU is of a model and a size that the job accepts."""
    return model_matches(model, shape.gpu_models) and memory_bytes >= REPORTED_MEMORY_SHARE * card_bytes(
        shape
    )


def usable_gpus(free: FreeResources, shape: Shape) -> list[Device]:
    """The GPUs that suit the job and have its share free."""
    need, takes_any = shape.gpu_millis, not (shape.gpu_models or shape.gpu_memory_bytes)
    return [gpu for gpu in free.gpus if gpu[0] >= need and (takes_any or suits(gpu[1], gpu[2], shape))]


def missing_resources(free: FreeResources, shape: Shape) -> list[tuple[str, int, int]]:
    """The name of each countable resource of which one rank lacks some, how many there are, and how many it needs."""
    have = dict(free.resources)
    return [(name, have.get(name, 0), need) for name, need in shape.resources if have.get(name, 0) < need]


def obstacle(free: FreeResources, shape: Shape) -> Obstacle | None:
    """The first requirement of one rank that these resources fail, or None if it fits.

    Pins and exclusions depend on the node's name, so the caller checks them with `allowed`.
    """
    if shape.labels and not all(label in free.labels for label in shape.labels):
        return "labels"
    if shape.needs_hooks and free.lacks_hooks:
        return "old_agent"
    if shape.runtime != "process" and not free.docker:
        return "docker"
    if shape.container is not None and shape.container not in free.containers:
        return "container"
    if shape.resources and missing_resources(free, shape):
        return "resources"
    if shape.gpus:
        if len(free.gpus) < shape.gpus or free.gpus[-shape.gpus][0] < shape.gpu_millis:
            return "gpus"
        if (shape.gpu_models or shape.gpu_memory_bytes) and len(usable_gpus(free, shape)) < shape.gpus:
            return "gpu_model"
    if free.cpu_millis < shape.cpu_millis:
        return "cpus"
    return "memory" if free.memory_bytes < shape.memory_bytes else None


@lru_cache(maxsize=FIT_CACHE_SIZE)
def copies(free: FreeResources, shape: Shape) -> int:
    """How many ranks of this shape fit in these resources at once."""
    if obstacle(free, shape):
        return 0
    count = free.cpu_millis // shape.cpu_millis if shape.cpu_millis else UNLIMITED
    if shape.memory_bytes:
        count = min(count, free.memory_bytes // shape.memory_bytes)
    if shape.gpus:
        shares = sum([gpu[0] // shape.gpu_millis for gpu in usable_gpus(free, shape)])
        count = min(count, shares // shape.gpus)
    if shape.container is not None:
        count = min(count, free.containers.count(shape.container))
    for name, need in shape.resources:
        count = min(count, dict(free.resources)[name] // need)
    return count


def ranks_in(free: FreeResources, shape: Shape) -> int:
    """How many ranks of one job fit in these resources, given its placement rule (`spread` or `one_node`)."""
    count = copies(free, shape)
    if shape.placement == "spread":
        return min(count, 1)
    return 0 if shape.placement == "one_node" and count < shape.ranks else count


def allowed(name: str, shape: Shape) -> bool:
    """Whether the job may use this node: it is not pinned to others, and has not excluded this one."""
    if shape.nodes or shape.exclude:
        only, never = _listed_nodes(shape)
        if name in never or (only and name not in only):
            return False
    return (shape.node is None or shape.node == name) and name not in shape.excluded_nodes


@lru_cache(maxsize=FIT_CACHE_SIZE)
def _listed_nodes(shape: Shape) -> tuple[frozenset[str], frozenset[str]]:
    return frozenset(shape.nodes), frozenset(shape.exclude)


def fits_among(nodes: Iterable[tuple[str, FreeResources]], shape: Shape) -> bool:
    """Whether all of a job's ranks fit on these nodes, at its smallest count of ranks and GPUs."""
    missing = shape.ranks
    for name, free in nodes:
        if allowed(name, shape):
            missing -= ranks_in(free, shape)
            if missing <= 0:
                return True
    return False


@lru_cache(maxsize=FIT_CACHE_SIZE)
def subtract(free: FreeResources, shape: Shape, devices: tuple[Device, ...]) -> FreeResources:
    """The resources left after one rank is allocated on these GPUs. No amount goes below zero."""
    gpus = list(free.gpus)
    for device in devices:
        gpus.remove(device)
        if device[0] > shape.gpu_millis:
            gpus.append((device[0] - shape.gpu_millis, device[1], device[2]))
            gpus.sort()
    return _interned(
        free.cpu_millis - shape.cpu_millis,
        free.memory_bytes - shape.memory_bytes,
        tuple(gpus),
        free.labels,
        free.docker,
        free.containers if shape.container is None else _without(free.containers, shape.container, 1),
        free.lacks_hooks,
        less_counts(free.resources, shape.resources, 1) if shape.resources else free.resources,
    )


def less_counts(have: Counts, taken: Counts, times: int) -> Counts:
    needs = dict(taken)
    return tuple(
        (name, count if count == UNLIMITED else max(0, count - times * needs.get(name, 0)))
        for name, count in have
    )


@lru_cache(maxsize=FIT_CACHE_SIZE)
def set_aside(free: FreeResources, shape: Shape) -> FreeResources:
    """The resources left to other jobs on a node that is reserved for one rank.

    Free resources are withheld up to what the rank needs, even if it does not fit yet.
    """
    devices = usable_gpus(free, shape)[: shape.gpus]
    if len(devices) < shape.gpus:
        devices = [gpu for gpu in free.gpus if suits(gpu[1], gpu[2], shape)][-shape.gpus :]
    return subtract(free, shape, tuple(devices))


@lru_cache(maxsize=FIT_CACHE_SIZE)
def _interned(
    cpu_millis: int,
    memory_bytes: int,
    gpus: tuple[Device, ...],
    labels: tuple[tuple[str, str], ...],
    docker: bool,
    containers: tuple[str, ...],
    lacks_hooks: bool,
    resources: Counts,
) -> FreeResources:
    """Return one shared object for equal values, so that dict lookups match by identity and compare no fields."""
    return FreeResources(
        max(0, cpu_millis), max(0, memory_bytes), gpus, labels, docker, containers, lacks_hooks, resources
    )


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold()) or [text]


def _without(names: tuple[str, ...], name: str, count: int) -> tuple[str, ...]:
    others = [other for other in names if other != name]
    return (*others, *[name] * (names.count(name) - count))
