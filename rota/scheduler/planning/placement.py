"""Where a job's ranks go, given the rooms that it may use."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice

from msgspec import structs

from rota.projections.live.node import Node
from rota.scheduler.fit import Device, FreeResources, allowed, obstacle, ranks_in, take
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.planning.packing import Packing, Score
from rota.scheduler.policy.quota import Headroom
from rota.schemas.journal.facts import Seat
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.spec.inventory import MAX_GPUS, Gpu

Plan = list[tuple[str, tuple[Device, ...]]]
"""Each rank's node and GPUs."""

Offer = tuple[FreeResources, int, list[str]]
"""A room, how many of the job's ranks it takes, and nodes that have it."""


def can_place(
    rooms: CapacityIndex, shape: Shape, wider: Mapping[str, FreeResources], looser: Shape | None = None
) -> bool:
    """`wider` has the reserved nodes where this job may use more than `rooms` shows to all."""
    if shape.ranks == 1 and shape.node is None and not shape.excluded_nodes:
        fits = rooms.any_fit(shape) if looser is None else rooms.any_fit_within(shape, looser)
        return fits or any(obstacle(room, shape) is None for room in wider.values())
    return _most_ranks(_offers(rooms, shape, wider, shape.ranks), shape) >= shape.ranks


def plan(
    rooms: CapacityIndex, shape: Shape, wider: Mapping[str, FreeResources], headroom: Headroom
) -> Plan | None:
    if shape.ranks == 1 and not (
        shape.max_ranks or shape.max_gpus or shape.node or shape.excluded_nodes or wider
    ):
        choice = rooms.best(shape)
        return None if choice is None else [(next(iter(rooms.nodes[choice[2]])), choice[3])]
    largest = _largest(rooms, shape, wider, headroom)
    return None if largest is None else _arrange(rooms.packing, *largest)


def seats(nodes: Mapping[str, Node], shape: Shape, chosen: Plan) -> list[Seat]:
    """Give the planned GPUs their indices."""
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
    return result


def _index_of(device: Device, gpus: list[Gpu], used: dict[int, int]) -> int:
    """The fullest such GPU. The plan may have seen less than is free, where a reservation keeps part of one."""
    free, model = device
    larger = []
    for gpu in gpus:
        left = WHOLE - used.get(gpu.index, 0)
        if left >= free and gpu.model == model and gpu.healthy and not gpu.taken:
            if left == free:
                return gpu.index
            larger.append((left, gpu.index))
    return min(larger)[1]


def _largest(
    rooms: CapacityIndex, shape: Shape, wider: Mapping[str, FreeResources], headroom: Headroom
) -> tuple[Shape, int, list[Offer]] | None:
    """Settle the job's ranges: the most GPUs in all, on the fewest ranks."""
    wanted = shape.max_ranks or shape.ranks
    best: tuple[Shape, int, list[Offer]] | None = None
    for gpus in range(shape.gpus, min(shape.max_gpus or shape.gpus, MAX_GPUS) + 1):
        sized = _with_gpus(shape, gpus) if shape.max_gpus else shape
        offers = _offers(rooms, sized, wider, wanted)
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
    rooms: CapacityIndex, shape: Shape, wider: Mapping[str, FreeResources], wanted: int
) -> list[Offer]:
    found = [(room, [name]) for name, room in wider.items() if allowed(name, shape)]
    if shape.node is None:
        for room in rooms.all_fitting(shape):
            names = (n for n in rooms.nodes[room] if n not in wider and n not in shape.excluded_nodes)
            found.append((room, list(islice(names, wanted))))
    elif shape.node in rooms.by_node and shape.node not in wider and allowed(shape.node, shape):
        found.append((rooms.by_node[shape.node], [shape.node]))
    return [(room, count, names) for room, names in found if names and (count := ranks_in(room, shape))]


def _most_ranks(offers: list[Offer], shape: Shape) -> int:
    if shape.placement == "one_node":
        return max((count for _, count, _ in offers), default=0)
    return sum(count * len(names) for _, count, names in offers)


def _arrange(packing: Packing, shape: Shape, ranks: int, offers: list[Offer]) -> Plan:
    """Use the fewest nodes, and among those the ones that cost least."""
    chosen: Plan = []
    while missing := ranks - len(chosen):
        count = min(missing, max(most for _, most, names in offers if names))
        options = [
            (*_fill(packing, room, shape, count), names) for room, most, names in offers if most >= count
        ]
        for _, devices, names in sorted(options, key=lambda option: option[0]):
            while names and ranks - len(chosen) >= count:
                name = names.pop(0)
                chosen += [(name, each) for each in devices]
    return chosen


def _fill(
    packing: Packing, room: FreeResources, shape: Shape, count: int
) -> tuple[Score, list[tuple[Device, ...]]]:
    total, first = packing.choose(room, shape)
    devices = [first]
    for _ in range(count - 1):
        room = take(room, shape, devices[-1])
        score, each = packing.choose(room, shape)
        total = tuple(a + b for a, b in zip(total, score, strict=True))
        devices.append(each)
    return total, devices
