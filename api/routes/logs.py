"""The route that returns a job's output as raw bytes, and the task that archives it."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.ingest.log_archiver import LogArchiver
from rota.api.problems import Problem
from rota.api.queries.paging import At, Number
from rota.api.queries.view import ClusterView, require_single_job
from rota.api.readers.logs import (
    RECHECK_SECONDS,
    LogReader,
    archive_of,
    choose_attempt,
    require_logs,
    require_rank,
)
from rota.api.web.context import RequestContext
from rota.api.web.routing import BYTES, Routes

routes = Routes()


class LogsQuery(Struct):
    """Which attempt and rank to read, and from which byte offset or how many last lines."""

    attempt: Annotated[int, Meta(ge=1, le=2**31, description="Without it, the last.")] | None = None
    rank: Number | None = None
    offset: Number = 0
    tail: Annotated[int, Meta(ge=0, le=2**53, description="Only this many last lines.")] | None = None


class ReadQuery(LogsQuery):
    """The log options, with a past instant at which to stop."""

    at: At | None = None


@routes.get("/v1/experiments/{experiment}/jobs/{job}/logs", media=BYTES)
async def read_logs(context: RequestContext, query: ReadQuery) -> Response:
    """Stream one rank's output so far, stdout and stderr together. Without `rank`, that of rank 0.

    With `at`, only the output that had reached Kafka by that time.
    """
    gateway, ref = context.gateway, await context.ref()
    view = gateway.present()
    experiment = view.experiment(ref.experiment)
    group, index = require_single_job(experiment, ref)
    require_logs(gateway, experiment.id)
    records = view.attempts(group, index, index + 1).get(index, [])
    past = None if query.at is None else context.instant(query.at)
    if past and query.attempt is None:
        records = [record for record in records if record.position <= past[0]]
    record = choose_attempt(records, query.attempt)
    if record is None and query.attempt is not None:
        raise Problem(404, f"{ref} has no attempt {query.attempt}; it has had {len(records)}.")
    gateway.access_log.record(context.actor, ref, experiment.spec.project, "logs")
    if record is None:
        return Response(media_type=BYTES)
    require_rank(str(ref), record, query.rank or 0)
    reader = LogReader(gateway, record, ref.job or "", query.rank or 0, query.offset)
    when = _time_of(view, *past) if past else None
    await reader.open()
    if when is not None:
        await reader.rewind(when)
    return StreamingResponse(_stream(reader, query.tail), media_type=BYTES)


@routes.background
async def archive_logs(gateway: Gateway) -> None:
    max_user_bytes = gateway.settings.log_archive_megabytes << 20
    await LogArchiver(gateway.follower, gateway.output.folder, archive_of(gateway), max_user_bytes).run()


def _time_of(view: ClusterView, position: int, when: float | None) -> float:
    if when is not None:
        return when
    return next((fact.at for _, fact in view.store().facts(position)), view.now) if position else 0.0


async def _stream(reader: LogReader, tail: int | None) -> AsyncIterator[bytes]:
    if tail is not None:
        await reader.skip_to_last(tail)
    with reader.listening() as arrived:
        end = reader.end
        while reader.offset < end:
            if data := await reader.read(end):
                yield data
                await asyncio.sleep(0)
            elif reader.ended:
                await notify.changed(arrived, RECHECK_SECONDS)
            else:
                return
