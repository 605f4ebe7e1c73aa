"""Read resource time series and jobs' metric curves, as the points that the API returns."""

from collections.abc import AsyncIterator, Iterable
from contextlib import closing
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta
from msgspec.structs import asdict

from rota.api.gateway import Gateway
from rota.api.ingest.notify import CooperativeYield
from rota.api.queries.view import covers, single_job
from rota.api.stores.series import Row, SeriesStore
from rota.projections.live.experiment import Experiment
from rota.projections.views import without_processes
from rota.schemas import views
from rota.schemas.base.ids import Ref
from rota.schemas.messages.reports import MAX_METRICS
from rota.schemas.messages.samples import RankReading

Points = Annotated[
    int, Meta(ge=1, le=100_000, description="Thin each series evenly to about this many points.")
]

FOREVER = 1e18
ALL_ROWS = 2**62
MAX_CURVE_POINTS = 2000
INLINE_CURVE_BYTES = 128 * 1024
"""A job's metric reports are read in a worker process when they are larger than this."""
SLACK_SECONDS = 600.0
"""The margin around a job's run when its samples are searched.

A mean has the time of its first sample, and samples are timed by the Kafka broker's clock, not the scheduler's.
"""


class TimeRange(NamedTuple):
    """The part of one series to read: its key, its bounds in time, and its nodes (empty for all)."""

    key: str
    after: tuple[float, str]
    until: float
    nodes: list[str]
    newest: int = ALL_ROWS
    """The id of the last row to include. Row ids are in order of arrival."""

    def narrowed(self, since: float | None, until: float | None) -> "TimeRange":
        after = self.after if since is None else max(self.after, (since, ""))
        return self._replace(after=after, until=self.until if until is None else min(until, self.until))


def time_range_of(gateway: Gateway, experiment: Experiment, ref: Ref) -> TimeRange:
    key = str(experiment.id)
    if not (job := single_job(experiment, ref)):
        return TimeRange(key, (0.0, ""), FOREVER, [])
    group, index = job
    if not (records := gateway.present().attempts(group, index, index + 1).get(index)):
        return TimeRange(key, (0.0, ""), 0.0, [])
    nodes = sorted({rank.node for record in records for rank in record.ranks})
    until = (records[-1].ended_at or FOREVER) + SLACK_SECONDS
    return TimeRange(key, (records[0].placed_at - SLACK_SECONDS, ""), until, nodes)


async def rows_of(gateway: Gateway, time_range: TimeRange, points: int | None) -> AsyncIterator[Row]:
    """A range's rows in time order, yielding to the event loop between batches.

    `points` downsamples each node's rows to about that many.
    """
    after, yielder = time_range.after, CooperativeYield()
    gap_s = (
        gateway.readings.series.extent(time_range.key, after[0], time_range.until) / points if points else 0.0
    )
    due: dict[str, float] = {}
    while rows := gateway.readings.series.rows(
        time_range.key, after, time_range.until, time_range.nodes, time_range.newest
    ):
        for row in rows:
            if row.time >= due.get(row.node, 0.0):
                due[row.node] = row.time + gap_s
                yield row
        after = (rows[-1].time, rows[-1].node)
        await yielder.share()


def rank_points(time: float, ranks: Iterable[RankReading], ref: Ref) -> list[views.RankPoint]:
    when = views.timestamp(time)
    return [
        views.RankPoint(
            time=when,
            job=rank.job,
            attempt=rank.attempt,
            rank=rank.rank,
            cpu_cores=rank.cpu_cores,
            memory_bytes=rank.memory_bytes,
            gpus=rank.gpus,
        )
        for rank in ranks
        if not rank.ended and covers(ref, rank.job)
    ]


def node_point(row: Row, with_processes: bool) -> views.NodePoint:
    sample = row.sample()
    gpus = sample.gpus if with_processes else [without_processes(gpu) for gpu in sample.gpus]
    return views.NodePoint(**asdict(sample.host), time=views.timestamp(row.time), node=row.node, gpus=gpus)


class _Curve:
    """A downsampled curve. Each time it fills up, every second point is dropped. The last point is always kept."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self._kept: list[tuple[float, int | None, float]] = []
        self._seen, self._stride = 0, 1

    def add(self, point: tuple[float, int | None, float]) -> None:
        if self._seen % self._stride == 0:
            self._kept.append(point)
        if len(self._kept) >= MAX_CURVE_POINTS:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._seen, self._last = self._seen + 1, point

    def points(self) -> list[views.CurvePoint]:
        kept = self._kept if self._kept[-1] is self._last else [*self._kept, self._last]
        return [views.CurvePoint(views.timestamp(time), step, value) for time, step, value in kept]


def _curves(series: SeriesStore, job: str, since: float, newest: int) -> dict[str, list[views.CurvePoint]]:
    """A job's curve for each metric, over all attempts, taken from the lowest rank that reports the metric."""
    curves: dict[str, _Curve] = {}
    for row in series.reports(job, since, newest):
        report = row.report()
        for point in report.points:
            curve = curves.get(point.name)
            if report.rank < curve.rank if curve else len(curves) < MAX_METRICS:
                curve = curves[point.name] = _Curve(report.rank)
            if curve and curve.rank == report.rank:
                curve.add((row.time, point.step, point.value))
    return {name: curve.points() for name, curve in curves.items()}


def read_curves(path: Path, job: str, since: float, newest: int) -> dict[str, list[views.CurvePoint]]:
    with closing(SeriesStore.reading(path)) as series:
        return _curves(series, job, since, newest)


async def curves_of(
    gateway: Gateway, job: str, since: float = 0.0, newest: int = ALL_ROWS
) -> dict[str, list[views.CurvePoint]]:
    readings = gateway.readings
    if readings.series.report_bytes(job, since, INLINE_CURVE_BYTES // 8) < INLINE_CURVE_BYTES:
        return _curves(readings.series, job, since, newest)
    return await gateway.workers.run(read_curves, readings.shared_path(), job, since, newest)
