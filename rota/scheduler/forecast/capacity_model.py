"""A coarse model of the cluster for forecasts: how many jobs fit, when capacity frees up, and what is queued.

Capacity is measured in nodes and fractions of nodes, within the *pool* of nodes that a shape can use.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from rota.projections.live.experiment import Attempt, Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.fit import FreeResources, allowed, capacity_of, copies, ranks_in
from rota.scheduler.forecast.outages import Outage
from rota.scheduler.forecast.sampling import sample, thinned
from rota.scheduler.policy.quota import weight
from rota.schemas.spec.experiment import MAX_JOBS, Shape

MAX_RELEASES = 128
"""The most release events kept for a pool. Beyond that, those close in time are merged."""
MAX_GRAIN = 2
"""If a node fits at most this many of a shape's ranks, capacity is modelled as freed in whole ranks."""
SAMPLED_GROUPS = 2000
"""With more groups than this in the queue or in an experiment, a sample of about this many is read."""
SAMPLED_NODES = 250
SAMPLED_OUTAGES = 32
OVERRUN_SHARE = 0.1
"""A job that has overrun its expected run time is assumed to need at least this fraction of it again."""


@dataclass(eq=False)
class Pool:
    """The nodes that a shape can run on. Shapes that suit the same nodes share a pool."""

    nodes: frozenset[str]
    gpus: bool
    """Whether the pool is for GPU jobs. Queued GPU and CPU jobs are modelled as not competing."""
    grain: int = 0
    """If not 0, a node fits only this many ranks, and its capacity is freed in steps of one rank."""


class Size(NamedTuple):
    """How much of its pool one job of some shape occupies."""

    pool: Pool
    slots: int
    """How many such jobs can run at once. A job is never split across what is left over on several nodes."""
    part: float
    """The capacity that one job occupies, in nodes."""


class Release(NamedTuple):
    """Capacity that running jobs will free: when, and how many nodes' worth."""

    at: float
    part: float


@lru_cache(maxsize=1024)
def overlap(theirs: Pool, ours: Pool) -> float:
    """The fraction of the work in pool `theirs` that is expected to run on the nodes of pool `ours`."""
    if theirs is ours:
        return 1.0
    return (
        len(theirs.nodes & ours.nodes) / len(theirs.nodes)
        if theirs.gpus == ours.gpus and theirs.nodes
        else 0.0
    )


