"""Sets of job indices as ranges, so that a million untouched jobs take no room."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from msgspec import Struct

Ranges = list[tuple[int, int]]
"""Half-open, ascending and disjoint: `[(0, 3), (7, 8)]` is 0, 1, 2 and 7."""


def count(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


class Indices(Struct, array_like=True, gc=False):
    bounds: list[int] = []
    """Start, stop, start, stop and so on, strictly ascending."""
    size: int = 0

    def __len__(self) -> int:
        return self.size

    def __contains__(self, index: int) -> bool:
        return bisect_right(self.bounds, index) % 2 == 1

    def __iter__(self) -> Iterator[int]:
        for start, stop in self.ranges():
            yield from range(start, stop)

    @property
    def first(self) -> int:
        return self.bounds[0]

    def run_end(self, index: int) -> int:
        """The first index after this member that is not one."""
        return self.bounds[bisect_right(self.bounds, index)]

    def ranges(self) -> Ranges:
        return list(zip(self.bounds[::2], self.bounds[1::2], strict=True))

    def within(self, start: int, stop: int) -> Ranges:
        """The members from `start` up to `stop`."""
        low, high = bisect_right(self.bounds, start), bisect_left(self.bounds, stop)
        edges = [start] * (low % 2) + self.bounds[low:high] + [stop] * (high % 2)
        return list(zip(edges[::2], edges[1::2], strict=True))

    def add(self, start: int, stop: int) -> None:
        """Add a range, none of which may be a member."""
        self._flip(start, stop, members=False)
        self.size += stop - start

    def remove(self, start: int, stop: int) -> None:
        """Remove a range, all of which must be members."""
        self._flip(start, stop, members=True)
        self.size -= stop - start

    def _flip(self, start: int, stop: int, members: bool) -> None:
        bounds = self.bounds
        at = bisect_right(bounds, start)
        if at % 2 != members or stop <= start or (at < len(bounds) and bounds[at] < stop):
            raise ValueError(
                f"jobs {start} to {stop - 1} are {'not all' if members else 'already'} in the set"
            )
        if at < len(bounds) and bounds[at] == stop:
            del bounds[at]
        else:
            bounds.insert(at, stop)
        if at and bounds[at - 1] == start:
            del bounds[at - 1]
        else:
            bounds.insert(at, start)
