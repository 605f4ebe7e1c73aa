"""Sets of job indices stored as ranges, so that a million unstarted jobs take almost no memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from msgspec import Struct

Ranges = list[tuple[int, int]]
"""Half-open ranges of indices, ascending and disjoint: `[(0, 3), (7, 8)]` is 0, 1, 2 and 7."""


def count(ranges: Ranges) -> int:
    return sum(stop - start for start, stop in ranges)


class Indices(Struct, array_like=True, gc=False):
    """A set of job indices, stored as the bounds of its ranges."""

    bounds: list[int] = []
    """The ranges' bounds, strictly ascending: start, stop, start, stop and so on."""
    size: int = 0

    @classmethod
    def of(cls, ranges: Ranges) -> "Indices":
        members = cls()
        for start, stop in ranges:
            members.add(start, stop)
        return members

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

    def ranges(self) -> Ranges:
        return list(zip(self.bounds[::2], self.bounds[1::2], strict=True))

    def within(self, start: int, stop: int) -> Ranges:
        """The members from `start` up to `stop`."""
        if start >= stop:
            return []
        low, high = bisect_right(self.bounds, start), bisect_left(self.bounds, stop)
        edges = [start] * (low % 2) + self.bounds[low:high] + [stop] * (high % 2)
        return list(zip(edges[::2], edges[1::2], strict=True))

    def add(self, start: int, stop: int) -> None:
        """Add a range, none of which may be a member."""
        bounds = self.bounds
        at = bisect_right(bounds, start)
        following = bounds[at] if at < len(bounds) else stop + 1
        if at % 2 or not start < stop <= following:
            raise ValueError(f"jobs {start} to {stop - 1} are already in the set")
        if following == stop:
            bounds[at] = start
        else:
            bounds[at:at] = start, stop
        if at and bounds[at - 1] == start:
            del bounds[at - 1 : at + 1]
        self.size += stop - start

    def among(self, ranges: Ranges) -> Ranges:
        """The members that are in these ranges."""
        return [span for start, stop in ranges for span in self.within(start, stop)]

    def discard(self, ranges: Ranges) -> None:
        for span in self.among(ranges):
            self.take(*span)

    def take(self, start: int, stop: int) -> int:
        """Remove the consecutive members from `start` up to at most `stop`, and return how many were removed."""
        bounds = self.bounds
        at = bisect_right(bounds, start)
        if not at % 2 or stop <= start:
            return 0
        if bounds[at] <= stop:
            stop = bounds[at]
            bounds[at] = start
            if bounds[at - 1] == start:
                del bounds[at - 1 : at + 1]
        elif bounds[at - 1] == start:
            bounds[at - 1] = stop
        else:
            bounds[at:at] = start, stop
        self.size -= stop - start
        return stop - start
