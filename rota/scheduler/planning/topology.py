"""Choosing, among a node's equivalent free GPUs, those with the fastest connections between them."""

import math
from functools import lru_cache
from itertools import combinations

from rota.projections.live.node import Node
from rota.schemas.journal.facts import Seat
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.inventory import Link

MAX_COMPARED_SETS = 256
"""With more possible sets than this, as on a node of 16 GPUs, only sets that are grown greedily are compared."""

Indices = tuple[int, ...]


def rearrange(node: Node, seats: list[Seat]) -> None:
    """Give one job's ranks on a node the best-connected GPUs of the kind that they have. A mixed set stays."""
    kinds = {gpu.index: (gpu.model, gpu.memory_bytes) for gpu in node.inventory.gpus}
    chosen = [index for seat in seats for index in seat.gpus]
    kind = kinds[chosen[0]]
    if any(kinds[index] != kind for index in chosen):
        return
    links, free = node.inventory.gpu_links, node.free_gpu_millis()
    left = best_set(
        links, tuple(index for index in free if free[index] == WHOLE and kinds[index] == kind), len(chosen)
    )
    for seat in seats:
        seat.gpus[:] = best_set(links, left, len(seat.gpus))
        left = tuple(index for index in left if index not in seat.gpus)


@lru_cache(maxsize=4096)
def best_set(links: tuple[Link, ...], free: Indices, count: int) -> Indices:
    """That many GPUs with the highest sum of scores. A tie goes to the set that leaves the best-connected rest."""
    scores = {(first, second): score for first, second, score in links}

    def between(one: int, other: int) -> int:
        return scores.get((min(one, other), max(one, other)), 0)

    def grown_from(first: int) -> Indices:
        members, gains = [first], {index: between(first, index) for index in free if index != first}
        while len(members) < count:
            members.append(added := max(gains, key=gains.__getitem__))
            gains = {index: gain + between(added, index) for index, gain in gains.items() if index != added}
        return tuple(sorted(members))

    degrees = {index: sum(between(index, other) for other in free) for index in free}

    def merit(members: Indices) -> tuple[int, int]:
        return sum(between(*pair) for pair in combinations(members, 2)), -sum(
            map(degrees.__getitem__, members)
        )

    is_small = math.comb(len(free), count) <= MAX_COMPARED_SETS
    return max(combinations(sorted(free), count) if is_small else map(grown_from, free), key=merit)
