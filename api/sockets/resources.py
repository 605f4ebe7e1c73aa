"""What jobs use and report, live."""

import asyncio
from collections import deque

from msgspec import Struct

from rota.api import series, signals
from rota.api.feeds import TooSlow
from rota.api.moment import covers, ending, single_job
from rota.api.paging import Time
from rota.api.readings import Arrival
from rota.api.routing import Routes
from rota.api.sockets.socket import REF, Socket, text_of
from rota.schemas import views
from rota.schemas.ids import Ref

routes = Routes()

MAX_QUEUED_SAMPLES = 4096
POINTS_A_MESSAGE = 500
LAST_POINTS_SECONDS = 1.0
"""A job's last metrics travel apart from its end, and may come a little after it."""


class ResourcesQuery(Struct):
    since: Time | None = None


class Metric(Struct):
    job: str
    name: str
    value: float
    step: int | None
    time: str


def _message(points: list[views.RankPoint], metrics: list[Metric]) -> str:
    return text_of({"type": "resources", "points": points, "metrics": metrics})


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
    """The series since a time, then each new sample, then `{type: "end", state}`.

    Each message is `{type: "resources", points, metrics}`. For one job the backlog has its metrics too.
    """
    gateway, ref, since = socket.gateway, await socket.ref(), socket.time("since", query.since)
    experiment = gateway.present().experiment(ref.experiment)
    stretch = series.stretch_of(gateway, experiment, ref).narrowed(since, None)
    gateway.viewings.record(socket.actor, ref, experiment.spec.project, "resources")
    queue: deque[Arrival] = deque(maxlen=MAX_QUEUED_SAMPLES)
    with gateway.changes.watch(signals.facts_of(ref.experiment)) as woken:

        def note(arrival: Arrival) -> None:
            if _live_message(arrival, ref):
                queue.append(arrival)
                woken.set()

        with gateway.readings.listening(ref.experiment, note):
            ended_before = ending(experiment, ref)
            # What arrives from here on is in the queue, so the backlog stops short of it.
            stretch = stretch._replace(newest=gateway.readings.series.newest())
            curves = (
                await series.curves_of(gateway, str(ref), since or 0.0) if single_job(experiment, ref) else {}
            )
            await _send_backlog(socket, ref, stretch, curves)
            while not (state := ending(gateway.present().experiment(ref.experiment), ref)):
                await _send_queued(socket, ref, queue)
                await signals.changed(woken)
            await asyncio.sleep(0 if ended_before else LAST_POINTS_SECONDS)
            await _send_queued(socket, ref, queue)
    await socket.send(text_of({"type": "end", "state": state}))


async def _send_backlog(
    socket: Socket, ref: Ref, stretch: series.Stretch, curves: dict[str, list[views.CurvePoint]]
) -> None:
    points: list[views.RankPoint] = []
    async for row in series.rows_of(socket.gateway, stretch):
        points += series.rank_points(row.time, row.sample().ranks, ref)
        if len(points) >= POINTS_A_MESSAGE:
            await socket.send(_message(points, []))
            points = []
    await socket.send(_message(points, []))
    for name, curve in curves.items():
        await socket.send(
            _message([], [Metric(str(ref), name, each.value, each.step, each.time) for each in curve])
        )


async def _send_queued(socket: Socket, ref: Ref, queue: deque[Arrival]) -> None:
    if len(queue) == queue.maxlen:
        raise TooSlow
    texts = [text for arrival in queue if (text := arrival.messages[ref])]
    queue.clear()
    await socket.send(*texts)
