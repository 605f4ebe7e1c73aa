"""A few groups that stand for many, so that a forecast's cost has a bound."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from rota.projections.live.experiment import Experiment, Group

T = TypeVar("T")

MAX_BANDS = 32
WIDTH_FACTOR = 4
_GOLDEN = 0.6180339887498949
"""Its multiples spread evenly between 0 and 1 and never repeat, so no pattern in a file can fool the sample."""


class Band(NamedTuple):
    """Groups from neighbouring depths of the graph."""

    groups: list[Group]
    depths: int


def sample(groups: Sequence[Group], about: int) -> list[tuple[Group, float]]:
    """About that many unfinished groups, each with how many like it it stands for. Large grids are all there."""
    if len(groups) <= about:
        return [(group, 1.0) for group in groups]
    sizes = [group.unfinished for group in groups]
    counts = Counter(sizes).items()
    # A grid of a million must not take all the places.
    cap = sum(sizes) / about
    large = sum(min(size, cap) * count for size, count in counts) / about
    chosen = [groups[place] for place, size in enumerate(sizes) if place * _GOLDEN % 1 * large < size]
    small = sum(group.unfinished < large for group in chosen)
    jobs = sum(size * count for size, count in counts if size < large) / (small or 1)
    return [(group, jobs / group.unfinished if group.unfinished < large else 1.0) for group in chosen]


def thinned(items: list[T], about: float) -> list[T]:
    """About that many, each as likely as another."""
    share = about / (len(items) or 1)
    return [item for place, item in enumerate(items) if place * _GOLDEN % 1 < share]


def bands(experiment: Experiment, apart: Group | None) -> list[Band]:
    """Its unfinished groups, cut where the graph gets much wider or narrower, and before the depth of `apart`."""
    ordered, edges = _by_depth(experiment)
    depths, cuts, width = len(edges) - 1, [0], edges[1]
    for depth in range(1, depths):
        here = edges[depth + 1] - edges[depth]
        if not width / WIDTH_FACTOR < here < width * WIDTH_FACTOR:
            cuts.append(depth)
            width = here
    kept = {*cuts[:: 1 + len(cuts) // MAX_BANDS], depths}
    if apart is not None and apart.unfinished_needs:
        kept.add(bisect_right(edges, next(at for at, group in enumerate(ordered) if group is apart)) - 1)
    return [Band(ordered[edges[first] : edges[last]], last - first) for first, last in pairwise(sorted(kept))]


def _by_depth(experiment: Experiment) -> tuple[list[Group], list[int]]:
    """Its unfinished groups by the longest chain of unfinished needs before them, and where each depth begins."""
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
