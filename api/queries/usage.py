"""The usage report, summed from ended and running ranks. It reads the history database, so it runs off the loop.

Time is cut into *segments*, at each start of a period and each change of a price. A rank that spans several segments
counts in each pro rata.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from rota.api.problems import Problem
from rota.api.queries.inventories import Inventories
from rota.api.queries.prices import Prices
from rota.api.stores import usage as stored
from rota.api.stores.fact_index import FactIndex
from rota.api.stores.history import Filter
from rota.projections import usage
from rota.projections.usage import Key, Period, RunningRank, Sum, Tally
from rota.schemas import views

MAX_ROWS = 100_000
RANK_KEYS = frozenset({"job", "node", "gpu_model"})
"""The keys that a block's sums do not tell apart."""


class Request(NamedTuple):
    """What to report, with what the live state knows at the journal position `position`."""

    keys: frozenset[str]
    period: Period | None
    timezone: str
    wanted: Filter
    position: int
    began_at: float
    """The time of the journal's first fact."""
    now: float
    live: dict[int, str]
    """If the filter has a state, the state of each experiment that is not archived."""
    running: list[RunningRank]
    idle_gpus: list[views.IdleGpu]

    @property
    def needs_ranks(self) -> bool:
        return bool(self.keys & RANK_KEYS)


def report(path: Path, request: Request) -> list[views.UsageRow]:
    """Raises 422 if there would be over `MAX_ROWS` rows."""
    with closing(FactIndex(path)) as index:
        return usage.rows(_Report(index, request).sums())


class _Report:
    def __init__(self, index: FactIndex, request: Request) -> None:
        self._index, self._request = index, request
        self._prices = Prices(index, request.position)
        self._inventories = Inventories(index, request.position) if "gpu_model" in request.keys else None
        self._counts_ranks = request.wanted.node is not None or bool(request.keys & {"node", "gpu_model"})
        self._sums: defaultdict[Key, Sum] = defaultdict(Sum)
        since, until = request.wanted.times()
        self._since, self._until = max(since, request.began_at), min(until, request.now)
        self._starts: list[float] = [self._since]
        self._periods: list[str | None] = [None]

    def sums(self) -> dict[Key, Sum]:
        if self._since <= self._until:
            self._cut_segments()
            self._add_ended()
            self._add_running()
        return self._sums

    def _cut_segments(self) -> None:
        since, until, request = self._since, self._until, self._request
        periods = []
        if request.period:
            periods = list(usage.periods(request.period, ZoneInfo(request.timezone), since, until))
        firsts = [start for start, _ in periods]
        self._starts += sorted({at for at in (*firsts, *self._prices.changes) if since < at < until})
        self._periods = [periods[bisect_right(firsts, at) - 1][1] if periods else None for at in self._starts]

    def _add_ended(self) -> None:
        request, db = self._request, self._index.store.db
        if len(self._starts) == 1 and not request.needs_ranks:
            for tally in stored.tallies(db, request.wanted, request.live, request.position):
                self._add_to_segment(0, tally)
            return
        holdings = stored.Holdings(db, request.wanted, request.live, request.position)
        by_segment: defaultdict[int, list[int]] = defaultdict(list)
        split, can_sum = [], not request.needs_ranks and request.wanted.node is None
        for block, began, ended in holdings.blocks():
            segment = bisect_right(self._starts, began) - 1
            if can_sum and segment >= 0 and ended < self._end_of(segment):
                by_segment[segment].append(block)
            else:
                split.append(block)
        for segment, blocks in by_segment.items():
            for tally in holdings.sums(blocks):
                self._add_to_segment(segment, tally)
        for rank in holdings.ranks(split):
            self._add_ended_rank(rank)

    def _add_ended_rank(self, rank: stored.EndedRank) -> None:
        job = self._index.fact(rank.position).job if "job" in self._request.keys else None
        model = None
        if self._inventories and (
            rank.gpu or (not rank.seconds and self._index.fact(rank.position).gpu_millis)
        ):
            model = self._inventories.model_of_rank(rank.node, rank.position)
        counted = int(self._counts_ranks or rank.rank == 0)
        tally = Tally(
            rank.user,
            rank.project,
            counted,
            rank.cpu,
            rank.gpu,
            rank.cpu_used,
            rank.gpu_used,
            rank.cpu,
            rank.gpu,
        )
        self._spread(tally, rank.ended_at - rank.seconds, rank.ended_at, job, rank.node, model)

    def _add_running(self) -> None:
        request = self._request
        idle = {(gpu.job, gpu.node, gpu.index): gpu for gpu in request.idle_gpus}
        for rank in request.running:
            if rank.placed_at >= self._until or self._since == self._until:
                continue
            model = None
            if self._inventories:
                model = self._inventories.model_of_seat(rank.node, rank.gpu_indices, request.position)
            seconds, counted = request.now - rank.placed_at, int(self._counts_ranks or rank.rank == 0)
            tally = Tally(rank.user, rank.project, counted, rank.cpus * seconds, rank.gpus * seconds)
            latest = self._spread(tally, rank.placed_at, request.now, rank.job, rank.node, model)
            if idle and self._until == request.now:
                found = (idle.pop((rank.job, rank.node, index), None) for index in rank.gpu_indices)
                latest.idle_gpus += filter(None, found)

    def _spread(
        self, tally: Tally, began: float, ended: float, job: str | None, node: str, model: str | None
    ) -> Sum:
        """Add one rank to each segment that it overlaps, and count it once in each row. Returns the last row."""
        starts, previous = self._starts, None
        first = max(0, bisect_right(starts, began) - 1)
        for segment in range(first, max(first + 1, bisect_left(starts, ended))):
            seconds = min(ended, self._end_of(segment)) - max(began, starts[segment])
            share = max(0.0, seconds) / (ended - began) if ended > began else 1.0
            row = self._row(segment, tally, job, node, model)
            row.add(tally, share, self._cost(segment, tally, share))
            if row is not previous:
                row.attempts += tally.attempts
            previous = row
        return row

    def _add_to_segment(self, segment: int, tally: Tally) -> None:
        row = self._row(segment, tally, None, None, None)
        row.add(tally, 1.0, self._cost(segment, tally, 1.0))
        row.attempts += tally.attempts

    def _row(self, segment: int, tally: Tally, job: str | None, node: str | None, model: str | None) -> Sum:
        if len(self._sums) > MAX_ROWS:
            fix = "narrow it with `since`, `user` or `project`, or use `rota export`"
            raise Problem(422, f"The report would have over {MAX_ROWS:,} rows; {fix}.")
        keys = self._request.keys
        by_job = "job" in keys  # a job has one owner, so its row can name that too
        return self._sums[
            Key(
                self._periods[segment],
                tally.user if by_job or "user" in keys else None,
                tally.project if by_job or "project" in keys else None,
                job if by_job else None,
                node if "node" in keys else None,
                model,
            )
        ]

    def _cost(self, segment: int, tally: Tally, share: float) -> float | None:
        if not self._prices.changes:
            return None
        price = self._prices.at(self._starts[segment], tally.user, tally.project)
        return price.of(share * tally.cpu, share * tally.gpu)

    def _end_of(self, segment: int) -> float:
        return self._starts[segment + 1] if segment + 1 < len(self._starts) else self._until
