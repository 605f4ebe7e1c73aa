"""Reservations: nodes set aside for a waiting job, so that smaller jobs cannot starve it.

On each reserved node, free resources are withheld from other jobs, up to what the waiting job needs. The capacity
index gets only the remainder, so ordinary placement respects reservations without knowing of them. A job that may
backfill is shown the withheld resources too, by `overrides`. The rules for that are in `backfill`.

The life of a reservation:

1. `reserve` makes it, when another job is about to take resources that the waiting job needs. It picks nodes that
   nearly fit and should be free soonest. Preemption makes one with `set`, on its victims' nodes.
2. While the job waits, `review` brings its expected start forward, `widen` adds nodes whose jobs end sooner, and
   `gather` swaps a gang's busy nodes for free ones.
3. `served` ends or shrinks it when the job starts. `prune` ends it if the job leaves the queue or cannot use it.

Withheld resources stand idle, so only a few reservations exist at once. `record` writes them to the journal, so that
they survive a failover and `rota why` can read them.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from collections.abc import Set as AbstractSet
from itertools import islice

from rota.projections.live.experiment import Group
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.fit import (
    NOTHING,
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
    subtract,
)
from rota.scheduler.planning import backfill
from rota.scheduler.planning.backfill import ActiveReservation
from rota.scheduler.planning.capacity_index import CapacityIndex
from rota.scheduler.policy.quota import headroom
from rota.schemas.journal.facts import Fact, ReservationsChanged
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.inventory import Inventory

MIN_RESERVATIONS = 2
MAX_RESERVATIONS = 8
NODES_PER_RESERVATION = 75
"""One reservation is allowed per this many ready nodes, within the bounds above. Overdue jobs get as many again."""
START_PRECISION_SECONDS = 5.0
"""A reservation's expected start is updated, and journalled, only when it moves earlier by more than this."""
MAX_CACHED_SHAPES = 65_536


