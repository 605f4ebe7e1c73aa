"""The cluster as forecasts see it: how many jobs of a shape it holds, when room comes back, and who is waiting.

Room is counted in nodes and parts of nodes, within the *pool* of those that a shape can use.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from rota.projections.live.experiment import Attempt, Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.fit import FreeResources, capacity_of, copies, ranks_in
from rota.scheduler.forecast.sampling import sample, thinned
from rota.scheduler.policy.quota import weight
from rota.schemas.spec.experiment import MAX_JOBS, Shape

MAX_RELEASES = 128
"""More ends than this are merged with their neighbours."""
MAX_GRAIN = 2
SAMPLED_GROUPS = 2000
"""Of more groups than this in the queue, or measured in an experiment, only about as many are read."""
SAMPLED_NODES = 250
OVERRUN_SHARE = 0.1
"""A job that has outlived its expected run time is given at least this share of it again."""


@dataclass(eq=False)
class Pool:
    nodes: frozenset[str]
    gpus: bool
    """Whether it is for jobs that use GPUs, which then compete only with each other."""
    grain: int = 0
    """When a node holds only this few of its jobs, room comes back in such pieces and not bit by bit."""


class Size(NamedTuple):
    pool: Pool
    slots: int
    """How many such jobs can run at once. A job is never split across what is left over on several nodes."""
    part: float
    """In nodes, for one job."""


class Release(NamedTuple):
    at: float
    part: float


@lru_cache(maxsize=1024)
def overlap(theirs: Pool, ours: Pool) -> float:
    """How much of the work in their pool lands in ours."""
    if theirs is ours:
        return 1.0
    return (
        len(theirs.nodes & ours.nodes) / len(theirs.nodes)
        if theirs.gpus == ours.gpus and theirs.nodes
        else 0.0
    )


class CapacityModel:
    def __init__(self, state: State, now: float) -> None:
        self.now = now
        self._capacities = {name: capacity_of(n) for name, n in state.nodes.items() if n.contact != "lost"}
        self._known: dict[FreeResources, list[str]] = {}
        self._ready: dict[FreeResources, list[str]] = {}
        for name, room in self._capacities.items():
            self._known.setdefault(room, []).append(name)
            if state.nodes[name].state == "ready":
                self._ready.setdefault(room, []).append(name)
        self._sizes: dict[Shape, Size] = {}
        self._pools: dict[object, Pool] = {}
        self._densities: dict[Shape, float] = {}
        self._typical: dict[int, float | None] = {}
        self._alike: dict[int, dict[object, float]] = {}
        self._releases: dict[Pool, list[Release]] = {}
        self._holders: dict[str, list[tuple[float, float, float]]] = {}
        self._parts: dict[tuple[Shape, FreeResources, int], tuple[float, float]] = {}
        self._queued = self._queued_work(state)
        tenants = dict.fromkeys((job_class.user, job_class.project) for job_class in state.queue.job_classes)
        self._weights = {user: weight(state, user, project) for user, project in tenants}

    def duration(self, experiment: Experiment, group: Group) -> float:
        """Measured, else its estimate, else what the experiment's other jobs took, else its time limit."""
        limit = math.inf if group.spec.launch.time_limit is None else group.spec.launch.time_limit
        if group.runs:
            return group.run_seconds / group.runs
        if group.spec.estimate is not None:
            means = self._alike_means(experiment)
            return min(
                limit, means.get(_likeness(group), group.spec.estimate) if means else group.spec.estimate
            )
        if experiment.id not in self._typical:
            measured = _measured(experiment)
            runs, total = sum(each.runs for each in measured), sum(each.run_seconds for each in measured)
            self._typical[experiment.id] = total / runs if runs else None
        typical = self._typical[experiment.id]
        return limit if typical is None else min(limit, typical)

    def _alike_means(self, experiment: Experiment) -> dict[object, float]:
        """Jobs that are written out one by one correct each other's estimate, as those of a grid do."""
        if experiment.id not in self._alike:
            measured: dict[object, list[Group]] = {}
            for group in _measured(experiment):
                measured.setdefault(_likeness(group), []).append(group)
            self._alike[experiment.id] = {
                likeness: sum(each.run_seconds for each in groups) / sum(each.runs for each in groups)
                for likeness, groups in measured.items()
            }
        return self._alike[experiment.id]

    def end(self, experiment: Experiment, attempt: Attempt) -> float:
        if attempt.stopping is not None:
            return self.now
        if attempt.paused_at is not None:
            return math.inf
        group = experiment.groups[attempt.group]
        ran, limit = attempt.run_seconds(self.now), group.time_limit(attempt.index)
        expected = self.duration(experiment, group)
        left = max(expected - ran, deviation(group) / 2, OVERRUN_SHARE * expected if ran > expected else 0)
        return self.now + (left if limit is None else min(left, max(0.0, limit - ran)))

    def size(self, shape: Shape) -> Size:
        """On the nodes that are ready."""
        if shape not in self._sizes:
            suited = self._suited(shape, self._ready)
            most = max((ranks for ranks, _ in suited), default=0)
            key = (
                tuple(names[0] for _, names in suited),
                (shape.node, shape.excluded_nodes),
                bool(shape.gpus),
                most * (most <= MAX_GRAIN),
            )
            if key not in self._pools:
                self._pools[key] = Pool(frozenset(name for _, names in suited for name in names), *key[2:])
            pool, slots = self._pools[key], sum(ranks * len(names) for ranks, names in suited) // shape.ranks
            self._sizes[shape] = Size(pool, slots, len(pool.nodes) / slots if slots else 0.0)
        return self._sizes[shape]

    def density(self, shape: Shape) -> float:
        """How many such jobs go on a node, on average over the known nodes that suit it."""
        if shape not in self._densities:
            suited = self._suited(shape, self._known)
            ranks, nodes = sum(ranks * len(names) for ranks, names in suited), sum(len(n) for _, n in suited)
            self._densities[shape] = ranks / shape.ranks / nodes if nodes else 0.0
        return self._densities[shape]

    def size_in(self, pool: Pool, shape: Shape) -> Size:
        """In an imagined pool of nodes like the known ones."""
        nodes = 1 if shape.node else len(pool.nodes)
        slots = int(self.density(shape) * nodes + 1e-9)
        return Size(pool, slots, nodes / slots if slots else 0.0)

    def releases(self, state: State, pool: Pool) -> list[Release]:
        """When all that is held in the pool comes back. In a large pool, some nodes stand for all."""
        if pool not in self._releases:
            found = []
            names = thinned(sorted(pool.nodes), SAMPLED_NODES)
            for name in names:
                held = rounded = 0.0
                if name not in self._holders:
                    self._holders[name] = self._holders_of(state, name)
                for at, *parts in self._holders[name]:
                    held += parts[pool.gpus]
                    step = (
                        math.ceil(held * pool.grain - 1e-9) / pool.grain if pool.grain else held
                    ) - rounded
                    if step > 0:
                        found.append(Release(at, step * len(pool.nodes) / len(names)))
                        rounded += step
            self._releases[pool] = _merged(found)
        return self._releases[pool]

    def rival_seconds(self, experiment: Experiment, pool: Pool, priority: int, own_work: float) -> float:
        """For how long other experiments' queued jobs fill the pool before its own work, in node-seconds, is done."""
        earlier = higher = 0.0
        equals: dict[str, float] = {}
        for (their_pool, their_priority, user), (ids, totals) in self._queued.items():
            if their_priority < priority or not (share := overlap(their_pool, pool)):
                continue
            if their_priority > priority:
                higher += 0.0 if ids == [experiment.id] else share * totals[-1]
            elif user == experiment.user:
                earlier += share * totals[bisect_left(ids, experiment.id)]
            else:
                equals[user] = equals.get(user, 0.0) + share * totals[-1]
        turns = (earlier + own_work) / self._weights.get(experiment.user, 1.0)
        shared = sum(min(work, turns * self._weights[user]) for user, work in equals.items())
        return (higher + earlier + shared) / (len(pool.nodes) or 1)

    def _suited(self, shape: Shape, kinds: dict[FreeResources, list[str]]) -> list[tuple[int, list[str]]]:
        """Each kind of node that can take it: how many ranks one holds, and their names."""
        if shape.node is not None:
            room = self._capacities.get(shape.node)
            kinds = {room: [shape.node]} if room and shape.node in kinds.get(room, ()) else {}
        if shape.excluded_nodes:
            left = {
                room: [n for n in names if n not in shape.excluded_nodes] for room, names in kinds.items()
            }
            kinds = {room: names for room, names in left.items() if names}
        whole = shape.ranks if shape.placement == "one_node" else 1
        counts = (
            (min(ranks_in(room, shape), MAX_JOBS) // whole * whole, names) for room, names in kinds.items()
        )
        return [each for each in counts if each[0]]

    def _holders_of(self, state: State, name: str) -> list[tuple[float, float, float]]:
        """Each rank's end, the last first, and the part of the node that it keeps from jobs without and with GPUs."""
        holders = []
        for job, numbers in state.nodes[name].ranks.items() if name in state.nodes else ():
            attempt = state.attempts[job]
            end = self.end(state.experiments[attempt.experiment], attempt)
            for number in numbers:
                key = attempt.shape, self._capacities[name], len(attempt.ranks[number].gpus)
                if key not in self._parts:
                    self._parts[key] = _parts(*key)
                holders.append((end, *self._parts[key]))
        return sorted(holders, reverse=True)

    def _queued_work(self, state: State) -> dict[tuple[Pool, int, str], tuple[list[int], list[float]]]:
        """By pool, priority and user: experiments in order, and the node-seconds before each and in all."""
        work: dict[tuple[Pool, int, str], dict[int, float]] = {}
        for group, times in sample([group for _, group in state.queue.members()], SAMPLED_GROUPS):
            experiment, size = state.experiments[group.experiment], self.size(group.shape)
            if size.slots:
                each = work.setdefault((size.pool, group.priority, experiment.user), {})
                jobs = times * min(group.count("queued"), group.spec.max_parallel or math.inf)
                seconds = jobs * size.part * self.duration(experiment, group)
                each[experiment.id] = each.get(experiment.id, 0.0) + seconds
        return {
            key: (ids := sorted(each), [0.0, *accumulate(each[id] for id in ids)])
            for key, each in work.items()
        }


def deviation(group: Group) -> float:
    """Of its measured run times."""
    if group.runs < 2:
        return 0.0
    return math.sqrt(max(0.0, group.run_squares / group.runs - (group.run_seconds / group.runs) ** 2))


def _parts(shape: Shape, capacity: FreeResources, gpus: int) -> tuple[float, float]:
    part = 1 / max(1, copies(capacity, shape))
    if not shape.gpus:
        return part, 0.0
    return shape.cpu_millis / (capacity.cpu_millis or 1), min(1.0, part * gpus / shape.gpus)


def _merged(releases: list[Release]) -> list[Release]:
    releases.sort()
    known = [each for each in releases if each.at < math.inf]
    step = len(known) // MAX_RELEASES + 1
    runs = [known[start : start + step] for start in range(0, len(known), step)] + [releases[len(known) :]]
    return [Release(run[len(run) // 2].at, sum(each.part for each in run)) for run in runs if run]


def _measured(experiment: Experiment) -> list[Group]:
    return thinned([group for group in experiment.groups.values() if group.runs], SAMPLED_GROUPS)


def _likeness(group: Group) -> object:
    return group.spec.estimate, group.shape, tuple(group.spec.needs)
