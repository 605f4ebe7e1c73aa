"""The queue's order: priority, then fair share, then submission.

Users take turns by their usage over their weight, which their project's weight multiplies.
A user's projects take turns in the same way, so a new project gains its user nothing.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from rota.projections.live.account import cost
from rota.projections.live.queue import JobClass
from rota.projections.live.state import State
from rota.scheduler.policy.quota import NO_QUOTA, quota, weight
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import project_scope, user_scope

HELD_SECONDS = 3600.0
"""What is held now counts as if it had been held this much longer, so one pass shares the cluster out."""

FEW_JOB_CLASSES = 32
NO_NODE = ""

Place = tuple[int, int, JobClass, "SchedulingKey"]
"""A lane, after the experiment of its first group and that group's place in the file."""
Turn = tuple[int, float, int, int, "_Tenant", set["SchedulingKey"]]
"""A tenant, after its priority negated, its share, and the first group of its first lane. Its wants follow."""


class SchedulingKey(Struct, frozen=True, cache_hash=True, gc=False):
    """All that decides whether a lane can start, but for its user's quota."""

    shape: Shape
    priority: int
    time_limit: float | None
    limited_project: str | None

    def floor(self) -> "SchedulingKey":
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

    __slots__ = ("counts", "keys", "priority", "projects", "scope", "turn", "user")

    def __init__(self, priority: int, user: str) -> None:
        self.priority = priority
        self.user = user
        self.scope = user_scope(user)
        self.projects: dict[str, list[Place]] = {}
        """In their order, and each sorted."""
        self.counts: dict[SchedulingKey, int] = {}
        self.keys: set[SchedulingKey] = set()
        self.turn: Turn | None = None


