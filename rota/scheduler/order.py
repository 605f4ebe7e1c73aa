"""The queue's order: priority, then fair share, then submission.

Users take turns by their usage over their weight, which their project's weight multiplies.
A user's projects take turns in the same way, so a new project gains its user nothing.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from sortedcontainers import SortedDict

from rota.projections.account import cost
from rota.projections.queue import Lane
from rota.projections.state import State
from rota.scheduler.quota import NO_QUOTA, quota, weight
from rota.schemas.experiment import Shape
from rota.schemas.policy import project_scope, user_scope

HELD_SECONDS = 3600.0
"""What is held now counts as if it had been held this much longer, so one pass shares the cluster out."""

NO_NODE = ""

Head = tuple[int, int]
"""The experiment of a lane's first group, and its place in the file."""
Turn = tuple[int, float, Head, str]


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


def usage(state: State, scope: str, now: float) -> float:
    account = state.accounts.get(scope)
    if account is None:
        return 0.0
    return account.usage(now) + HELD_SECONDS * cost(account.cpu_millis, account.gpu_millis)


class _Tenant:
    """One user's lanes at one priority."""

    def __init__(self, priority: int, user: str) -> None:
        self.priority = priority
        self.user = user
        self.scope = user_scope(user)
        self.projects: dict[str, SortedDict[Head, tuple[Lane, Want]]] = {}
        """In their order."""
        self.wants: dict[Want, int] = {}
        self.turn: Turn | None = None


class Order:
    """Lanes in order. A lane that has left the queue stays here until it is met or `review` finds it."""

    def __init__(self, state: State, now: float) -> None:
        self._state = state
        self.rebuild(now)

    def rebuild(self, now: float) -> None:
        """Start afresh, as a change of policy demands."""
        self.wants: dict[Want, int] = {}
        """How many lanes have each."""
        self.floors: dict[Want, Want] = {}
        self._places: dict[Lane, tuple[Head, Want]] = {}
        self._tenants: dict[str, dict[int, _Tenant]] = {}
        """By user's scope and priority."""
        self._turns: list[tuple[Turn, _Tenant]] = []
        """Sorted."""
        self._unranked: dict[_Tenant, None] = {}
        self._parked: dict[str, dict[Lane, None]] = {}
        for lane in self._state.queue.lanes:
            self.update(lane)
        self.rank(now)

    def update(self, lane: Lane) -> Want | None:
        """Follow a change to a lane. Call `rank` before reading the order again."""
        groups = self._state.queue.lanes.get(lane)
        if groups is None:
            self.remove(lane)
            return None
        head = groups.peekitem(0)[0]
        place = self._places.get(lane)
        if place is not None and place[0] == head:
            return place[1]
        tenant = self._tenant(lane)
        if lane.project not in tenant.projects:
            tenant.projects[lane.project] = SortedDict()
        if place is None:
            limited = quota(self._state, project_scope(lane.project)) is not NO_QUOTA
            want = Want(lane.shape, lane.priority, lane.time_limit, lane.project if limited else None)
            self._count(tenant, want, 1)
        else:
            want = place[1]
            del tenant.projects[lane.project][place[0]]
        self._places[lane] = head, want
        tenant.projects[lane.project][head] = lane, want
        self._unranked[tenant] = None
        return want

    def remove(self, lane: Lane) -> None:
        place = self._places.pop(lane, None)
        if place is None:
            return
        tenant = self._tenant(lane)
        del tenant.projects[lane.project][place[0]]
        if not tenant.projects[lane.project]:
            del tenant.projects[lane.project]
        self._count(tenant, place[1], -1)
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

    def first(self, wants: dict[Want, None], after: Turn | None) -> tuple[Turn, Lane, Want] | None:
        """The first lane with one of these wants, among users whose turn is not before `after`."""
        keys = wants.keys()
        for turn, tenant in islice(
            self._turns, 0 if after is None else bisect_left(self._turns, (after,)), None
        ):
            if not keys.isdisjoint(tenant.wants.keys()):
                for lanes in tenant.projects.values():
                    for head in lanes:
                        lane, want = lanes[head]
                        if want in wants:
                            return turn, lane, want
        return None

    @property
    def top_priority(self) -> int:
        return self._turns[0][1].priority

    def lanes(self) -> Iterator[Lane]:
        for _, tenant in self._turns:
            for lanes in tenant.projects.values():
                for head in lanes:
                    yield lanes[head][0]

    def _rank(self, tenant: _Tenant, now: float) -> None:
        scope = tenant.scope
        if tenant.turn is not None:
            del self._turns[bisect_left(self._turns, (tenant.turn,))]
        if not tenant.projects:
            del self._tenants[scope][tenant.priority]
            if not self._tenants[scope]:
                del self._tenants[scope]
            return
        if len(tenant.projects) > 1:
            turns = {
                project: (self._share(project_scope(project), tenant.user, project, now), next(iter(lanes)))
                for project, lanes in tenant.projects.items()
            }
            tenant.projects = {name: tenant.projects[name] for name in sorted(turns, key=turns.__getitem__)}
        project, lanes = next(iter(tenant.projects.items()))
        share = self._share(scope, tenant.user, project, now)
        tenant.turn = (-tenant.priority, share, next(iter(lanes)), tenant.user)
        insort(self._turns, (tenant.turn, tenant))

    def _share(self, scope: str, user: str, project: str, now: float) -> float:
        return usage(self._state, scope, now) / weight(self._state, user, project)

    def _tenant(self, lane: Lane) -> _Tenant:
        tenants = self._tenants.setdefault(user_scope(lane.user), {})
        if lane.priority not in tenants:
            tenants[lane.priority] = _Tenant(lane.priority, lane.user)
        return tenants[lane.priority]

    def _count(self, tenant: _Tenant, want: Want, change: int) -> None:
        for counts in (self.wants, tenant.wants):
            counts[want] = counts.get(want, 0) + change
            if not counts[want]:
                del counts[want]
        if want not in self.wants:
            del self.floors[want]
        elif want not in self.floors:
            self.floors[want] = want.floor()
