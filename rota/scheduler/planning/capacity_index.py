"""An index of the ready nodes by their free resources, for finding where a job fits without scanning every node.

Nodes with equal free resources share one entry. Each job shape tests an entry once, and remembers the result.
"""

import heapq
from collections.abc import Iterator

from rota.scheduler.fit import Device, FreeResources, obstacle
from rota.scheduler.planning.packing import Packing, Score
from rota.schemas.spec.experiment import Shape

MAX_TRACKED_SHAPES = 65_536
TESTS_PER_SCORE = 20
"""About how many tests of fit cost as much as one packing score."""

Choice = tuple[Score, int, FreeResources, tuple[Device, ...]]
"""An entry's packing score, its serial number, its free resources, and the GPUs that the rank would get."""


class _Fitting:
    """The index entries that one shape fits in. Entries that no node has any more are dropped lazily."""

    __slots__ = ("scored", "seen", "unscored")

    def __init__(self) -> None:
        self.seen = 0
        """The serial number of the last entry tested."""
        self.unscored: list[tuple[int, FreeResources]] = []
        self.scored: list[Choice] = []
        """A heap, with the best packing score first."""


class CapacityIndex:
    """The ready nodes, grouped by the resources that any job may use there: free, and not withheld by a reservation."""

    def __init__(self, packing: Packing) -> None:
        self.packing = packing
        self.by_node: dict[str, FreeResources] = {}
        self.nodes: dict[FreeResources, dict[str, None]] = {}
        self._serials: dict[FreeResources, int] = {}
        self._live: dict[int, FreeResources] = {}
        """The current entries by serial number, ascending. A value that leaves and comes back gets a new number."""
        self._last_serial = 0
        self.tests = 0
        """About how often a shape was tested against an entry. The planner bounds its steps by this, and resets it."""
        self._fitting: dict[Shape, _Fitting] = {}

    def put(self, name: str, free: FreeResources | None) -> None:
        """Set a node's free resources, or remove the node if given None."""
        old = self.by_node.get(name)
        if old == free:
            return
        if old is not None:
            names = self.nodes[old]
            del names[name]
            if not names:
                del self.nodes[old], self._live[self._serials.pop(old)]
        if free is None:
            del self.by_node[name]
            return
        self.by_node[name] = free
        if free not in self.nodes:
            self._last_serial += 1
            self.nodes[free] = {}
            self._serials[free] = self._last_serial
            self._live[self._last_serial] = free
        self.nodes[free][name] = None

    def forget_scores(self) -> None:
        self._fitting.clear()

    def any_fit(self, shape: Shape) -> bool:
        """Whether one rank of this shape fits on some node. Cheaper than `best`, since it computes no packing score."""
        fitting, live = self._catch_up(shape), self._live
        while fitting.unscored and fitting.unscored[-1][0] not in live:
            fitting.unscored.pop()
        return bool(fitting.unscored) or self._top(fitting) is not None

    def best(self, shape: Shape) -> Choice | None:
        """The entry with the best packing score for one rank of this shape, or None if it fits nowhere."""
        fitting = self._catch_up(shape)
        for serial, free in fitting.unscored:
            if serial in self._live:
                score, devices = self.packing.choose(free, shape)
                heapq.heappush(fitting.scored, (score, serial, free, devices))
        self.tests += TESTS_PER_SCORE * len(fitting.unscored)
        fitting.unscored.clear()
        return self._top(fitting)

    def all_fitting(self, shape: Shape) -> Iterator[FreeResources]:
        fitting = self._catch_up(shape)
        self._compact(fitting)
        yield from (choice[2] for choice in fitting.scored)
        yield from (free for _, free in fitting.unscored)

    def _top(self, fitting: _Fitting) -> Choice | None:
        heap = fitting.scored
        while heap and heap[0][1] not in self._live:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def _catch_up(self, shape: Shape) -> _Fitting:
        """The entries that the shape fits in, after testing those added since it was last asked about."""
        fitting = self._fitting.get(shape)
        if fitting is None:
            if len(self._fitting) >= MAX_TRACKED_SHAPES:
                self._fitting.clear()
            fitting = self._fitting[shape] = _Fitting()
        seen = fitting.seen
        if seen != self._last_serial:
            self.tests += min(self._last_serial - seen, len(self._live))
            for serial, free in reversed(self._live.items()):
                if serial <= seen:
                    break
                if obstacle(free, shape) is None:
                    fitting.unscored.append((serial, free))
            fitting.seen = self._last_serial
            if len(fitting.scored) + len(fitting.unscored) > 2 * len(self._live) + 16:
                self._compact(fitting)
        return fitting

    def _compact(self, fitting: _Fitting) -> None:
        fitting.unscored = [entry for entry in fitting.unscored if entry[0] in self._live]
        fitting.scored = [choice for choice in fitting.scored if choice[1] in self._live]
        heapq.heapify(fitting.scored)