class Reservations:
    """The active reservations. It also keeps the capacity index up to date with what they leave free on each node."""

    def __init__(self, state: State, index: CapacityIndex) -> None:
        self._state = state
        self._index = index
        self.active = backfill.active_reservations(state)
        """The reservations, sorted by priority, then age."""
        self.capacities: dict[str, FreeResources] = {}
        """Each ready node's resources when idle."""
        self.capacity_changed = False
        """Whether `capacities` has changed. The planner resets it."""
        self.released_nodes: dict[str, None] = {}
        """Nodes where a reservation may have released resources, so waiting jobs should be retried.

        The planner clears it.
        """
        self._inventories: dict[str, Inventory] = {}
        self._temporary: dict[str, Node] = {}
        """The ready nodes that will leave the cluster, or begin maintenance, at a known time."""
        self._closed: tuple[float, dict[str, FreeResources]] | None = None
        """A cache of the last job's end, with `NOTHING` for each node that it would outlast."""
        self._feasible: dict[Shape, bool] = {}
        self._covers: dict[tuple[Shape, Shape], bool] = {}
        self._by_node: dict[str, list[ActiveReservation]] = {}
        self._by_group: dict[tuple[int, int], ActiveReservation] = {}
        self._free_on_reserved: dict[str, FreeResources] = {}
        """Each reserved node's free resources, including what is withheld."""
        self._priorities: list[int] = []
        self._limit = MIN_RESERVATIONS
        self._unrecorded = True

    def refresh(self, name: str) -> FreeResources | None:
        """Index a node again after a change.

        Returns its free resources, withheld or not, or None if it takes no work.
        """
        node, self._closed = self._state.nodes.get(name), None
        if node is None or not node.takes_work or name in self._state.unheard:
            self._set_capacity(name, None)
            self._inventories.pop(name, None)
            self._temporary.pop(name, None)
            self._free_on_reserved.pop(name, None)
            self._index.put(name, None)
            return None
        if node.windows or node.inventory.ends_at is not None:
            self._temporary[name] = node
        elif self._temporary:
            self._temporary.pop(name, None)
        if self._inventories.get(name) is not node.inventory:
            self._inventories[name] = node.inventory
            self._set_capacity(name, capacity_of(node))
        free = free_resources_of(node)
        if name in self._by_node:
            self._free_on_reserved[name] = free
            self._index.put(name, backfill.left_by(self._by_node[name], name, free))
        else:
            self._index.put(name, free)
        return free

    def forget_capacities(self) -> None:
        """Have `refresh` work out each node's capacity again, since the cluster's resources are part of it."""
        self._inventories.clear()

    def rank_placed(self, name: str, shape: Shape, devices: tuple[Device, ...]) -> None:
        """Index a node again after a rank was placed there.

        Like `refresh`, but in the common case it only subtracts.
        """
        if name in self._by_node or shape.ranks > 1 or shape.max_ranks:
            self.refresh(name)
        else:
            self._index.put(name, subtract(self._index.by_node[name], shape, devices))

    def feasible(self, shape: Shape) -> bool:
        """Whether a job of this shape would fit on the ready nodes if they were idle."""
        if shape not in self._feasible:
            self._feasible[shape] = fits_among(self.capacities.items(), shape)
        return self._feasible[shape]

    def overrides(
        self, priority: int, ends_by: float, group: Group | None = None
    ) -> dict[str, FreeResources]:
        """The nodes where this job may use more or less than the capacity index shows, with what it may use on each."""
        found = self._withheld_for_use(priority, ends_by, group)
        if not self._temporary:
            return found
        if self._closed is None or self._closed[0] != ends_by:
            names = (name for name, node in self._temporary.items() if node.is_outlasted(ends_by))
            self._closed = ends_by, dict.fromkeys(names, NOTHING)
        return found | self._closed[1]

    def outlasted(self, group: Group, now: float) -> AbstractSet[str]:
        return backfill.outlasted(self._state, self._temporary, group, now)

    def _is_free_too_late(self, name: str, group: Group, now: float) -> bool:
        node = self._temporary.get(name)
        return node is not None and backfill.is_free_too_late(self._state, node, group, now)

    def _withheld_for_use(
        self, priority: int, ends_by: float, group: Group | None
    ) -> dict[str, FreeResources]:
        """The reserved nodes where this job may also use what is withheld.

        That is so if it has a higher priority, ends before the reservation starts, or its `group` has a reservation
        that comes no later.
        """
        active = self.active
        if not active or (group is None and ends_by == math.inf and priority <= active[-1].group.priority):
            return {}
        bound = backfill.binding(self.active, group, priority, ends_by)
        if len(bound) == len(self.active):
            return {}
        return {
            name: backfill.left_by([h for h in self._by_node[name] if h in bound], name, free)
            for reservation in self.active
            if reservation not in bound
            for name in reservation.nodes
            if (free := self._free_on_reserved.get(name)) is not None
        }

    def of_group(self, group: Group) -> ActiveReservation | None:
        return self._by_group.get((group.experiment, group.order))

    def below_limit(self, priority: int, *, overdue: bool) -> bool:
        """Whether a job of this priority may get a reservation.

        Those of lower priority do not count against the limit.
        """
        last = self._limit * (1 + overdue) - 1
        return len(self.active) <= last or self.active[last].group.priority < priority

    def covers(self, waiting: Shape, passing: Shape) -> bool:
        """Whether a waiting job could run on every node that suits `passing`, the job that would overtake it."""
        if (waiting, passing) not in self._covers:
            self._covers[waiting, passing] = backfill.covers(self.capacities, waiting, passing)
        return self._covers[waiting, passing]

    def hinders(self, passing: Shape, name: str, waiting: Shape) -> bool:
        """Whether a rank placed on this node would take something that the waiting job needs there."""
        free = self._index.by_node[name]
        ranks = min(waiting.ranks, ranks_in(self.capacities[name], waiting)) if allowed(name, waiting) else 0
        for _ in range(ranks):
            free = set_aside(free, waiting)
        return ranks > 0 and obstacle(free, passing) is not None

    def reserve(self, group: Group, now: float, *, timed: bool) -> bool:
        """Reserve nodes for the group's next job, or return False if too few are available.

        `timed` says whether any running job has an estimate or time limit. If none has, nodes are chosen only by how
        nearly the job fits.
        """
        rivals = {
            name
            for reservation in self.active
            if reservation.group.priority >= group.priority
            for name in reservation.nodes
        }
        rivals |= self.outlasted(group, now)
        shape = group.shape
        entries = sorted(self._index.nodes, key=lambda free: backfill.shortfall(free, shape, shape.ranks))
        nearest = (name for free in entries for name in self._index.nodes[free] if name not in rivals)
        nearest = (name for name in nearest if not self._is_free_too_late(name, group, now))
        spare = backfill.SHORTLIST_NODES if timed else 0
        nodes = backfill.choose_nodes(self._state, shape, nearest, self.capacities, spare, now)
        if nodes:
            self.set(group, nodes, now)
        return bool(nodes)

    def widen(self, passing: Shape, priority: int, name: str, now: float) -> ActiveReservation | None:
        """Add a node to a reservation with no expected start, if all of the node's jobs began after it last grew.

        Such a node turns its jobs over faster than the reserved ones. Without this, one job that never ends on a
        reserved node would keep the reservation waiting for ever.
        """
        state = self._state
        if name in self._by_node:
            return None
        oldest = next(iter(state.nodes[name].ranks), None)
        in_use_since = math.inf if oldest is None else state.attempts[oldest].placed_at
        for reservation in self.active:
            if (
                in_use_since > reservation.widened_at
                and reservation.start is None
                and reservation.group.priority >= priority
                and self.hinders(passing, name, reservation.shape)
                and name not in self.outlasted(reservation.group, now)
                and not self._is_free_too_late(name, reservation.group, now)
            ):
                ranks = min(reservation.shape.ranks, ranks_in(self.capacities[name], reservation.shape))
                self.set(reservation.group, reservation.nodes + [name] * ranks, now)
                reservation.widened_at = now
                return reservation
        return None

    def gather(self, reservation: ActiveReservation, now: float) -> None:
        """Swap the busy nodes of a gang's reservation for other nodes where those ranks fit now."""
        shape, ranks = reservation.shape, Counter(reservation.nodes)
        taken = {name for other in self.active[: self.active.index(reservation) + 1] for name in other.nodes}
        reserved = self._free_on_reserved
        busy = [name for name in ranks if copies(reserved[name], shape) < ranks[name]]
        busy.sort(key=lambda name: backfill.shortfall(reserved[name], shape, ranks[name]))
        candidates = [(name, free) for name, free in reserved.items() if name not in taken]
        for free in self._index.all_fitting(shape):
            candidates += [
                (name, free) for name in islice(self._index.nodes[free], len(busy)) if name not in reserved
            ]
        outlasted = self.outlasted(reservation.group, now)
        for name, free in candidates:
            if (
                busy
                and name not in outlasted
                and allowed(name, shape)
                and ranks_in(free, shape) >= ranks[busy[-1]]
            ):
                ranks[name] = ranks.pop(busy.pop())
        if ranks.keys() != set(reservation.nodes):
            self.set(reservation.group, sorted(ranks.elements()), now)

    def set(self, group: Group, nodes: list[str], now: float) -> bool:
        """Make, change or, with no nodes, end a group's reservation. False if it stays as it was."""
        reservation = self.of_group(group)
        if reservation is None:
            reservation = ActiveReservation(group, [], now, widened_at=now)
            self.active.append(reservation)
        before, reservation.nodes = reservation.nodes, nodes
        if before != nodes:
            reservation.start = backfill.start_of(self._state, reservation.shape, nodes, now)
            if before:
                self.mark_released(before + nodes)
            self.reindex(before + nodes)
        return before != nodes

    def mark_released(self, names: list[str]) -> None:
        self.released_nodes |= dict.fromkeys(names)

    def fitting(self, freed: Collection[FreeResources]) -> list[ActiveReservation]:
        """The reservations of which one rank fits in any of these free resources."""
        shapes = {reservation.shape for reservation in self.active}
        shapes = {shape for shape in shapes for free in freed if copies(free, shape)}
        return [reservation for reservation in self.active if reservation.shape in shapes]

    def free_on(self, name: str) -> FreeResources | None:
        """A ready node's free resources, including what reservations withhold."""
        return self._free_on_reserved.get(name) or self._index.by_node.get(name)

    def served(self, reservation: ActiveReservation, used: Iterable[str], now: float) -> None:
        """Shrink a reservation after one of its group's jobs was placed.

        End it unless the rest is enough for another.
        """
        left = list(reservation.nodes)
        for name in used:
            if left:
                left.remove(name if name in left else left[-1])
        enough = (
            len(left) >= reservation.shape.ranks
            and self._state.queue.job_class_of(reservation.group) is not None
        )
        reservation.overdue = False
        self.set(reservation.group, left if enough and self._valid(reservation.group, left, now) else [], now)

    def prune(self, now: float, *, thorough: bool) -> None:
        """End the reservations whose job has left the queue, or could not use them."""
        if self._priorities != [reservation.group.priority for reservation in self.active]:
            self.reindex(names := [name for reservation in self.active for name in reservation.nodes])
            self.mark_released(names)
        for reservation in list(self.active):
            if self._state.queue.job_class_of(reservation.group) is None or (
                thorough and not self._valid(reservation.group, reservation.nodes, now)
            ):
                self.set(reservation.group, [], now)

    def review(self, now: float) -> None:
        """Move expected starts earlier where possible. Never later, or backfilled jobs could delay a job for ever."""
        if len(self._feasible) + len(self._covers) > MAX_CACHED_SHAPES:
            self._feasible, self._covers = {}, {}
        for reservation in self.active:
            start = backfill.start_of(self._state, reservation.shape, reservation.nodes, now)
            if start is not None and (
                reservation.start is None or start < reservation.start - START_PRECISION_SECONDS
            ):
                reservation.start = start
                self.mark_released(reservation.nodes)
        self.reindex([])

    def reindex(self, names: list[str]) -> None:
        """Rebuild the lookup tables after a reservation has changed, and refresh these nodes in the capacity index."""
        self.active = sorted(
            (h for h in self.active if h.nodes), key=lambda reservation: reservation.sort_key
        )
        self._priorities = [reservation.group.priority for reservation in self.active]
        self._by_group = {
            (reservation.group.experiment, reservation.group.order): reservation
            for reservation in self.active
        }
        self._by_node = {}
        for reservation in self.active:
            for name in dict.fromkeys(reservation.nodes):
                self._by_node.setdefault(name, []).append(reservation)
        for name in dict.fromkeys(names):
            self._free_on_reserved.pop(name, None)
            self.refresh(name)
        self._unrecorded = True

    def record(self, now: float) -> Iterator[Fact]:
        """Yield a fact if the reservations differ from those in the journal."""
        if self._unrecorded:
            self._unrecorded = False
            records = [reservation.record() for reservation in self.active]
            if records != self._state.reservations:
                yield ReservationsChanged(now, records)

    def _valid(self, group: Group, nodes: list[str], now: float) -> bool:
        if not self.outlasted(group, now).isdisjoint(nodes):
            return False
        if any(self._is_free_too_late(name, group, now) for name in nodes):
            return False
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
        due = len(self.capacities) // NODES_PER_RESERVATION
        self._limit = min(MAX_RESERVATIONS, max(MIN_RESERVATIONS, due))
        self._feasible.clear()
        self._covers.clear()
        self.capacity_changed = True
