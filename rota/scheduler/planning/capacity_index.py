"""The ready nodes by their room, so that a shape looks at each distinct room once, when it appears."""

import heapq
from collections.abc import Iterator
from itertools import chain

from rota.scheduler.fit import Device, FreeResources, obstacle
from rota.scheduler.planning.packing import Packing, Score
from rota.schemas.spec.experiment import Shape

MAX_TRACKED_SHAPES = 65_536

Choice = tuple[Score, int, FreeResources, tuple[Device, ...]]


class _Fitting:
    """The rooms that one shape fits in. Those that have gone are dropped when they are met."""

    __slots__ = ("scored", "seen", "unscored")

    def __init__(self) -> None:
        self.seen = 0
        self.unscored: list[tuple[int, FreeResources]] = []
        self.scored: list[Choice] = []
        """A heap."""


class CapacityIndex:
    def __init__(self, packing: Packing) -> None:
        self.packing = packing
        self.by_node: dict[str, FreeResources] = {}
        self.nodes: dict[FreeResources, dict[str, None]] = {}
        self._serials: dict[FreeResources, int] = {}
        self._live: dict[int, FreeResources] = {}
        """By serial, ascending. A room that goes and comes back gets a new one."""
        self._last_serial = 0
        self._fitting: dict[Shape, _Fitting] = {}

    def put(self, name: str, room: FreeResources | None) -> None:
        """Set a node's room, or with None take the node out."""
        old = self.by_node.get(name)
        if old == room:
            return
        if old is not None:
            names = self.nodes[old]
            del names[name]
            if not names:
                del self.nodes[old], self._live[self._serials.pop(old)]
        if room is None:
            del self.by_node[name]
            return
        self.by_node[name] = room
        if room not in self.nodes:
            self._last_serial += 1
            self.nodes[room] = {}
            self._serials[room] = self._last_serial
            self._live[self._last_serial] = room
        self.nodes[room][name] = None

    def forget_scores(self) -> None:
        self._fitting.clear()

    def any_fit(self, shape: Shape) -> bool:
        """Whether one rank fits somewhere. It scores nothing."""
        fitting, live = self._catch_up(shape), self._live
        while fitting.unscored and fitting.unscored[-1][0] not in live:
            fitting.unscored.pop()
        return bool(fitting.unscored) or self._top(fitting) is not None

    def any_fit_within(self, shape: Shape, looser: Shape) -> bool:
        """The same, asking only rooms that fit the looser shape. It keeps nothing about this one."""
        fitting, live = self._catch_up(looser), self._live
        return any(
            serial in live and obstacle(room, shape) is None
            for serial, room in chain(fitting.unscored, (choice[1:3] for choice in fitting.scored))
        )

    def best(self, shape: Shape) -> Choice | None:
        fitting = self._catch_up(shape)
        for serial, room in fitting.unscored:
            if serial in self._live:
                score, devices = self.packing.choose(room, shape)
                heapq.heappush(fitting.scored, (score, serial, room, devices))
        fitting.unscored.clear()
        return self._top(fitting)

    def all_fitting(self, shape: Shape) -> Iterator[FreeResources]:
        fitting = self._catch_up(shape)
        self._compact(fitting)
        yield from (choice[2] for choice in fitting.scored)
        yield from (room for _, room in fitting.unscored)

    def _top(self, fitting: _Fitting) -> Choice | None:
        heap = fitting.scored
        while heap and heap[0][1] not in self._live:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def _catch_up(self, shape: Shape) -> _Fitting:
        fitting = self._fitting.get(shape)
        if fitting is None:
            if len(self._fitting) >= MAX_TRACKED_SHAPES:
                self._fitting.clear()
            fitting = self._fitting[shape] = _Fitting()
        seen = fitting.seen
        if seen != self._last_serial:
            for serial, room in reversed(self._live.items()):
                if serial <= seen:
                    break
                if obstacle(room, shape) is None:
                    fitting.unscored.append((serial, room))
            fitting.seen = self._last_serial
            if len(fitting.scored) + len(fitting.unscored) > 2 * len(self._live) + 16:
                self._compact(fitting)
        return fitting

    def _compact(self, fitting: _Fitting) -> None:
        fitting.unscored = [entry for entry in fitting.unscored if entry[0] in self._live]
        fitting.scored = [choice for choice in fitting.scored if choice[1] in self._live]
        heapq.heapify(fitting.scored)
