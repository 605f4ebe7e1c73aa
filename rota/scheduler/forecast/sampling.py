"""Deterministic sampling of groups, which bounds the cost of forecasting a very large experiment or queue."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from rota.projections.live.experiment import Experiment, Group

T = TypeVar("T")

MAX_BANDS = 32
WIDTH_FACTOR = 4
"""A new band begins where the number of groups at a depth grows or shrinks by this factor."""
_GOLDEN = 0.6180339887498949
"""The golden ratio's multiples spread evenly modulo 1, so a periodic pattern of jobs cannot bias the sample."""


class Band(NamedTuple):
    """The groups at several consecutive depths of the dependency graph."""

    groups: list[Group]
    depths: int


def sample(groups: Sequence[Group], about: int) -> list[tuple[Group, float]]:
    """Sample about `about` groups, each with a weight that scales it up to those left out.

    Large grids are always kept.
    """
    if len(groups) <= about:
        return [(group, 1.0) for group in groups]
    sizes = [group.unfinished for group in groups]
    counts = Counter(sizes).items()
    # Cap each group's size, or one grid of a million jobs would crowd all other groups out of the sample.
    cap = sum(sizes) / about
    large = sum(min(size, cap) * count for size, count in counts) / about
    chosen = [
        groups[position] for position, size in enumerate(sizes) if position * _GOLDEN % 1 * large < size
    ]
    small = sum(group.unfinished < large for group in chosen)
    jobs = sum(size * count for size, count in counts if size < large) / (small or 1)
    return [(group, jobs / group.unfinished if group.unfinished < large else 1.0) for group in chosen]


def thinned(items: list[T], about: float) -> list[T]:
    """A uniform sample of about `about` items."""
    share = about / (len(items) or 1)
    return [item for position, item in enumerate(items) if position * _GOLDEN % 1 < share]


def bands(experiment: Experiment, separate: Group | None) -> list[Band]:
    """Split the unfinished groups into bands where the graph's width changes sharply, and just before `separate`."""
    ordered, edges = _by_depth(experiment)
    depths, cuts, width = len(edges) - 1, [0], edges[1]
    for depth in range(1, depths):
        here = edges[depth + 1] - edges[depth]
        if not width / WIDTH_FACTOR < here < width * WIDTH_FACTOR:
            cuts.append(depth)
            width = here
    kept = {*cuts[:: 1 + len(cuts) // MAX_BANDS], depths}
    if separate is not None and separate.unfinished_needs:
        kept.add(bisect_right(edges, next(at for at, group in enumerate(ordered) if group is separate)) - 1)
    return [Band(ordered[edges[first] : edges[last]], last - first) for first, last in pairwise(sorted(kept))]


def _by_depth(experiment: Experiment) -> tuple[list[Group], list[int]]:
    """The unfinished groups sorted by depth (the longest chain of unfinished dependencies), and each depth's offset."""
    groups = experiment.groups
    ordered = [group for group in groups.values() if group.unfinished and not group.unfinished_needs]
    edges = [0]
    met: dict[str, int] = {}
    while len(ordered) < experiment.unfinished and (level := ordered[edges[-1] :]):
        edges.append(len(ordered))
        for group in level:
            for name in group.dependants:
                later = groups[name]
                if later.unfinished_needs > 1:
                    met[name] = met.get(name, 0) + 1
                    if met[name] < later.unfinished_needs:
                        continue
                if later.unfinished:
                    ordered.append(later)
    return ordered, [*edges, len(ordered)]
