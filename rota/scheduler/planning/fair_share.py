"""Fair share: the queue's order, which is by priority, then weighted usage, then submission.

Among users, the lowest recent usage divided by weight goes first. The weight is the user's times the project's. A
user's own projects are ordered in the same way, so starting a new project gains the user nothing.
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

LOOKAHEAD_SECONDS = 3600.0
"""Current allocations are charged this far ahead, so that each start lowers its user's rank within the same pass."""

FEW_JOB_CLASSES = 32
"""Up to this many job classes in a project are searched from the start. A longer search resumes where it stopped."""
NO_NODE = ""
"""The cause under which a job class is parked when the ready nodes could not run it even if they were idle."""

QueueEntry = tuple[int, int, JobClass, "SchedulingKey"]
"""A job class in sort order: its first group's experiment id and position in the file, the class, and its key."""
TenantEntry = tuple[int, float, int, int, "_Tenant", set["SchedulingKey"]]
"""A tenant in sort order: negated priority, share, first experiment id and group position, tenant, and its keys."""


class SchedulingKey(Struct, frozen=True, cache_hash=True, gc=False):
    """Everything that decides whether a job class can start, except its user's quota.

    Job classes of different users share a key, so one failed placement rules them all out. `limited_project` is set
    only for a project that has a quota.
    """

    shape: Shape
    priority: int
    time_limit: float | None
    limited_project: str | None

    def family(self) -> "SchedulingKey":
        """A key that is no harder to satisfy: without CPU and memory, and with the time limit rounded down."""
        limit = None if self.time_limit is None else _leading(int(self.time_limit))
        return replace(self, shape=replace(self.shape, cpu_millis=0, memory_bytes=0), time_limit=limit)


def _leading(amount: int) -> int:
    dropped = max(0, amount.bit_length() - 2)
    return amount >> dropped << dropped


def share(state: State, scope: str, user: str, project: str, now: float) -> float:
    """A user's or project's recent usage divided by its weight. The lowest goes first."""
    account = state.accounts.get(scope)
    if account is None:
        return 0.0
    usage = account.usage(now) + LOOKAHEAD_SECONDS * cost(account.cpu_millis, account.gpu_millis)
    return usage / weight(state, user, project)


class _Tenant:
    """One user's job classes at one priority."""

    __slots__ = ("counts", "keys", "order_entry", "priority", "projects", "scope", "user")

    def __init__(self, priority: int, user: str) -> None:
        self.priority = priority
        self.user = user
        self.scope = user_scope(user)
        self.projects: dict[str, list[QueueEntry]] = {}
        """Projects in fair-share order, each with its job classes in submission order."""
        self.counts: dict[SchedulingKey, int] = {}
        self.keys: set[SchedulingKey] = set()
        self.order_entry: TenantEntry | None = None


