"""Placement: choose a node and GPUs for each rank of a job.

The capacity index shows what any job may use. `overrides` gives, for reserved nodes where this job may backfill or
has the reservation itself, the larger amount that it may use; and nothing for nodes that leave the cluster,
or begin maintenance, before it would end.
"""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain, islice
from operator import attrgetter

from msgspec import structs

from rota.projections.live.node import Node
from rota.scheduler.fit import NOTHING, Device, FreeResources, allowed, obstacle, ranks_in, subtract
from rota.scheduler.planning import topology
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.planning.packing import Packing, Score
from rota.scheduler.policy.quota import Headroom
from rota.schemas.journal.facts import Seat
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.spec.inventory import MAX_GPUS, Gpu

Plan = list[tuple[str, tuple[Device, ...]]]
"""Each rank's node and GPUs."""

Offer = tuple[FreeResources, int, list[str]]
"""Free resources, how many of the job's ranks fit in them, and the nodes that have exactly those resources."""

_SIZE = attrgetter("cpu_millis", "memory_bytes")


def can_place(index: CapacityIndex, shape: Shape, overrides: Mapping[str, FreeResources]) -> bool:
    """Whether the job fits now."""
    if shape.ranks == 1 and not shape.names_nodes:
        fits = index.any_fit(shape)
        if not (fits and NOTHING in overrides.values()):  # or else it may fit only on a node that it outlasts
            return fits or any(obstacle(free, shape) is None for free in overrides.values())
    return _most_ranks(_offers(index, shape, overrides, shape.ranks), shape) >= shape.ranks


def size_limits(
    index: CapacityIndex, shape: Shape, overrides: Mapping[str, FreeResources]
) -> tuple[list[int], list[int]]:
    """The largest sizes that a rank could have, were it otherwise of this shape: CPUs ascending, and memory for each.

    A size fits nowhere if it has more memory than `memory[bisect_left(cpus, its CPUs)]`.
    """
    extra = (free for free in overrides.values() if obstacle(free, shape) is None)
    cpus, memory = [], [-1]
    for size in sorted(map(_SIZE, chain(index.all_fitting(shape), extra)), reverse=True):
        if size[1] > memory[-1]:
            cpus.append(size[0])
            memory.append(size[1])
    return cpus[::-1], memory[::-1]


def plan(
    index: CapacityIndex, shape: Shape, overrides: Mapping[str, FreeResources], headroom: Headroom
) -> Plan | None:
    """The best placement of the job within its quota `headroom`, or None if it does not fit now."""
    if shape.ranks == 1 and not (shape.max_ranks or shape.max_gpus or shape.names_nodes or overrides):
        choice = index.best(shape)
        return None if choice is None else [(next(iter(index.nodes[choice[2]])), choice[3])]
    largest = _largest(index, shape, overrides, headroom)
    return None if largest is None else _arrange(index.packing, *largest)


def seats(nodes: Mapping[str, Node], shape: Shape, chosen: Plan) -> list[Seat]:
    """Turn a plan, which knows GPUs only by kind and free share, into each rank's node and GPU indices."""
    used: dict[str, dict[int, int]] = {}
    result = []
    for name, devices in chosen:
        indices: list[int] = []
        if devices:
            node = nodes[name]
            here = used.get(name) or used.setdefault(name, node.gpu_millis.copy())
            for device in devices:
                index = _index_of(device, node.inventory.gpus, here)
                here[index] = here.get(index, 0) + shape.gpu_millis
                indices.append(index)
            indices.sort()
        result.append(Seat(name, indices))
    if used and shape.gpu_millis == WHOLE:
        for name in used:
            if nodes[name].inventory.gpu_links:
                topology.rearrange(nodes[name], [seat for seat in result if seat.node == name])
    return result


def _index_of(device: Device, gpus: list[Gpu], used: dict[int, int]) -> int:
    """The index of the fullest GPU that matches a planned device.

    It may have more free than the plan saw, since a reservation can withhold part of a GPU.
    """
    free, model, memory_bytes = device
    larger = []
    for gpu in gpus:
        left = WHOLE - used.get(gpu.index, 0)
        if (
            left >= free
            and gpu.model == model
            and (gpu.memory_bytes or 0) == memory_bytes
            and gpu.healthy
            and not gpu.taken
        ):
            if left == free:
                return gpu.index
            larger.append((left, gpu.index))
    return min(larger)[1]


def _largest(
    index: CapacityIndex, shape: Shape, overrides: Mapping[str, FreeResources], headroom: Headroom
) -> tuple[Shape, int, list[Offer]] | None:
    """Size a job that gives a range of ranks or GPUs: the most GPUs in total, on the fewest ranks."""
    wanted = shape.max_ranks or shape.ranks
    best: tuple[Shape, int, list[Offer]] | None = None
    for gpus in range(shape.gpus, min(shape.max_gpus or shape.gpus, MAX_GPUS) + 1):
        sized = _with_gpus(shape, gpus) if shape.max_gpus else shape
        offers = _offers(index, sized, overrides, wanted)
        ranks = min(wanted, _most_ranks(offers, sized), headroom.ranks(sized))
        if ranks < shape.ranks:
            break
        if best is None or ranks * gpus >= best[1] * best[0].gpus:
            best = sized, ranks, offers
    return best


@lru_cache(maxsize=4096)
def _with_gpus(shape: Shape, gpus: int) -> Shape:
    return structs.replace(shape, gpus=gpus, max_gpus=None)


def _offers(
    index: CapacityIndex, shape: Shape, overrides: Mapping[str, FreeResources], wanted: int
) -> list[Offer]:
    found = [
        (free, [name]) for name, free in overrides.items() if free is not NOTHING and allowed(name, shape)
    ]
    if shape.node is None:
        any_node = not shape.names_nodes
        for free in index.all_fitting(shape):
            names = (n for n in index.nodes[free] if n not in overrides and (any_node or allowed(n, shape)))
            found.append((free, list(islice(names, wanted))))
    elif shape.node in index.by_node and shape.node not in overrides and allowed(shape.node, shape):
        found.append((index.by_node[shape.node], [shape.node]))
    return [(free, count, names) for free, names in found if names and (count := ranks_in(free, shape))]


def _most_ranks(offers: list[Offer], shape: Shape) -> int:
    if shape.placement == "one_node":
        return max((count for _, count, _ in offers), default=0)
    return sum(count * len(names) for _, count, names in offers)


def _arrange(packing: Packing, shape: Shape, ranks: int, offers: list[Offer]) -> Plan:
    """Put the ranks on the fewest nodes, and among those on the ones with the best packing score."""
    chosen: Plan = []
    while missing := ranks - len(chosen):
        count = min(missing, max(most for _, most, names in offers if names))
        options = [
            (*_fill(packing, free, shape, count), names) for free, most, names in offers if most >= count
        ]
        for _, devices, names in sorted(options, key=lambda option: option[0]):
            while names and ranks - len(chosen) >= count:
                name = names.pop(0)
                chosen += [(name, each) for each in devices]
    return chosen


def _fill(
    packing: Packing, free: FreeResources, shape: Shape, count: int
) -> tuple[Score, list[tuple[Device, ...]]]:
    total, first = packing.choose(free, shape)
    devices = [first]
    for _ in range(count - 1):
        free = subtract(free, shape, devices[-1])
        score, each = packing.choose(free, shape)
        total = tuple(a + b for a, b in zip(total, score, strict=True))
        devices.append(each)
    return total, devices
