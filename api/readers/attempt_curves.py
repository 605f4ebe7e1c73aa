"""The curves of one attempt. One that resumed from a checkpoint begins with the earlier steps of those before it."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, NamedTuple

from msgspec import Meta

from rota.api.gateway import Gateway
from rota.api.readers.series import ALL_ROWS, FOREVER, INLINE_CURVE_BYTES, MAX_CURVE_POINTS
from rota.api.stores.series import Report, SeriesStore
from rota.schemas import views
from rota.schemas.http.curves import AttemptPoint
from rota.schemas.messages.reports import MAX_METRICS

AttemptChoice = Annotated[
    str, Meta(pattern=r"^(last|[1-9][0-9]{0,8})$", description="A number, or `last` that reported.")
]
Curves = dict[str, list[AttemptPoint]]


class Wanted(NamedTuple):
    """Which curves to read. An `attempt` of None is the last that reported a metric by the time `until`."""

    job: str
    attempt: int | None
    until: float = FOREVER
    newest: int = ALL_ROWS


class _Point(NamedTuple):
    time: float
    step: int | None
    value: float | None
    attempt: int


def attempt_number(choice: str) -> int | None:
    return None if choice == "last" else int(choice)


def values_of(report: Report) -> Iterator[tuple[str, int | None, float | None]]:
    """A report's names, steps and values. A metric that ended as NaN or infinity has a last value of None."""
    yield from ((point.name, point.step, point.value) for point in report.points)
    yield from ((name, None, None) for name in report.not_finite)


class _Curve:
    """One metric, from the lowest rank that reports it. When it fills up, every second point is dropped."""

    def __init__(self, attempt: int, rank: int, inherited: list[_Point]) -> None:
        self.attempt, self.rank = attempt, rank
        self._inherited = inherited
        self._kept: list[_Point] = []
        self._seen, self._stride = 0, 1

    def add(self, point: _Point) -> None:
        if self._seen % self._stride == 0:
            self._kept.append(point)
        if len(self._kept) >= MAX_CURVE_POINTS:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self._seen, self._last = self._seen + 1, point

    def points(self) -> list[_Point]:
        own = self._kept if self._kept[-1] is self._last else [*self._kept, self._last]
        first = own[0].step
        if first is None:
            return own
        before = [each for each in self._inherited if each.step is not None and each.step < first]
        return before[:: 1 + len(before) // MAX_CURVE_POINTS] + own

    def successor(self, attempt: int, rank: int) -> "_Curve":
        return _Curve(attempt, rank, self._inherited if attempt == self.attempt else self.points())


def _read(series: SeriesStore, wanted: Wanted) -> Curves:
    curves: dict[str, _Curve] = {}
    for row in series.reports(wanted.job, 0.0, wanted.newest):
        if row.time > wanted.until:
            break
        report = row.report()
        if wanted.attempt is not None and report.attempt > wanted.attempt:
            continue
        for name, step, value in values_of(report):
            curve = curves.get(name)
            if curve is None and len(curves) < MAX_METRICS and value is not None:
                curve = curves[name] = _Curve(report.attempt, report.rank, [])
            elif (
                curve and value is not None and (report.attempt, -report.rank) > (curve.attempt, -curve.rank)
            ):
                curve = curves[name] = curve.successor(report.attempt, report.rank)
            if curve and (curve.attempt, curve.rank) == (report.attempt, report.rank):
                curve.add(_Point(row.time, step, value, report.attempt))
    chosen = wanted.attempt or max((curve.attempt for curve in curves.values()), default=0)
    return {
        name: [
            AttemptPoint(views.timestamp(each.time), each.step, each.value, each.attempt, curve.rank)
            for each in curve.points()
        ]
        for name, curve in curves.items()
        if curve.attempt == chosen
    }


def read_file(path: Path, wanted: Wanted) -> Curves:
    with closing(SeriesStore.reading(path)) as series:
        return _read(series, wanted)


async def read(gateway: Gateway, wanted: Wanted) -> Curves:
    readings = gateway.readings
    if readings.series.report_bytes(wanted.job, 0.0, INLINE_CURVE_BYTES // 8) < INLINE_CURVE_BYTES:
        return _read(readings.series, wanted)
    return await gateway.workers.run(read_file, readings.shared_path(), wanted)