class FairShareQueue:
    """The queued job classes in fair-share order.

    A job class that has emptied is removed lazily, when the planner reaches it or by `review`.
    """

    def __init__(self, state: State, job_classes: Iterable[JobClass], now: float) -> None:
        self._state = state
        self.rebuild(job_classes, now)

    def rebuild(self, job_classes: Iterable[JobClass], now: float) -> None:
        """Rebuild the whole order.

        Needed when a policy changes, since weights and scheduling keys depend on policies.
        """
        self.keys: dict[SchedulingKey, int] = {}
        """How many job classes have each scheduling key."""
        self.families: dict[SchedulingKey, dict[SchedulingKey, tuple[int, int]]] = {}
        """The scheduling keys by their `family`, each with its CPU and memory."""
        self._shared: dict[SchedulingKey, SchedulingKey] = {}
        """One shared object for equal keys, so that set lookups match by identity and compare no fields."""
        self._entries: dict[JobClass, QueueEntry] = {}
        self._tenants: dict[str, dict[int, _Tenant]] = {}
        """Keyed by the user's scope, then by priority."""
        self._order: list[TenantEntry] = []
        """The tenants, in the order in which they are served."""
        self._skipped = 0
        """How many leading tenants `first` has found to have none of the requested keys."""
        self._reached: dict[tuple[_Tenant, str], QueueEntry] = {}
        self._unranked: dict[_Tenant, None] = {}
        self._parked: dict[str, dict[JobClass, None]] = {}
        for job_class in job_classes:
            self.update(job_class)
        self.rank(now)

    def update(self, job_class: JobClass) -> SchedulingKey | None:
        """Add, move or remove a job class that changed, and return its key. Call `rank` before reading the order."""
        groups = self._state.queue.job_classes.get(job_class)
        if groups is None:
            self.remove(job_class)
            return None
        head = next(iter(groups))
        old = self._entries.get(job_class)
        if old is not None and old[:2] == head:
            return old[3]
        tenant = self._tenant(job_class)
        entries = tenant.projects.get(job_class.project, [])
        if (at := bisect_left(entries, head)) < len(entries) and entries[at][:2] == head:
            # That entry is stale: the group has moved here from another job class, which is empty or updated later.
            self.remove(entries[at][2])
        entries = tenant.projects.setdefault(job_class.project, [])
        if old is None:
            key = self._join(tenant, job_class)
            self._reached.pop((tenant, job_class.project), None)
        else:
            key = old[3]
            del entries[bisect_left(entries, old)]
        entry = self._entries[job_class] = (*head, job_class, key)
        insort(entries, entry)
        self._unranked[tenant] = None
        return key

    def remove(self, job_class: JobClass) -> None:
        entry = self._entries.pop(job_class, None)
        if entry is None:
            return
        tenant = self._tenant(job_class)
        entries = tenant.projects[job_class.project]
        del entries[bisect_left(entries, entry)]
        if not entries:
            del tenant.projects[job_class.project]
        self._leave(tenant, entry[3])
        self._unranked[tenant] = None

    def park(self, job_class: JobClass, cause: str) -> None:
        """Take a job class out of the order until `unpark(cause)`: `NO_NODE`, or the scope whose quota blocks it."""
        self.remove(job_class)
        if job_class in self._state.queue.job_classes:
            self._parked.setdefault(cause, {})[job_class] = None

    def unpark(self, cause: str) -> Iterable[JobClass]:
        """Return the job classes parked for this cause. The caller must `update` each to put it back in the order."""
        return self._parked.pop(cause, ())

    def charge(self, scope: str) -> None:
        """Record that a user's allocation changed, so that the next `rank` sorts that user again."""
        if tenants := self._tenants.get(scope):
            for tenant in tenants.values():
                self._unranked[tenant] = None

    def review(self) -> None:
        """Drop emptied job classes, and have `rank` sort every user again, since usage changes with time."""
        if len(self._entries) > 2 * len(self._state.queue.job_classes):
            for job_class in [
                job_class for job_class in self._entries if job_class not in self._state.queue.job_classes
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
        """Move each tenant that has changed to its place in the order."""
        for tenant in self._unranked:
            self._rank(tenant, now)
        self._unranked.clear()

    def rewind(self) -> None:
        """Make the next `first` search from the front of the queue."""
        self._skipped = 0
        self._reached.clear()

    def first(self, keys: set[SchedulingKey]) -> QueueEntry | None:
        """The first job class that has one of these scheduling keys.

        The search resumes where the last one stopped, so until `rewind` each call's keys must be a subset of the
        previous call's.
        """
        order = self._order
        for number in range(self._skipped, len(order)):
            if not keys.isdisjoint(order[number][5]):
                self._skipped, tenant = number, order[number][4]
                for project, entries in tenant.projects.items():
                    if len(entries) > FEW_JOB_CLASSES:
                        if (found := self._resume(tenant, project, keys)) is not None:
                            return found
                        continue
                    for entry in entries:
                        if entry[3] in keys:
                            return entry
        self._skipped = len(order)
        return None

    @property
    def top_priority(self) -> int:
        return -self._order[0][0]

    def job_classes(self) -> Iterator[JobClass]:
        for order_entry in self._order:
            for entries in order_entry[4].projects.values():
                for entry in entries:
                    yield entry[2]

    def _resume(self, tenant: _Tenant, project: str, keys: set[SchedulingKey]) -> QueueEntry | None:
        """Search a project's job classes from where the last search stopped."""
        entries = tenant.projects[project]
        reached = self._reached.get((tenant, project))
        for number in range(0 if reached is None else bisect_left(entries, reached), len(entries)):
            if entries[number][3] in keys:
                self._reached[tenant, project] = entries[number]
                return entries[number]
        self._reached[tenant, project] = entries[-1]
        return None

    def _rank(self, tenant: _Tenant, now: float) -> None:
        scope, order, at = tenant.scope, self._order, self._skipped
        if tenant.order_entry is not None:
            if at == len(order) or order[at] is not tenant.order_entry:
                at = bisect_left(order, tenant.order_entry)
            del order[at]
            self._skipped -= at < self._skipped
        if not tenant.projects:
            del self._tenants[scope][tenant.priority]
            if not self._tenants[scope]:
                del self._tenants[scope]
            return
        if len(tenant.projects) > 1:
            shares = {
                project: (share(self._state, project_scope(project), tenant.user, project, now), entries[0])
                for project, entries in tenant.projects.items()
            }
            tenant.projects = {name: tenant.projects[name] for name in sorted(shares, key=shares.__getitem__)}
        experiment, group_order, job_class, _ = next(iter(tenant.projects.values()))[0]
        used = share(self._state, scope, tenant.user, job_class.project, now)
        tenant.order_entry = (-tenant.priority, used, experiment, group_order, tenant, tenant.keys)
        order.insert(at := bisect_left(order, tenant.order_entry), tenant.order_entry)
        if at < self._skipped:
            self._skipped = at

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
            self.families.setdefault(key.family(), {})[key] = key.shape.cpu_millis, key.shape.memory_bytes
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
            del self.keys[key], self._shared[key]
            family = key.family()
            del self.families[family][key]
            if not self.families[family]:
                del self.families[family]
