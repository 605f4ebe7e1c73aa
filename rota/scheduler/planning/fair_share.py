"""The queue's order: priority, then fair share, then submission.

Users take turns by their usage over their weight, which their project's weight multiplies.
A user's projects take turns in the same way, so a new project gains its user nothing.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from rota.projections.live.account import cost
from rota.projections.live.queue import Lane
from rota.projections.live.state import State
from rota.scheduler.policy.quota import NO_QUOTA, quota, weight
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import project_scope, user_scope

HELD_SECONDS = 3600.0
"""What is held now counts as if it had been held this much longer, so one pass shares the cluster out."""

FEW_LANES = 32
NO_NODE = ""

Place = tuple[int, int, Lane, "Want"]
"""A lane, after the experiment of its first group and that group's place in the file."""
Turn = tuple[int, float, int, int, "_Tenant", set["Want"]]
"""A tenant, after its priority negated, its share, and the first group of its first lane. Its wants follow."""


class Want(Struct, frozen=True, cache_hash=True, gc=False):
    """All that decides whether a lane can start, but for its user's quota."""

    shape: Shape
    priority: int
    time_limit: float | None
    limited_project: str | None

    def floor(self) -> "Want":
        """A want that is no harder to meet, with its amounts cut to their two leading bits."""
        shape, limit = self.shape, self.time_limit
        smaller = replace(
            shape, cpu_millis=_leading(shape.cpu_millis), memory_bytes=_leading(shape.memory_bytes)
        )
        return replace(self, shape=smaller, time_limit=None if limit is None else _leading(int(limit)))


def _leading(amount: int) -> int:
    dropped = max(0, amount.bit_length() - 2)
    return amount >> dropped << dropped


def share(state: State, scope: str, user: str, project: str, now: float) -> float:
    """The usage of the user's or the project's scope, over their weight."""
    account = state.accounts.get(scope)
    if account is None:
        return 0.0
    usage = account.usage(now) + HELD_SECONDS * cost(account.cpu_millis, account.gpu_millis)
    return usage / weight(state, user, project)


class _Tenant:
    """One user's lanes at one priority."""

    __slots__ = ("counts", "priority", "projects", "scope", "turn", "user", "wants")

    def __init__(self, priority: int, user: str) -> None:
        self.priority = priority
        self.user = user
        self.scope = user_scope(user)
        self.projects: dict[str, list[Place]] = {}
        """In their order, and each sorted."""
        self.counts: dict[Want, int] = {}
        self.wants: set[Want] = set()
        self.turn: Turn | None = None


