"""The cluster as forecasts see it: how many jobs of a shape it holds, when room comes back, and who is waiting.

Room is counted in parts of a pool. One pool is the nodes with GPUs, for jobs that use them; the other is all nodes.
"""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from rota.projections.experiment import Attempt, Experiment, Group
from rota.projections.state import State
from rota.scheduler.fit import Room, capacity_of, ranks_in
from rota.scheduler.quota import weight
from rota.schemas.experiment import Shape

MAX_RELEASES = 128
"""More ends than this are merged with their neighbours."""
OVERRUN_SHARE = 0.1
"""A job that has outlived its expected run time is given at least this share of it again."""


class Size(NamedTuple):
    pool: bool
    slots: int
    """How many such jobs can run at once. A job is never split across what is left over on several nodes."""
    part: float
    """Of the pool, for one job."""


class Release(NamedTuple):
    at: float
    pool: bool
    part: float


class Outlook:
    def __init__(self, state: State, now: float) -> None:
        self.now = now
        self._capacities = {name: capacity_of(n) for name, n in state.nodes.items() if n.contact != "lost"}
        self._ready = {name for name, node in state.nodes.items() if node.state == "ready"}
        self._known_kinds = Counter(self._capacities.values())
        self._ready_kinds = Counter(room for name, room in self._capacities.items() if name in self._ready)
        self._sizes: dict[Shape, Size] = {}
        self._densities: dict[Shape, float] = {}
        self._typical: dict[int, float | None] = {}
        self.releases = merged([self._release(state, attempt) for attempt in state.attempts.values()])
        self._queued = self._queued_work(state)
        tenants = dict.fromkeys((lane.user, lane.project) for lane in state.queue.lanes)
        self._weights = {user: weight(state, user, project) for user, project in tenants}

    def duration(self, experiment: Experiment, group: Group) -> float:
        """Measured, else its estimate, else what the experiment's other jobs took, else its time limit."""
        limit = math.inf if group.spec.launch.time_limit is None else group.spec.launch.time_limit
        if group.runs:
            return group.run_seconds / group.runs
        if group.spec.estimate is not None:
            return min(limit, group.spec.estimate)
        if experiment.id not in self._typical:
            runs = sum(each.runs for each in experiment.groups.values())
            total = sum(each.run_seconds for each in experiment.groups.values())
            self._typical[experiment.id] = total / runs if runs else None
        typical = self._typical[experiment.id]
        return limit if typical is None else min(limit, typical)

    def end(self, experiment: Experiment, attempt: Attempt) -> float:
        if attempt.stopping is not None:
            return self.now
        if attempt.paused_at is not None:
            return math.inf
        group = experiment.groups[attempt.group]
        ran, limit = attempt.run_seconds(self.now), group.spec.launch.time_limit
        expected = self.duration(experiment, group)
        left = max(expected - ran, deviation(group) / 2, OVERRUN_SHARE * expected if ran > expected else 0)
        return self.now + (left if limit is None else min(left, max(0.0, limit - ran)))

    def size(self, shape: Shape) -> Size:
        """On the nodes that are ready."""
        if shape not in self._sizes:
            ranks, nodes = self._ranks(shape, ready=True)
            pool = sum(count for room, count in self._ready_kinds.items() if room.gpus or not shape.gpus)
            slots = ranks // shape.ranks
            self._sizes[shape] = Size(bool(shape.gpus), slots, nodes / pool / slots if slots else 0.0)
        return self._sizes[shape]

    def density(self, shape: Shape) -> float:
        """How many such jobs go on a node, on average over the known nodes that suit it."""
        if shape not in self._densities:
            ranks, nodes = self._ranks(shape, ready=False)
            self._densities[shape] = ranks / shape.ranks / nodes if nodes else 0.0
        return self._densities[shape]

    def size_on(self, shape: Shape, nodes: int) -> Size:
        """On that many nodes like the known ones, which form one pool."""
        slots = int(self.density(shape) * (1 if shape.node else nodes) + 1e-9)
        return Size(False, slots, (1 / nodes if shape.node else 1) / slots if slots else 0.0)

    def rival_seconds(self, experiment: Experiment, pool: bool, priority: int, own_seconds: float) -> float:
        """For how long other experiments' queued jobs fill the pool before this much of its own work is done."""
        ahead = 0.0
        if found := self._queued.get((pool, priority, experiment.user)):
            ahead = found[1][bisect_left(found[0], experiment.id)]
        turns = (ahead + own_seconds) / self._weights.get(experiment.user, 1.0)
        for (their_pool, their_priority, user), (ids, totals) in self._queued.items():
            if their_pool != pool or their_priority < priority:
                continue
            if their_priority > priority:
                ahead += 0.0 if ids == [experiment.id] else totals[-1]
            elif user != experiment.user:
                ahead += min(totals[-1], turns * self._weights[user])
        return ahead

    def _ranks(self, shape: Shape, *, ready: bool) -> tuple[int, int]:
        """How many ranks the nodes hold, and how many nodes hold any."""
        kinds: dict[Room, int] = self._ready_kinds if ready else self._known_kinds
        if shape.node is not None:
            present = shape.node in (self._ready if ready else self._capacities)
            kinds = {self._capacities[shape.node]: 1} if present else {}
        ranks = nodes = 0
        for room, count in kinds.items():
            each = min(ranks_in(room, shape), 10**6)
            if shape.placement == "one_node":
                each -= each % shape.ranks
            ranks += each * count
            nodes += count if each else 0
        return ranks, nodes

    def _release(self, state: State, attempt: Attempt) -> Release:
        shape = attempt.shape
        size = self.size(shape)
        ranks = sum(rank.node in self._ready for rank in attempt.ranks)
        more_gpus = len(attempt.ranks[0].gpus) / shape.gpus if shape.gpus else 1
        end = self.end(state.experiments[attempt.experiment], attempt)
        return Release(end, size.pool, size.part * more_gpus * ranks / shape.ranks)

    def _queued_work(self, state: State) -> dict[tuple[bool, int, str], tuple[list[int], list[float]]]:
        """By pool, priority and user: experiments in order, and the seconds of work before each and in all."""
        work: dict[tuple[bool, int, str], dict[int, float]] = {}
        for lane, groups in state.queue.lanes.items():
            size = self.size(lane.shape)
            if size.slots:
                each = work.setdefault((size.pool, lane.priority, lane.user), {})
                for group in groups.values():
                    jobs = min(group.count("queued"), group.spec.max_parallel or math.inf)
                    seconds = jobs * size.part * self.duration(state.experiments[group.experiment], group)
                    each[group.experiment] = each.get(group.experiment, 0.0) + seconds
        return {
            key: (ids := sorted(each), [0.0, *accumulate(each[id] for id in ids)])
            for key, each in work.items()
        }


def deviation(group: Group) -> float:
    """Of its measured run times."""
    if group.runs < 2:
        return 0.0
    return math.sqrt(max(0.0, group.run_squares / group.runs - (group.run_seconds / group.runs) ** 2))


def merged(releases: list[Release]) -> list[Release]:
    result = []
    for pool in (False, True):
        ends = sorted(each for each in releases if each.pool == pool)
        known = [each for each in ends if each.at < math.inf]
        step = len(known) // MAX_RELEASES + 1
        runs = [known[start : start + step] for start in range(0, len(known), step)] + [ends[len(known) :]]
        result += [
            Release(run[len(run) // 2].at, pool, sum(each.part for each in run)) for run in runs if run
        ]
    return result