class FairShareQueue:
    """Lanes in order. A lane that has left the queue stays here until it is met or `review` finds it."""

    def __init__(self, state: State, job_classes: Iterable[JobClass], now: float) -> None:
        self._state = state
        self.rebuild(job_classes, now)

    def rebuild(self, job_classes: Iterable[JobClass], now: float) -> None:
        """Start afresh, as a change of policy demands."""
        self.keys: dict[SchedulingKey, int] = {}
        """How many lanes have each."""
        self.floors: dict[SchedulingKey, SchedulingKey] = {}
        self._shared: dict[SchedulingKey, SchedulingKey] = {}
        """Equal wants are one object, so that finding one in a set compares no fields."""
        self._places: dict[JobClass, Place] = {}
        self._tenants: dict[str, dict[int, _Tenant]] = {}
        """By user's scope and priority."""
        self._turns: list[Turn] = []
        """Sorted."""
        self._passed = 0
        """How many of the turns `first` has found to have none of the wants."""
        self._reached: dict[tuple[_Tenant, str], Place] = {}
        self._unranked: dict[_Tenant, None] = {}
        self._parked: dict[str, dict[JobClass, None]] = {}
        for job_class in job_classes:
            self.update(job_class)
        self.rank(now)

    def update(self, job_class: JobClass) -> SchedulingKey | None:
        """Follow a change to a lane. Call `rank` before reading the order again."""
        groups = self._state.queue.job_classes.get(job_class)
        if groups is None:
            self.remove(job_class)
            return None
        head = next(iter(groups))
        old = self._places.get(job_class)
        if old is not None and old[:2] == head:
            return old[3]
        tenant = self._tenant(job_class)
        places = tenant.projects.get(job_class.project, [])
        if (at := bisect_left(places, head)) < len(places) and places[at][:2] == head:
            self.remove(places[at][2])  # the group has left that lane, which has gone or is updated later
        places = tenant.projects.setdefault(job_class.project, [])
        if old is None:
            key = self._join(tenant, job_class)
            self._reached.pop((tenant, job_class.project), None)
        else:
            key = old[3]
            del places[bisect_left(places, old)]
        place = self._places[job_class] = (*head, job_class, key)
        insort(places, place)
        self._unranked[tenant] = None
        return key

    def remove(self, job_class: JobClass) -> None:
        place = self._places.pop(job_class, None)
        if place is None:
            return
        tenant = self._tenant(job_class)
        places = tenant.projects[job_class.project]
        del places[bisect_left(places, place)]
        if not places:
            del tenant.projects[job_class.project]
        self._leave(tenant, place[3])
        self._unranked[tenant] = None

    def park(self, job_class: JobClass, cause: str) -> None:
        """Leave a lane out until `NO_NODE`, or the scope whose quota stops it, is unparked."""
        self.remove(job_class)
        if job_class in self._state.queue.job_classes:
            self._parked.setdefault(cause, {})[job_class] = None

    def unpark(self, cause: str) -> Iterable[JobClass]:
        """The lanes to update."""
        return self._parked.pop(cause, ())

    def charge(self, scope: str) -> None:
        """Follow a change to what a user holds."""
        if tenants := self._tenants.get(scope):
            for tenant in tenants.values():
                self._unranked[tenant] = None

    def review(self) -> None:
        """Follow the passing of time, which moves every user's usage."""
        if len(self._places) > 2 * len(self._state.queue.job_classes):
            for job_class in [
                job_class for job_class in self._places if job_class not in self._state.queue.job_classes
            ]:
                self.remove(job_class)
        for job_classes in self._parked.values():
            for job_class in [
                job_class for job_class in job_classes if job_class not in self._state.queue.job_classes
            ]:
                del job_classes[job_class]
        for scope in self._tenants:
            self.charge(scope)

    def rank(self, now: float) -> None:
        for tenant in self._unranked:
            self._rank(tenant, now)
        self._unranked.clear()

    def rewind(self) -> None:
        self._passed = 0
        self._reached.clear()

    def first(self, keys: set[SchedulingKey]) -> Place | None:
        """The first lane with one of these wants. Until `rewind`, they must be among those of the call before."""
        turns = self._turns
        for number in range(self._passed, len(turns)):
            if not keys.isdisjoint(turns[number][5]):
                self._passed, tenant = number, turns[number][4]
                for project, places in tenant.projects.items():
                    if len(places) > FEW_JOB_CLASSES:
                        if (found := self._resume(tenant, project, keys)) is not None:
                            return found
                        continue
                    for place in places:
                        if place[3] in keys:
                            return place
        self._passed = len(turns)
        return None

    @property
    def top_priority(self) -> int:
        return -self._turns[0][0]

    def job_classes(self) -> Iterator[JobClass]:
        for turn in self._turns:
            for places in turn[4].projects.values():
                for place in places:
                    yield place[2]

    def _resume(self, tenant: _Tenant, project: str, keys: set[SchedulingKey]) -> Place | None:
        """Search a long row of lanes from where the last search stopped."""
        places = tenant.projects[project]
        reached = self._reached.get((tenant, project))
        for number in range(0 if reached is None else bisect_left(places, reached), len(places)):
            if places[number][3] in keys:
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
        experiment, order, job_class, _ = next(iter(tenant.projects.values()))[0]
        used = share(self._state, scope, tenant.user, job_class.project, now)
        tenant.turn = (-tenant.priority, used, experiment, order, tenant, tenant.keys)
        turns.insert(at := bisect_left(turns, tenant.turn), tenant.turn)
        if at < self._passed:
            self._passed = at

    def _tenant(self, job_class: JobClass) -> _Tenant:
        tenants = self._tenants.setdefault(user_scope(job_class.user), {})
        if job_class.priority not in tenants:
            tenants[job_class.priority] = _Tenant(job_class.priority, job_class.user)
        return tenants[job_class.priority]

    def _join(self, tenant: _Tenant, job_class: JobClass) -> SchedulingKey:
        limited = quota(self._state, project_scope(job_class.project)) is not NO_QUOTA
        key = SchedulingKey(
            job_class.shape, job_class.priority, job_class.time_limit, job_class.project if limited else None
        )
        key = self._shared.setdefault(key, key)
        if key not in self.keys:
            self.floors[key] = key.floor()
        self.keys[key] = self.keys.get(key, 0) + 1
        tenant.counts[key] = tenant.counts.get(key, 0) + 1
        tenant.keys.add(key)
        return key

    def _leave(self, tenant: _Tenant, key: SchedulingKey) -> None:
        tenant.counts[key] -= 1
        if not tenant.counts[key]:
            del tenant.counts[key]
            tenant.keys.remove(key)
        self.keys[key] -= 1
        if not self.keys[key]:
            del self.keys[key], self.floors[key], self._shared[key]