class CapacityModel:
    """The cluster's capacity, running jobs and queued work as of `now`. Results are computed on demand and cached."""

    def __init__(self, state: State, now: float) -> None:
        self.now = now
        self._capacities = {
            name: capacity_of(node)
            for name, node in state.nodes.items()
            if node.contact != "lost" or node.is_out_only_for_maintenance
        }
        self._with_windows = {name: node for name, node in state.nodes.items() if node.windows}
        self._outages: dict[Pool, list[Outage]] = {}
        self._known: dict[FreeResources, list[str]] = {}
        self._ready: dict[FreeResources, list[str]] = {}
        for name, capacity in self._capacities.items():
            self._known.setdefault(capacity, []).append(name)
            node = state.nodes[name]
            if node.takes_work or (node.is_out_only_for_maintenance and node.clear_from(now, 1.0) < math.inf):
                self._ready.setdefault(capacity, []).append(name)
        self._sizes: dict[Shape, Size] = {}
        self._pools: dict[object, Pool] = {}
        self._densities: dict[Shape, float] = {}
        self._typical: dict[int, float | None] = {}
        self._alike: dict[int, dict[object, float]] = {}
        self._releases: dict[Pool, list[Release]] = {}
        self._running_ranks: dict[str, list[tuple[float, float, float]]] = {}
        self._parts: dict[tuple[Shape, FreeResources, int], tuple[float, float]] = {}
        self._queued = self._queued_work(state)
        tenants = dict.fromkeys((job_class.user, job_class.project) for job_class in state.queue.job_classes)
        self._weights = {user: weight(state, user, project) for user, project in tenants}

    def duration(self, experiment: Experiment, group: Group) -> float:
        """A job's expected run time.

        It is its group's mean, else its estimate, else the experiment's mean, else its time limit.
        """
        limit = math.inf if group.spec.launch.time_limit is None else group.spec.launch.time_limit
        if group.runs:
            return group.run_seconds / group.runs
        if group.spec.estimate is not None:
            means = self._alike_means(experiment)
            return min(
                limit,
                means.get(_similarity_key(group), group.spec.estimate) if means else group.spec.estimate,
            )
        if experiment.id not in self._typical:
            measured = _measured(experiment)
            runs, total = sum(each.runs for each in measured), sum(each.run_seconds for each in measured)
            self._typical[experiment.id] = total / runs if runs else None
        typical = self._typical[experiment.id]
        return limit if typical is None else min(limit, typical)

    def _alike_means(self, experiment: Experiment) -> dict[object, float]:
        """Mean run times of groups with the same estimate, shape and dependencies.

        This lets jobs that are listed one by one correct each other's estimate, as the jobs of a grid do.
        """
        if experiment.id not in self._alike:
            measured: dict[object, list[Group]] = {}
            for group in _measured(experiment):
                measured.setdefault(_similarity_key(group), []).append(group)
            self._alike[experiment.id] = {
                key: sum(each.run_seconds for each in groups) / sum(each.runs for each in groups)
                for key, groups in measured.items()
            }
        return self._alike[experiment.id]

    def end(self, experiment: Experiment, attempt: Attempt) -> float:
        """When a running attempt is expected to end. Infinity if it is paused or its run time is unknown."""
        return min(self._own_end(experiment, attempt), self._evicted_at(attempt))

    def finish(self, experiment: Experiment, attempt: Attempt) -> float:
        """When a running job is expected to be done. One that maintenance evicts first runs again from its start."""
        end, evicted_at = self._own_end(experiment, attempt), self._evicted_at(attempt)
        if end <= evicted_at or end == math.inf:
            return end
        group = experiment.groups[attempt.group]
        names, limit = self.size(group.shape).pool.nodes, group.time_limit(attempt.index) or math.inf
        start = evicted_at
        if names <= self._with_windows.keys():
            start = min(
                (self._with_windows[name].clear_from(start, limit) for name in names), default=math.inf
            )
        return start + self.duration(experiment, group)

    def _evicted_at(self, attempt: Attempt) -> float:
        if not self._with_windows:
            return math.inf
        nodes = filter(None, (self._with_windows.get(rank.node) for rank in attempt.ranks))
        return max(self.now, min((node.evicts_at for node in nodes), default=math.inf))

    def _own_end(self, experiment: Experiment, attempt: Attempt) -> float:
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
        """The shape's pool among the ready nodes, and how many such jobs fit in it."""
        if shape not in self._sizes:
            suited = self._suited(shape, self._ready)
            most = max((ranks for ranks, _ in suited), default=0)
            key = (
                tuple(names[0] for _, names in suited),
                (shape.node, shape.excluded_nodes, shape.nodes, shape.exclude),
                bool(shape.gpus),
                most * (most <= MAX_GRAIN),
            )
            if key not in self._pools:
                self._pools[key] = Pool(frozenset(name for _, names in suited for name in names), *key[2:])
            pool, slots = self._pools[key], sum(ranks * len(names) for ranks, names in suited) // shape.ranks
            self._sizes[shape] = Size(pool, slots, len(pool.nodes) / slots if slots else 0.0)
        return self._sizes[shape]

    def density(self, shape: Shape) -> float:
        """How many jobs of this shape fit on one node, averaged over the nodes that suit it, ready or not."""
        if shape not in self._densities:
            suited = self._suited(shape, self._known)
            ranks, nodes = sum(ranks * len(names) for ranks, names in suited), sum(len(n) for _, n in suited)
            self._densities[shape] = ranks / shape.ranks / nodes if nodes else 0.0
        return self._densities[shape]

    def size_in(self, pool: Pool, shape: Shape) -> Size:
        """The shape's size in a hypothetical pool of nodes like the present ones, for trying other node counts."""
        nodes = 1 if shape.node else len(pool.nodes)
        slots = int(self.density(shape) * nodes + 1e-9)
        return Size(pool, slots, nodes / slots if slots else 0.0)

    def releases(self, state: State, pool: Pool) -> list[Release]:
        """When the pool's allocated capacity will be freed. A large pool is estimated from a sample of its nodes."""
        if pool not in self._releases:
            found = []
            names = thinned(sorted(pool.nodes), SAMPLED_NODES)
            for name in names:
                allocated = rounded = 0.0
                if name not in self._running_ranks:
                    self._running_ranks[name] = self._running_ranks_of(state, name)
                for at, *parts in self._running_ranks[name]:
                    allocated += parts[pool.gpus]
                    step = (
                        math.ceil(allocated * pool.grain - 1e-9) / pool.grain if pool.grain else allocated
                    ) - rounded
                    if step > 0:
                        found.append(Release(at, step * len(pool.nodes) / len(names)))
                        rounded += step
            self._releases[pool] = _merged(found)
        return self._releases[pool]

    def outages(self, state: State, pool: Pool) -> list[Outage]:
        """The pool's maintenance windows. If its nodes have many different ones, a sample stands for them all."""
        if pool not in self._outages:
            alike: dict[object, list[str]] = {}
            for name, node in self._with_windows.items():
                if name in pool.nodes:
                    alike.setdefault(tuple((each.starts_at, each.end) for each in node.windows), []).append(
                        name
                    )
            chosen = thinned(list(alike.values()), SAMPLED_OUTAGES)
            scale = sum(map(len, alike.values())) / (sum(map(len, chosen)) or 1)
            self._outages[pool] = []
            for names in chosen:
                releases = self.releases(state, Pool(frozenset(names), pool.gpus, pool.grain))
                scaled = [(at, part * scale) for at, part in releases]
                self._outages[pool].append(Outage(self._with_windows[names[0]], len(names) * scale, scaled))
        return self._outages[pool]

    def queue_delay_seconds(
        self, experiment: Experiment, pool: Pool, priority: int, own_work: float
    ) -> float:
        """How long other experiments' queued jobs occupy the pool before this one gets `own_work` node-seconds."""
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
        """For each kind of node that fits the shape: how many ranks fit on one, and the nodes' names."""
        if shape.node is not None:
            capacity = self._capacities.get(shape.node)
            kinds = {capacity: [shape.node]} if capacity and shape.node in kinds.get(capacity, ()) else {}
        if shape.names_nodes:
            left = {capacity: [n for n in names if allowed(n, shape)] for capacity, names in kinds.items()}
            kinds = {capacity: names for capacity, names in left.items() if names}
        whole = shape.ranks if shape.placement == "one_node" else 1
        counts = (
            (min(ranks_in(capacity, shape), MAX_JOBS) // whole * whole, names)
            for capacity, names in kinds.items()
        )
        return [each for each in counts if each[0]]

    def _running_ranks_of(self, state: State, name: str) -> list[tuple[float, float, float]]:
        """For each rank on the node, latest first: its end, and the node's fraction denied to CPU and GPU jobs."""
        running = []
        for job, numbers in state.nodes[name].ranks.items() if name in state.nodes else ():
            attempt = state.attempts[job]
            end = self.end(state.experiments[attempt.experiment], attempt)
            for number in numbers:
                key = attempt.shape, self._capacities[name], len(attempt.ranks[number].gpus)
                if key not in self._parts:
                    self._parts[key] = _parts(*key)
                running.append((end, *self._parts[key]))
        return sorted(running, reverse=True)

    def _queued_work(self, state: State) -> dict[tuple[Pool, int, str], tuple[list[int], list[float]]]:
        """Queued work by pool, priority and user: sorted experiment ids, and running totals of node-seconds."""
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
    """The standard deviation of the group's measured run times."""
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


def _similarity_key(group: Group) -> object:
    return group.spec.estimate, group.shape, tuple(group.spec.needs)
