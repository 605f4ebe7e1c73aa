"""The WebSocket that streams jobs' resource usage and metrics."""

import time
from collections import deque
from itertools import islice

from msgspec import Struct

from rota.api.ingest import notify
from rota.api.ingest.feeds import TooSlow
from rota.api.ingest.samples import Arrival
from rota.api.queries.paging import Time
from rota.api.queries.view import covers, ending, single_job
from rota.api.readers import series
from rota.api.readers.last_samples import LastSamples
from rota.api.web.routing import Routes
from rota.api.web.socket_messages import End, Metric, ResourceReadings
from rota.api.web.websocket import REF, Socket, text_of
from rota.schemas import views
from rota.schemas.base.ids import Ref

routes = Routes()

MAX_QUEUED_SAMPLES = 4096
MAX_CURVES = 100
POINTS_PER_MESSAGE = 500
RECHECK_SECONDS = 0.25
"""After the work has ended, how often to check whether the nodes' last samples have arrived."""


class ResourcesQuery(Struct):
    """From when to send the stored series, and how far to downsample it."""

    since: Time | None = None
    points: series.Points | None = None


def _message(points: list[views.RankPoint], metrics: list[Metric]) -> str:
    return text_of(ResourceReadings(points, metrics))


def _live_message(arrival: Arrival, ref: Ref) -> str | None:
    if ref not in arrival.messages:
        when, points = views.timestamp(arrival.time), series.rank_points(arrival.time, arrival.ranks, ref)
        metrics = [
            Metric(rank.job, point.name, point.value, point.step, when)
            for rank in arrival.ranks
            if covers(ref, rank.job)
            for point in rank.points
        ]
        arrival.messages[ref] = _message(points, metrics) if points or metrics else None
    return arrival.messages[ref]


@routes.socket(f"{REF}/resources")
async def follow_resources(socket: Socket, query: ResourcesQuery) -> None:
    """Follow resource usage: the series since a time, then each new sample, then `{type: "end", state}`.

    Each message is `{type: "resources", points, metrics}`. The backlog has the metrics of the one job
    that is named, or else of the first 100 under way. The end waits for the nodes' last samples of the work.
    """
    gateway, ref, since = socket.gateway, await socket.ref(), socket.time("since", query.since)
    experiment = gateway.present().experiment(ref.experiment)
    time_range = series.time_range_of(gateway, experiment, ref).narrowed(since, None)
    gateway.access_log.record(socket.actor, ref, experiment.spec.project, "resources")
    queue: deque[Arrival] = deque(maxlen=MAX_QUEUED_SAMPLES)
    with gateway.changes.watch(notify.facts_of(ref.experiment)) as woken:

        def on_sample(arrival: Arrival) -> None:
            if _live_message(arrival, ref):
                queue.append(arrival)
                woken.set()

        with gateway.readings.listening(ref.experiment, on_sample):
            # Samples that arrive from now on go into the queue, so the backlog must leave them out.
            time_range = time_range._replace(newest=gateway.readings.series.newest("fine"))
            newest_report = gateway.readings.series.newest("curves")
            under_way = (job for job in gateway.state.attempts if covers(ref, job))
            jobs = [str(ref)] if single_job(experiment, ref) else list(islice(under_way, MAX_CURVES))
            await _send_points(socket, ref, time_range, query.points)
            for job in jobs:
                await _send_curves(socket, job, since or 0.0, newest_report)
            while not (state := ending(gateway.present().experiment(ref.experiment), ref)):
                await _send_queued(socket, ref, queue)
                await notify.changed(woken)
            last_samples = LastSamples.of(gateway.present(), ref)
            while not last_samples.are_in(gateway.readings, time.time()):
                await _send_queued(socket, ref, queue)
                await notify.changed(woken, RECHECK_SECONDS)
            await _send_queued(socket, ref, queue)
    await socket.send(text_of(End(state)))


async def _send_points(
    socket: Socket, ref: Ref, time_range: series.TimeRange, thinned_to: int | None
) -> None:
    points: list[views.RankPoint] = []
    async for row in series.rows_of(socket.gateway, time_range, thinned_to):
        points += series.rank_points(row.time, row.sample().ranks, ref)
        if len(points) >= POINTS_PER_MESSAGE:
            await socket.send(_message(points, []))
            points = []
    await socket.send(_message(points, []))


async def _send_curves(socket: Socket, job: str, since: float, newest: int) -> None:
    for name, curve in (await series.curves_of(socket.gateway, job, since, newest)).items():
        await socket.send(
            _message([], [Metric(job, name, each.value, each.step, each.time) for each in curve])
        )


async def _send_queued(socket: Socket, ref: Ref, queue: deque[Arrival]) -> None:
    if len(queue) == queue.maxlen:
        raise TooSlow
    texts = [text for arrival in queue if (text := arrival.messages[ref])]
    queue.clear()
    await socket.send(*texts)
