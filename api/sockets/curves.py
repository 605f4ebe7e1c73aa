"""The WebSocket that streams the metrics of one job."""

import asyncio
from collections import deque

from rota.api.ingest import notify
from rota.api.ingest.feeds import TooSlow
from rota.api.ingest.samples import Arrival
from rota.api.queries.view import require_single_job
from rota.api.readers import series
from rota.api.sockets.resources import MAX_QUEUED_SAMPLES
from rota.api.web.routing import Routes
from rota.api.web.websocket import Socket, text_of
from rota.schemas import views

routes = Routes()


@routes.socket("/v1/ws/experiments/{experiment}/jobs/{job}/curves")
async def follow_curves(socket: Socket) -> None:
    """Follow a job's metrics: `{type: "snapshot", curves}`, then `{type: "change", curves}` with new points.

    It stays open after the job ends, since its last points arrive later, and a retry can follow.
    """
    gateway, ref = socket.gateway, await socket.ref()
    require_single_job(gateway.present().experiment(ref.experiment), ref)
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


def _new_points(arrival: Arrival, job: str) -> dict[str, list[views.CurvePoint]]:
    curves: dict[str, list[views.CurvePoint]] = {}
    when = views.timestamp(arrival.time)
    for point in (point for rank in arrival.ranks if rank.job == job for point in rank.points):
        curves.setdefault(point.name, []).append(views.CurvePoint(when, point.step, point.value))
    return curves
