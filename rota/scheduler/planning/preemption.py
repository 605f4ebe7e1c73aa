"""Preemption: which attempts to stop so that a job of higher priority fits, losing as little work as possible."""

from collections import Counter
from collections.abc import Iterable

from rota.projections.live.account import cost
from rota.projections.live.experiment import Attempt, Group
from rota.projections.live.state import State
from rota.scheduler.fit import allowed, copies, free_resources_after
from rota.scheduler.planning.backfill import ActiveReservation, left_by

COMPARED_NODES = 32
"""The search for one rank stops after this many nodes that could fit it. Nodes with the least work come first."""

Victims = dict[str, Attempt]


class Eviction:
    """Chooses the victims for a group's jobs, one job at a time. Attempts that are already stopping count as gone."""

    def __init__(
        self, state: State, group: Group, ready: Iterable[str], bound: list[ActiveReservation], now: float
    ) -> None:
        self._state = state
        self._shape = group.shape
        self._bound = bound
        self._now = now
        self.victims: Victims = {}
        self.nodes: list[str] = []
        """The node of each rank that will fit once the victims have stopped."""
        self._stopping: dict[str, list[Attempt]] = {}
        self._evictable: dict[str, list[Attempt]] = {}
        """Each node's preemptible attempts of lower priority, the one with the least work first."""
        self._work: dict[str, float] = {}
        self._victims_by_node: dict[str, Victims | None] = {}
        """A cache by node: the further victims that its next ranks need, or None if no preemption makes them fit."""
        for name in ready:
            if allowed(name, self._shape):
                self._collect_candidates(name, group.priority)

    def add_job(self) -> bool:
        """Choose nodes and victims for one more job. If that is impossible, change nothing and return False."""
        shape = self._shape
        step = shape.ranks if shape.placement == "one_node" else 1
        victims, nodes = dict(self.victims), list(self.nodes)
        used: list[str] = []
        while len(used) < shape.ranks:
            found = self._cheapest(step, used if shape.placement == "spread" else [])
            if found is None:
                self.victims, self.nodes, self._victims_by_node = victims, nodes, {}
                return False
            name, more = found
            self.victims |= more
            self.nodes += [name] * step
            used += [name] * step
            for touched in [name, *(rank.node for attempt in more.values() for rank in attempt.ranks)]:
                self._victims_by_node.pop(touched, None)
        return True

    def needed(self) -> list[Attempt]:
        """The victims to stop, without any that a later, larger victim made unnecessary."""
        ranks = Counter(self.nodes)
        for attempt in sorted(self.victims.values(), key=lambda each: -self._work[each.job]):
            del self.victims[attempt.job]
            names = [rank.node for rank in attempt.ranks if rank.node in ranks]
            if not all(self._fits(name, ranks[name], []) for name in names):
                self.victims[attempt.job] = attempt
        return list(self.victims.values())

    def _collect_candidates(self, name: str, priority: int) -> None:
        stopping, evictable = [], []
        for job in self._state.nodes[name].ranks:
            attempt = self._state.attempts[job]
            group = self._state.group_of(attempt)
            if attempt.stopping is not None:
                stopping.append(attempt)
            elif group.spec.preemptible and group.priority < priority:
                self._work[job] = work(attempt, self._now)
                evictable.append((self._work[job], group.priority, -attempt.placed_at, job))
        self._stopping[name] = stopping
        self._evictable[name] = [self._state.attempts[job] for *_, job in sorted(evictable)]

    def _cheapest(self, ranks: int, excluded: list[str]) -> tuple[str, Victims] | None:
        best: tuple[float, str, Victims] | None = None
        compared = 0
        for name in sorted(self._evictable, key=self._search_order):
            if name in excluded:
                continue
            if name not in self._victims_by_node:
                self._victims_by_node[name] = self._victims_for(name, self.nodes.count(name) + ranks)
            if (victims := self._victims_by_node[name]) is None:
                continue
            total = self._total(victims.values())
            if best is None or total < best[0]:
                best = total, name, victims
            compared += 1
            if not total or compared == COMPARED_NODES:
                break
        return None if best is None else best[1:]

    def _search_order(self, name: str) -> float:
        """A sort key for nodes: first those that may need no further victim, then by their smallest victim's work."""
        evictable = self._evictable[name]
        if not evictable or self._stopping[name] or self._victims_by_node.get(name) == {}:
            return 0.0
        return 0.0 if evictable[0].job in self.victims else self._work[evictable[0].job]

    def _victims_for(self, name: str, ranks: int) -> Victims | None:
        if self._fits(name, ranks, []):
            return {}
        candidates = [attempt for attempt in self._evictable[name] if attempt.job not in self.victims]
        if not candidates or not self._fits(name, ranks, candidates):
            return None
        # The cheapest set of victims is a knapsack problem. Take the best of three heuristics: least work first,
        # youngest first, and a single victim.
        youngest = sorted(candidates, key=lambda attempt: attempt.run_seconds(self._now))
        options = [self._greedy(name, ranks, candidates), self._greedy(name, ranks, youngest)]
        if len(options[0]) > 1:
            alone = next(([each] for each in candidates if self._fits(name, ranks, [each])), None)
            options += [alone] if alone else []
        return {attempt.job: attempt for attempt in min(options, key=self._total)}

    def _greedy(self, name: str, ranks: int, candidates: list[Attempt]) -> list[Attempt]:
        count = next(n for n in range(1, len(candidates) + 1) if self._fits(name, ranks, candidates[:n]))
        chosen = candidates[:count]
        for attempt in reversed(chosen[:-1]):
            others = [other for other in chosen if other is not attempt]
            if self._fits(name, ranks, others):
                chosen = others
        return chosen

    def _fits(self, name: str, ranks: int, also: list[Attempt]) -> bool:
        """Whether that many ranks fit on the node once the victims chosen so far, and those in `also`, have stopped."""
        chosen = [attempt for attempt in self._evictable[name] if attempt.job in self.victims]
        free = free_resources_after(self._state.nodes[name], self._stopping[name] + chosen + also)
        return copies(left_by(self._bound, name, free), self._shape) >= ranks

    def _total(self, attempts: Iterable[Attempt]) -> float:
        return sum(self._work[attempt.job] for attempt in attempts)


def work(attempt: Attempt, now: float) -> float:
    """The work lost by preempting an attempt: size times run time, plus a second so that size counts for new jobs."""
    shape = attempt.shape
    size = sum(cost(shape.cpu_millis, len(rank.gpus) * shape.gpu_millis) for rank in attempt.ranks)
    return max(size, 1e-3) * (attempt.run_seconds(now) + 1)
