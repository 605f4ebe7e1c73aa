"""Whether a job fits in a node's room. Placement, preemption, forecasts and `why` all ask here."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from rota.projections.live.experiment import Attempt
from rota.projections.live.node import Node
from rota.schemas.spec.experiment import WHOLE, Shape

Device = tuple[int, str]
"""A GPU's free thousandths and its model. It has no index, so that nodes in the same state are equal."""

Obstacle = Literal["labels", "old_agent", "docker", "container", "gpu_model", "gpus", "cpus", "memory"]

UNLIMITED = 2**53
REMEMBERED_ANSWERS = 4096
"""A busy cluster passes through the same few rooms again and again."""


class FreeResources(Struct, frozen=True, cache_hash=True, gc=False):
    """What a node has free, without its name."""

    cpu_millis: int
    memory_bytes: int
    gpus: tuple[Device, ...]
    """Ascending, without those that are full."""
    labels: tuple[tuple[str, str], ...] = ()
    docker: bool = False
    containers: tuple[str, ...] = ()
    lacks_hooks: bool = False

    @property
    def gpu_millis(self) -> int:
        return sum([free for free, _ in self.gpus])


def free_resources_of(node: Node) -> FreeResources:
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
    return _room(
        inventory.cpu_millis - node.cpu_millis,
        inventory.memory_bytes - node.memory_bytes,
        tuple(gpus),
        tuple(sorted(inventory.labels.items())) if inventory.labels else (),
        inventory.docker,
        containers,
        inventory.lacks_hooks,
    )


def capacity_of(node: Node, *, repaired: bool = False) -> FreeResources:
    """Its room with no job on it. `repaired` counts GPUs that are unhealthy or taken, too."""
    inventory = node.inventory
    gpus = [(WHOLE, gpu.model) for gpu in inventory.gpus if repaired or (gpu.healthy and not gpu.taken)]
    return _room(
        inventory.cpu_millis,
        inventory.memory_bytes,
        tuple(sorted(gpus)),
        tuple(sorted(inventory.labels.items())),
        inventory.docker,
        tuple(inventory.containers),
        inventory.lacks_hooks,
    )


def free_resources_after(node: Node, leaving: Iterable[Attempt]) -> FreeResources:
    """Its room once these attempts, which are on it, have gone."""
    vacated = structs.replace(node, gpu_millis=dict(node.gpu_millis), containers=dict(node.containers))
    for attempt in leaving:
        for rank in node.ranks[attempt.job]:
            vacated.hold(attempt.shape, attempt.ranks[rank].gpus, -1)
    return free_resources_of(vacated)


@lru_cache(maxsize=16_384)
def model_matches(model: str, wanted: tuple[str, ...]) -> bool:
    """By whole words, whatever their case: `a100` is in `NVIDIA A100-SXM4-80GB`, and `A10` is not."""
    words = set(_words(model))
    return not wanted or any(words.issuperset(_words(name)) for name in wanted)


def usable_gpus(room: FreeResources, shape: Shape) -> list[Device]:
    need, models = shape.gpu_millis, shape.gpu_models
    return [gpu for gpu in room.gpus if gpu[0] >= need and (not models or model_matches(gpu[1], models))]


def obstacle(room: FreeResources, shape: Shape) -> Obstacle | None:
    """What keeps one rank out of this room, if anything does. A pin is for the caller, who knows the name."""
    if shape.labels and not all(label in room.labels for label in shape.labels):
        return "labels"
    if shape.needs_hooks and room.lacks_hooks:
        return "old_agent"
    if shape.runtime != "process" and not room.docker:
        return "docker"
    if shape.container is not None and shape.container not in room.containers:
        return "container"
    if shape.gpus:
        if len(room.gpus) < shape.gpus or room.gpus[-shape.gpus][0] < shape.gpu_millis:
            return "gpus"
        if shape.gpu_models and len(usable_gpus(room, shape)) < shape.gpus:
            return "gpu_model"
    if room.cpu_millis < shape.cpu_millis:
        return "cpus"
    return "memory" if room.memory_bytes < shape.memory_bytes else None


@lru_cache(maxsize=REMEMBERED_ANSWERS)
def copies(room: FreeResources, shape: Shape) -> int:
    """How many ranks of this shape the room holds at once."""
    if obstacle(room, shape):
        return 0
    count = room.cpu_millis // shape.cpu_millis if shape.cpu_millis else UNLIMITED
    if shape.memory_bytes:
        count = min(count, room.memory_bytes // shape.memory_bytes)
    if shape.gpus:
        shares = sum([free // shape.gpu_millis for free, _ in usable_gpus(room, shape)])
        count = min(count, shares // shape.gpus)
    if shape.container is not None:
        count = min(count, room.containers.count(shape.container))
    return count


def ranks_in(room: FreeResources, shape: Shape) -> int:
    """How many ranks of one job the room can take, given the job's placement."""
    count = copies(room, shape)
    if shape.placement == "spread":
        return min(count, 1)
    return 0 if shape.placement == "one_node" and count < shape.ranks else count


def allowed(name: str, shape: Shape) -> bool:
    return (shape.node is None or shape.node == name) and name not in shape.excluded_nodes


def fits_among(rooms: Iterable[tuple[str, FreeResources]], shape: Shape) -> bool:
    """Whether these named rooms hold the whole job, at the low end of its ranges."""
    missing = shape.ranks
    for name, room in rooms:
        if allowed(name, shape):
            missing -= ranks_in(room, shape)
            if missing <= 0:
                return True
    return False


@lru_cache(maxsize=REMEMBERED_ANSWERS)
def take(room: FreeResources, shape: Shape, devices: tuple[Device, ...]) -> FreeResources:
    """What is left after one rank takes its part, or as much of its part as there is."""
    gpus = list(room.gpus)
    for device in devices:
        gpus.remove(device)
        if device[0] > shape.gpu_millis:
            gpus.append((device[0] - shape.gpu_millis, device[1]))
            gpus.sort()
    return _room(
        room.cpu_millis - shape.cpu_millis,
        room.memory_bytes - shape.memory_bytes,
        tuple(gpus),
        room.labels,
        room.docker,
        room.containers if shape.container is None else _without(room.containers, shape.container, 1),
        room.lacks_hooks,
    )


@lru_cache(maxsize=REMEMBERED_ANSWERS)
def set_aside(room: FreeResources, shape: Shape) -> FreeResources:
    """What is left for others while one rank waits here: it keeps all that it can use of what is free."""
    devices = usable_gpus(room, shape)[: shape.gpus]
    if len(devices) < shape.gpus:
        devices = [gpu for gpu in room.gpus if model_matches(gpu[1], shape.gpu_models)][-shape.gpus :]
    return take(room, shape, tuple(devices))


@lru_cache(maxsize=REMEMBERED_ANSWERS)
def _room(
    cpu_millis: int,
    memory_bytes: int,
    gpus: tuple[Device, ...],
    labels: tuple[tuple[str, str], ...],
    docker: bool,
    containers: tuple[str, ...],
    lacks_hooks: bool,
) -> FreeResources:
    """Equal rooms are mostly one object, so that finding one in a table compares no fields."""
    return FreeResources(
        max(0, cpu_millis), max(0, memory_bytes), gpus, labels, docker, containers, lacks_hooks
    )


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.casefold()) or [text]


def _without(names: tuple[str, ...], name: str, count: int) -> tuple[str, ...]:
    others = [other for other in names if other != name]
    return (*others, *[name] * (names.count(name) - count))
