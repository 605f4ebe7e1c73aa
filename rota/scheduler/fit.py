"""Whether a job fits a node's free resources. Placement, preemption, forecasts and `rota why` share these checks."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from rota.projections.live.experiment import Attempt
from rota.projections.live.node import Node
from rota.schemas.spec.experiment import WHOLE, Shape

Device = tuple[int, str]
"""A GPU's free thousandths and its model. The index is left out, so that nodes in the same state compare equal."""

Obstacle = Literal["labels", "old_agent", "docker", "container", "gpu_model", "gpus", "cpus", "memory"]
"""The first requirement of a job that a node fails."""

UNLIMITED = 2**53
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

    @property
    def gpu_millis(self) -> int:
        return sum([millis for millis, _ in self.gpus])


NOTHING = FreeResources(0, 0, ())


def free_resources_of(node: Node) -> FreeResources:
    """What is unallocated on the node, reserved or not. GPUs that are unhealthy or in use outside Rota are left out."""
    inventory, used = node.inventory, node.gpu_millis
    gpus = [
        (WHOLE - millis, gpu.model)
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
    )


def capacity_of(node: Node, *, repaired: bool = False) -> FreeResources:
    """The node's resources when it is idle. `repaired` also counts GPUs that are unhealthy or in use outside Rota."""
    inventory = node.inventory
    gpus = [(WHOLE, gpu.model) for gpu in inventory.gpus if repaired or (gpu.healthy and not gpu.taken)]
    return _interned(
        inventory.cpu_millis,
        inventory.memory_bytes,
        tuple(sorted(gpus)),
        tuple(sorted(inventory.labels.items())),
        inventory.docker,
        tuple(inventory.containers),
        inventory.lacks_hooks,
    )


def free_resources_after(node: Node, leaving: Iterable[Attempt]) -> FreeResources:
    """The node's free resources once the `leaving` attempts, which must be running on it, have ended."""
    vacated = structs.replace(node, gpu_millis=dict(node.gpu_millis), containers=dict(node.containers))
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


def usable_gpus(free: FreeResources, shape: Shape) -> list[Device]:
    """The GPUs of a requested model that have the job's share free."""
    need, models = shape.gpu_millis, shape.gpu_models
    return [gpu for gpu in free.gpus if gpu[0] >= need and (not models or model_matches(gpu[1], models))]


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
    if shape.gpus:
        if len(free.gpus) < shape.gpus or free.gpus[-shape.gpus][0] < shape.gpu_millis:
            return "gpus"
        if shape.gpu_models and len(usable_gpus(free, shape)) < shape.gpus:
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
        shares = sum([millis // shape.gpu_millis for millis, _ in usable_gpus(free, shape)])
        count = min(count, shares // shape.gpus)
    if shape.container is not None:
        count = min(count, free.containers.count(shape.container))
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
            gpus.append((device[0] - shape.gpu_millis, device[1]))
            gpus.sort()
    return _interned(
        free.cpu_millis - shape.cpu_millis,
        free.memory_bytes - shape.memory_bytes,
        tuple(gpus),
        free.labels,
        free.docker,
        free.containers if shape.container is None else _without(free.containers, shape.container, 1),
        free.lacks_hooks,
    )


@lru_cache(maxsize=FIT_CACHE_SIZE)
def set_aside(free: FreeResources, shape: Shape) -> FreeResources:
    """The resources left to other jobs on a node that is reserved for one rank.

    Free resources are withheld up to what the rank needs, even if it does not fit yet.
    """
    devices = usable_gpus(free, shape)[: shape.gpus]
    if len(devices) < shape.gpus:
        devices = [gpu for gpu in free.gpus if model_matches(gpu[1], shape.gpu_models)][-shape.gpus :]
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
) -> FreeResources:
    """Return one shared object for equal values, so that dict lookups match by identity and compare no fields."""
    return FreeResources(
        max(0, cpu_millis), max(0, memory_bytes), gpus, labels, docker, containers, lacks_hooks
    )


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold()) or [text]


def _without(names: tuple[str, ...], name: str, count: int) -> tuple[str, ...]:
    others = [other for other in names if other != name]
    return (*others, *[name] * (names.count(name) - count))
