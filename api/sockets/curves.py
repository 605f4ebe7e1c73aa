"""The WebSocket that streams the metrics of one job."""

import asyncio
from collections import deque

from msgspec import Struct

from rota.api.ingest import notify
from rota.api.ingest.feeds import TooSlow
from rota.api.ingest.samples import Arrival
from rota.api.queries.view import require_single_job
from rota.api.readers import attempt_curves, series
from rota.api.sockets.resources import MAX_QUEUED_SAMPLES
from rota.api.stores.series import Report
from rota.api.web.routing import Routes
from rota.api.web.websocket import Socket, text_of
from rota.schemas import views
from rota.schemas.base.ids import Ref
from rota.schemas.http.curves import AttemptPoint
from rota.schemas.messages.reports import MAX_METRICS

routes = Routes()


class CurvesQuery(Struct):
    """Whose curves to follow. Without `attempt`, those of all attempts, one after another."""

    attempt: attempt_curves.AttemptChoice | None = None


@routes.socket("/v1/ws/experiments/{experiment}/jobs/{job}/curves")
async def follow_curves(socket: Socket, query: CurvesQuery) -> None:
    """Follow a job's metrics: `{type: "snapshot", curves}`, then `{type: "change", curves}` with new points.

    It stays open after the job ends, since its last points arrive later, and a retry can follow. With `attempt`,
    a new snapshot comes whenever a later attempt, or a lower rank, begins to report a metric.
    """
    gateway, ref = socket.gateway, await socket.ref()
    require_single_job(gateway.present().experiment(ref.experiment), ref)
    if query.attempt:
        return await _follow_attempt(socket, ref, attempt_curves.attempt_number(query.attempt))
    job, woken = str(ref), asyncio.Event()
    queue: deque[str] = deque(maxlen=MAX_QUEUED_SAMPLES)

    def on_sample(arrival: Arrival) -> None:
        if curves := _new_points(arrival, job):
            queue.append(text_of({"type": "change", "curves": curves}))
            woken.set()

    with gateway.readings.listening(ref.experiment, on_sample):
        # Samples that arrive from now on go into the queue, so the snapshot must leave them out.
        stored = await series.curves_of(gateway, job, newest=gateway.readings.series.newest("curves"))
        await socket.send(text_of({"type": "snapshot", "curves": stored}))
        while True:
            await notify.changed(woken)
            if len(queue) == queue.maxlen:
                raise TooSlow
            await socket.send(*[queue.popleft() for _ in range(len(queue))])


async def _follow_attempt(socket: Socket, ref: Ref, attempt: int | None) -> None:
    gateway, job, woken = socket.gateway, str(ref), asyncio.Event()
    queue: deque[tuple[float, Report]] = deque(maxlen=MAX_QUEUED_SAMPLES)

    def on_sample(arrival: Arrival) -> None:
        for rank in arrival.ranks:
            if rank.job == job and attempt in (None, rank.attempt) and (rank.points or rank.not_finite):
                queue.append(
                    (arrival.time, Report(rank.attempt, rank.rank, None, rank.points, rank.not_finite))
                )
                woken.set()

    with gateway.readings.listening(ref.experiment, on_sample):
        while True:
            queue.clear()
            wanted = attempt_curves.Wanted(job, attempt, newest=gateway.readings.series.newest("curves"))
            stored = await attempt_curves.read(gateway, wanted)
            await socket.send(text_of({"type": "snapshot", "curves": stored}))
            last = {name: points[-1] for name, points in stored.items()}
            while len(queue) < MAX_QUEUED_SAMPLES:
                if not queue:
                    await notify.changed(woken)
                elif (curves := _continued(last, *queue.popleft())) is None:
                    break
                elif curves:
                    await socket.send(text_of({"type": "change", "curves": curves}))


def _continued(last: dict[str, AttemptPoint], time: float, report: Report) -> attempt_curves.Curves | None:
    """A report's points on the curves whose `last` points these are. None if it begins a curve that is not there."""
    curves: attempt_curves.Curves = {}
    newest, when = max((point.attempt for point in last.values()), default=0), views.timestamp(time)
    if report.attempt != newest:
        return None if report.attempt > newest and report.points else curves
    for name, step, value in attempt_curves.values_of(report):
        before = last.get(name)
        if report.rank < before.rank if before else len(last) < MAX_METRICS and value is not None:
            return None
        if before and report.rank == before.rank and (value, before.value) != (None, None):
            last[name] = AttemptPoint(when, step, value, report.attempt, report.rank)
            curves.setdefault(name, []).append(last[name])
    return curves


def _new_points(arrival: Arrival, job: str) -> dict[str, list[views.CurvePoint]]:
    curves: dict[str, list[views.CurvePoint]] = {}
    when = views.timestamp(arrival.time)
    for point in (point for rank in arrival.ranks if rank.job == job for point in rank.points):
        curves.setdefault(point.name, []).append(views.CurvePoint(when, point.step, point.value))
    return curves
