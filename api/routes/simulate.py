"""What-if simulation of the cluster's history. It runs in a worker process, and stops if the client disconnects."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, closing
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import cast

from msgspec import Struct
from starlette.responses import StreamingResponse

from rota.api.problems import Problem
from rota.api.queries.workers import MAX_WORKERS
from rota.api.stores.history import HistoryStore
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.scheduler.simulator.history import replay
from rota.schemas.base import codec
from rota.schemas.http.simulation import Comparison, Progress, Scenario

PROGRESS_SECONDS = 0.25

routes = Routes()

_slots = asyncio.Semaphore(MAX_WORKERS - 1)
"""Limits concurrent simulations, so that one worker stays free for queries about the past."""


class Options(Struct):
    """Whether to stream the simulation's progress."""

    progress: bool = False


@routes.post("/v1/simulations", access="viewer", media="application/x-ndjson")
async def simulate(context: RequestContext, body: Scenario, query: Options) -> Comparison:
    """Replay history with other hardware or policy, beside what really happened.

    With `progress=true` the answer is JSON lines of `{progress}`, and the last has `result` or `error`.
    """
    if context.actor.projects:
        raise Problem(403, "A simulation covers every project; use a token that is not limited to some.")
    await context.gateway.follower.sync()
    steps = _steps(context, body, context.time("since", body.since))
    if query.progress:
        return cast(Comparison, StreamingResponse(_lines(steps), media_type="application/x-ndjson"))
    async with aclosing(steps):
        async for step in steps:
            if step.result is not None:
                return step.result
            if await context.request.is_disconnected():
                break
    raise Problem(400, "The request was cut short; send it again.")


async def _lines(steps: AsyncGenerator[Progress, None]) -> AsyncIterator[bytes]:
    try:
        async with aclosing(steps):
            async for step in steps:
                yield codec.encode(step) + b"\n"
    except Problem as problem:
        yield codec.encode(Progress(1.0, error=str(problem))) + b"\n"


async def _steps(
    context: RequestContext, scenario: Scenario, since: float | None
) -> AsyncGenerator[Progress, None]:
    gateway = context.gateway

    async def work(progress_file: Path) -> Comparison:
        async with _slots:
            path, length = gateway.history_path(), gateway.state.position
            now = max(time.time(), gateway.state.now)
            return await gateway.workers.run(_replay, path, length, scenario, since, now, progress_file)

    # The worker's pipe carries only the result, so progress comes through a file: one byte, in percent.
    with NamedTemporaryFile(buffering=0) as progress_file:
        task = asyncio.create_task(work(Path(progress_file.name)))
        try:
            while not (await asyncio.wait([task], timeout=PROGRESS_SECONDS))[0]:
                progress_file.seek(0)
                yield Progress(int.from_bytes(progress_file.read(1)) / 100)
            yield Progress(1.0, task.result())
        finally:
            task.cancel()


def _replay(
    path: Path, length: int, scenario: Scenario, since: float | None, now: float, progress_file: Path
) -> Comparison:
    with closing(HistoryStore.reading(path)) as store, progress_file.open("r+b", buffering=0) as file:

        def progress(done: float) -> None:
            file.seek(0)
            file.write(bytes([int(done * 100)]))

        try:
            return replay(lambda: (fact for _, fact in store.facts()), length, scenario, since, now, progress)
        except ValueError as error:
            raise Problem(422, str(error)) from None