class Order:
    """Lanes in order. A lane that has left the queue stays here until it is met or `review` finds it."""

    def __init__(self, state: State, lanes: Iterable[Lane], now: float) -> None:
        self._state = state
        self.rebuild(lanes, now)

    def rebuild(self, lanes: Iterable[Lane], now: float) -> None:
        """Start afresh, as a change of policy demands."""
        self.wants: dict[Want, int] = {}
        """How many lanes have each."""
        self.floors: dict[Want, Want] = {}
        self._shared: dict[Want, Want] = {}
        """Equal wants are one object, so that finding one in a set compares no fields."""
        self._places: dict[Lane, Place] = {}
        self._tenants: dict[str, dict[int, _Tenant]] = {}
        """By user's scope and priority."""
        self._turns: list[Turn] = []
        """Sorted."""
        self._passed = 0
        """How many of the turns `first` has found to have none of the wants."""
        self._reached: dict[tuple[_Tenant, str], Place] = {}
        self._unranked: dict[_Tenant, None] = {}
        self._parked: dict[str, dict[Lane, None]] = {}
        for lane in lanes:
            self.update(lane)
        self.rank(now)

    def update(self, lane: Lane) -> Want | None:
        """Follow a change to a lane. Call `rank` before reading the order again."""
        groups = self._state.queue.lanes.get(lane)
        if groups is None:
            self.remove(lane)
            return None
        head = next(iter(groups))
        old = self._places.get(lane)
        if old is not None and old[:2] == head:
            return old[3]
        tenant = self._tenant(lane)
        places = tenant.projects.get(lane.project, [])
        if (at := bisect_left(places, head)) < len(places) and places[at][:2] == head:
            self.remove(places[at][2])  # the group has left that lane, which has gone or is updated later
        places = tenant.projects.setdefault(lane.project, [])
        if old is None:
            want = self._join(tenant, lane)
            self._reached.pop((tenant, lane.project), None)
        else:
            want = old[3]
            del places[bisect_left(places, old)]
        place = self._places[lane] = (*head, lane, want)
        insort(places, place)
        self._unranked[tenant] = None
        return want

    def remove(self, lane: Lane) -> None:
        place = self._places.pop(lane, None)
        if place is None:
            return
        tenant = self._tenant(lane)
        places = tenant.projects[lane.project]
        del places[bisect_left(places, place)]
        if not places:
            del tenant.projects[lane.project]
        self._leave(tenant, place[3])
        self._unranked[tenant] = None

    def park(self, lane: Lane, cause: str) -> None:
        """Leave a lane out until `NO_NODE`, or the scope whose quota stops it, is unparked."""
        self.remove(lane)
        if lane in self._state.queue.lanes:
            self._parked.setdefault(cause, {})[lane] = None

    def unpark(self, cause: str) -> Iterable[Lane]:
        """The lanes to update."""
        return self._parked.pop(cause, ())

    def charge(self, scope: str) -> None:
        """Follow a change to what a user holds."""
        if tenants := self._tenants.get(scope):
            for tenant in tenants.values():
                self._unranked[tenant] = None

    def review(self) -> None:
        """Follow the passing of time, which moves every user's usage."""
        if len(self._places) > 2 * len(self._state.queue.lanes):
            for lane in [lane for lane in self._places if lane not in self._state.queue.lanes]:
                self.remove(lane)
        for lanes in self._parked.values():
            for lane in [lane for lane in lanes if lane not in self._state.queue.lanes]:
                del lanes[lane]
        for scope in self._tenants:
            self.charge(scope)

    def rank(self, now: float) -> None:
        for tenant in self._unranked:
            self._rank(tenant, now)
        self._unranked.clear()

    def rewind(self) -> None:
        self._passed = 0
        self._reached.clear()

    def first(self, wants: set[Want]) -> Place | None:
        """The first lane with one of these wants. Until `rewind`, they must be among those of the call before."""
        turns = self._turns
        for number in range(self._passed, len(turns)):
            if not wants.isdisjoint(turns[number][5]):
                self._passed, tenant = number, turns[number][4]
                for project, places in tenant.projects.items():
                    if len(places) > FEW_LANES:
                        if (found := self._resume(tenant, project, wants)) is not None:
                            return found
                        continue
                    for place in places:
                        if place[3] in wants:
                            return place
        self._passed = len(turns)
        return None

    @property
    def top_priority(self) -> int:
        return -self._turns[0][0]

    def lanes(self) -> Iterator[Lane]:
        for turn in self._turns:
            for places in turn[4].projects.values():
                for place in places:
                    yield place[2]

    def _resume(self, tenant: _Tenant, project: str, wants: set[Want]) -> Place | None:
        """Search a long row of lanes from where the last search stopped."""
        places = tenant.projects[project]
        reached = self._reached.get((tenant, project))
        for number in range(0 if reached is None else bisect_left(places, reached), len(places)):
            if places[number][3] in wants:
                self._reached[tenant, project] = places[number]
                return places[number]
        self._reached[tenant, project] = places[-1]
        return None

    def _rank(self, tenant: _Tenant, now: float) -> None:
        scope, turns, at = tenant.scope, self._turns, self._passed
        if tenant.turn is not None:
            if at == len(turns) or turns[at] is not tenant.turn:
                at = bisect_left(turns, tenant.turn)
            del turns[at]
            self._passed -= at < self._passed
        if not tenant.projects:
            del self._tenants[scope][tenant.priority]
            if not self._tenants[scope]:
                del self._tenants[scope]
            return
        if len(tenant.projects) > 1:
            shares = {
                project: (share(self._state, project_scope(project), tenant.user, project, now), places[0])
                for project, places in tenant.projects.items()
            }
            tenant.projects = {name: tenant.projects[name] for name in sorted(shares, key=shares.__getitem__)}
        experiment, order, lane, _ = next(iter(tenant.projects.values()))[0]
        used = share(self._state, scope, tenant.user, lane.project, now)
        tenant.turn = (-tenant.priority, used, experiment, order, tenant, tenant.wants)
        turns.insert(at := bisect_left(turns, tenant.turn), tenant.turn)
        if at < self._passed:
            self._passed = at

    def _tenant(self, lane: Lane) -> _Tenant:
        tenants = self._tenants.setdefault(user_scope(lane.user), {})
        if lane.priority not in tenants:
            tenants[lane.priority] = _Tenant(lane.priority, lane.user)
        return tenants[lane.priority]

    def _join(self, tenant: _Tenant, lane: Lane) -> Want:
        limited = quota(self._state, project_scope(lane.project)) is not NO_QUOTA
        want = Want(lane.shape, lane.priority, lane.time_limit, lane.project if limited else None)
        want = self._shared.setdefault(want, want)
        if want not in self.wants:
            self.floors[want] = want.floor()
        self.wants[want] = self.wants.get(want, 0) + 1
        tenant.counts[want] = tenant.counts.get(want, 0) + 1
        tenant.wants.add(want)
        return want

    def _leave(self, tenant: _Tenant, want: Want) -> None:
        tenant.counts[want] -= 1
        if not tenant.counts[want]:
            del tenant.counts[want]
            tenant.wants.remove(want)
        self.wants[want] -= 1
        if not self.wants[want]:
            del self.wants[want], self.floors[want], self._shared[want]
