"""The planner's reservations, and the rooms that they leave to other jobs."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from rota.projections.live.experiment import Group
from rota.projections.live.state import State
from rota.scheduler.fit import (
    Device,
    FreeResources,
    allowed,
    capacity_of,
    copies,
    fits_among,
    free_resources_of,
    obstacle,
    ranks_in,
    set_aside,
    take,
)
from rota.scheduler.planning import backfill
from rota.scheduler.planning.backfill import ActiveReservation
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.policy.quota import headroom
from rota.schemas.journal.facts import Fact, ReservationsChanged
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.inventory import Inventory

FEWEST_RESERVATIONS = 2
MAX_RESERVATIONS = 8
NODES_FOR_EACH_RESERVATION = 75
"""Reserved room stands idle, so there are few. Overdue jobs may have as many again."""
START_PRECISION_SECONDS = 5.0
"""A reservation's start is journalled again only when it comes this much nearer."""
MAX_REMEMBERED_SHAPES = 65_536


class Reservations:
    def __init__(self, state: State, rooms: CapacityIndex) -> None:
        self._state = state
        self._rooms = rooms
        self.holds = backfill.holds_of(state)
        """By priority, then age."""
        self.capacities: dict[str, FreeResources] = {}
        """Of the ready nodes."""
        self.capacity_changed = False
        self.loosened: dict[str, None] = {}
        """Nodes where room may have been given back. The planner resets this and the flag before."""
        self._inventories: dict[str, Inventory] = {}
        self._feasible: dict[Shape, bool] = {}
        self._covers: dict[tuple[Shape, Shape], bool] = {}
        self._by_node: dict[str, list[ActiveReservation]] = {}
        self._by_group: dict[tuple[int, int], ActiveReservation] = {}
        self._reserved_rooms: dict[str, FreeResources] = {}
        """All that is free on each reserved node."""
        self._priorities: list[int] = []
        self._most = FEWEST_RESERVATIONS
        self._unrecorded = True

    def refresh(self, name: str) -> FreeResources | None:
        """Follow a change to a node. Gives all that is free on it, if it is ready."""
        node = self._state.nodes.get(name)
        if node is None or node.state != "ready" or name in self._state.unheard:
            self._set_capacity(name, None)
            self._inventories.pop(name, None)
            self._reserved_rooms.pop(name, None)
            self._rooms.put(name, None)
            return None
        if self._inventories.get(name) is not node.inventory:
            self._inventories[name] = node.inventory
            self._set_capacity(name, capacity_of(node))
        room = free_resources_of(node)
        if name in self._by_node:
            self._reserved_rooms[name] = room
            self._rooms.put(name, backfill.left_by(self._by_node[name], name, room))
        else:
            self._rooms.put(name, room)
        return room

    def seated(self, name: str, shape: Shape, devices: tuple[Device, ...]) -> None:
        """Follow the placing of a rank. It is `refresh`, but on most nodes need not read the node again."""
        if name in self._by_node or shape.ranks > 1 or shape.max_ranks:
            self.refresh(name)
        else:
            self._rooms.put(name, take(self._rooms.by_node[name], shape, devices))

    def feasible(self, shape: Shape) -> bool:
        """Whether the ready nodes could hold it if they were empty."""
        if shape not in self._feasible:
            self._feasible[shape] = fits_among(self.capacities.items(), shape)
        return self._feasible[shape]

    def wider(self, priority: int, ends_by: float, group: Group | None = None) -> dict[str, FreeResources]:
        """The reserved nodes where such a job may use more than others, with what it may use."""
        holds = self.holds
        if not holds or (group is None and ends_by == math.inf and priority <= holds[-1].group.priority):
            return {}
        bound = backfill.binding(self.holds, group, priority, ends_by)
        if len(bound) == len(self.holds):
            return {}
        return {
            name: backfill.left_by([h for h in self._by_node[name] if h in bound], name, room)
            for hold in self.holds
            if hold not in bound
            for name in hold.nodes
            if (room := self._reserved_rooms.get(name)) is not None
        }

    def hold_of(self, group: Group) -> ActiveReservation | None:
        return self._by_group.get((group.experiment, group.order))

    def has_space(self, priority: int, *, overdue: bool) -> bool:
        last = self._most * (1 + overdue) - 1
        return len(self.holds) <= last or self.holds[last].group.priority < priority

    def covers(self, waiting: Shape, passing: Shape) -> bool:
        """Whether the waiting job could use every node that the passing one could."""
        if (waiting, passing) not in self._covers:
            self._covers[waiting, passing] = backfill.covers(self.capacities, waiting, passing)
        return self._covers[waiting, passing]

    def hinders(self, passing: Shape, name: str, waiting: Shape) -> bool:
        """Whether a rank placed on this node would take something that the waiting job needs there."""
        room = self._rooms.by_node[name]
        ranks = min(waiting.ranks, ranks_in(self.capacities[name], waiting)) if allowed(name, waiting) else 0
        for _ in range(ranks):
            room = set_aside(room, waiting)
        return ranks > 0 and obstacle(room, passing) is not None

    def reserve(self, group: Group, now: float, *, timed: bool) -> bool:
        """Unless some job under way is `timed`, nothing tells nodes apart but how nearly they fit."""
        rivals = {name for hold in self.holds if hold.group.priority >= group.priority for name in hold.nodes}
        shape = group.shape
        rooms = sorted(self._rooms.nodes, key=lambda room: backfill.shortfall(room, shape, shape.ranks))
        nearest = (name for room in rooms for name in self._rooms.nodes[room] if name not in rivals)
        spare = backfill.SHORTLIST_NODES if timed else 0
        nodes = backfill.choose_nodes(self._state, shape, nearest, self.capacities, spare, now)
        if nodes:
            self.set(group, nodes, now)
        return bool(nodes)

    def widen(self, passing: Shape, priority: int, name: str, now: float) -> ActiveReservation | None:
        """Add this node to a reservation if all its jobs have come and gone while the reserved nodes' have not.

        Otherwise one job that never ends would keep a reservation waiting for ever.
        """
        state = self._state
        if name in self._by_node:
            return None
        oldest = next(iter(state.nodes[name].ranks), None)
        in_use_since = math.inf if oldest is None else state.attempts[oldest].placed_at
        for hold in self.holds:
            if (
                in_use_since > hold.widened_at
                and hold.start is None
                and hold.group.priority >= priority
                and self.hinders(passing, name, hold.shape)
            ):
                ranks = min(hold.shape.ranks, ranks_in(self.capacities[name], hold.shape))
                self.set(hold.group, hold.nodes + [name] * ranks, now)
                hold.widened_at = now
                return hold
        return None

    def gather(self, hold: ActiveReservation, now: float) -> None:
        """Trade a gang's busy nodes for any that could take their ranks now."""
        shape, ranks = hold.shape, Counter(hold.nodes)
        taken = {name for other in self.holds[: self.holds.index(hold) + 1] for name in other.nodes}
        rooms = self._reserved_rooms
        busy = [name for name in ranks if copies(rooms[name], shape) < ranks[name]]
        busy.sort(key=lambda name: backfill.shortfall(rooms[name], shape, ranks[name]))
        free = [(name, room) for name, room in rooms.items() if name not in taken]
        for room in self._rooms.all_fitting(shape):
            free += [(name, room) for name in islice(self._rooms.nodes[room], len(busy)) if name not in rooms]
        for name, room in free:
            if busy and allowed(name, shape) and ranks_in(room, shape) >= ranks[busy[-1]]:
                ranks[name] = ranks.pop(busy.pop())
        if ranks.keys() != set(hold.nodes):
            self.set(hold.group, sorted(ranks.elements()), now)

    def set(self, group: Group, nodes: list[str], now: float) -> bool:
        """Make, change or, with no nodes, end a group's reservation. False if it stays as it was."""
        hold = self.hold_of(group)
        if hold is None:
            hold = ActiveReservation(group, [], now, widened_at=now)
            self.holds.append(hold)
        before, hold.nodes = hold.nodes, nodes
        if before != nodes:
            hold.start = backfill.start_of(self._state, hold.shape, nodes, now)
            if before:
                self.loosen(before + nodes)
            self.reindex(before + nodes)
        return before != nodes

    def loosen(self, names: list[str]) -> None:
        self.loosened |= dict.fromkeys(names)

    def fitting(self, rooms: Collection[FreeResources]) -> list[ActiveReservation]:
        """The reservations that have a rank which fits in one of these rooms."""
        shapes = {hold.shape for hold in self.holds}
        shapes = {shape for shape in shapes for room in rooms if copies(room, shape)}
        return [hold for hold in self.holds if hold.shape in shapes]

    def free_on(self, name: str) -> FreeResources | None:
        """Reserved or not."""
        return self._reserved_rooms.get(name) or self._rooms.by_node.get(name)

    def served(self, hold: ActiveReservation, used: Iterable[str], now: float) -> None:
        """One of its group's jobs was placed. What remains is kept only if it is enough for another."""
        left = list(hold.nodes)
        for name in used:
            if left:
                left.remove(name if name in left else left[-1])
        enough = len(left) >= hold.shape.ranks and self._state.queue.job_class_of(hold.group) is not None
        hold.overdue = False
        self.set(hold.group, left if enough and self._valid(hold.group, left) else [], now)

    def prune(self, now: float, *, thorough: bool) -> None:
        """End the reservations whose job has left the queue, or could not use them."""
        if self._priorities != [hold.group.priority for hold in self.holds]:
            self.reindex(names := [name for hold in self.holds for name in hold.nodes])
            self.loosen(names)
        for hold in list(self.holds):
            if self._state.queue.job_class_of(hold.group) is None or (
                thorough and not self._valid(hold.group, hold.nodes)
            ):
                self.set(hold.group, [], now)

    def review(self, now: float) -> None:
        """Bring starts nearer. One never moves back, or jobs could go on slipping in before it."""
        if len(self._feasible) + len(self._covers) > MAX_REMEMBERED_SHAPES:
            self._feasible, self._covers = {}, {}
        for hold in self.holds:
            start = backfill.start_of(self._state, hold.shape, hold.nodes, now)
            if start is not None and (hold.start is None or start < hold.start - START_PRECISION_SECONDS):
                hold.start = start
                self.loosen(hold.nodes)
        self.reindex([])

    def reindex(self, names: list[str]) -> None:
        self.holds = sorted((h for h in self.holds if h.nodes), key=lambda hold: hold.place)
        self._priorities = [hold.group.priority for hold in self.holds]
        self._by_group = {(hold.group.experiment, hold.group.order): hold for hold in self.holds}
        self._by_node = {}
        for hold in self.holds:
            for name in dict.fromkeys(hold.nodes):
                self._by_node.setdefault(name, []).append(hold)
        for name in dict.fromkeys(names):
            self._reserved_rooms.pop(name, None)
            self.refresh(name)
        self._unrecorded = True

    def record(self, now: float) -> Iterator[Fact]:
        if self._unrecorded:
            self._unrecorded = False
            records = [hold.record() for hold in self.holds]
            if records != self._state.reservations:
                yield ReservationsChanged(now, records)

    def _valid(self, group: Group, nodes: list[str]) -> bool:
        experiment, shape = self._state.experiments[group.experiment], group.shape
        return headroom(self._state, experiment.user, experiment.spec.project).admits(shape) and all(
            name in self.capacities and allowed(name, shape) and copies(self.capacities[name], shape) >= ranks
            for name, ranks in Counter(nodes).items()
        )

    def _set_capacity(self, name: str, capacity: FreeResources | None) -> None:
        if self.capacities.get(name) == capacity:
            return
        if capacity is None:
            del self.capacities[name]
        else:
            self.capacities[name] = capacity
        due = len(self.capacities) // NODES_FOR_EACH_RESERVATION
        self._most = min(MAX_RESERVATIONS, max(FEWEST_RESERVATIONS, due))
        self._feasible.clear()
        self._covers.clear()
        self.capacity_changed = True
