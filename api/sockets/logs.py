"""The WebSocket that streams the output of one job, or of all the jobs of a grid or an experiment."""

import asyncio
import base64
from collections.abc import Callable, Iterator

from rota.api.ingest import notify
from rota.api.ingest.feeds import TooSlow
from rota.api.ingest.notify import CooperativeYield
from rota.api.problems import Problem
from rota.api.queries.view import covers, ending, find_group, select, single_job
from rota.api.readers.logs import RECHECK_SECONDS, LogReader, choose_attempt, require_logs, require_rank
from rota.api.routes.logs import LogsQuery
from rota.api.web.routing import Routes
from rota.api.web.socket_messages import End, Log
from rota.api.web.websocket import REF, Socket, text_of
from rota.projections.history import AttemptRecord
from rota.projections.live.experiment import job_state
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import AttemptPlaced, ExperimentFact, Fact, RankEnded

routes = Routes()

MAX_OPEN_JOBS = 100_000
"""The most jobs with output still to send to one client. A client that falls further behind is closed."""
_JOBS_AT_ONCE = 256

Render = Callable[[LogReader, int, bytes], str]
"""Builds the socket message for some bytes of a log, given the offset at which they begin."""


def _message(reader: LogReader, offset: int, data: bytes) -> str:
    try:
        content = {"text": data.decode()}
    except UnicodeDecodeError as error:
        if error.reason == "unexpected end of data" and error.start:  # the rest of the character comes next
            reader.offset -= len(data) - error.start
            content = {"text": data[: error.start].decode()}
        else:
            content = {"base64": base64.b64encode(data).decode()}
    record = reader.record
    job = f"{record.experiment}/{reader.job}"
    return text_of(Log(job, record.number, reader.rank, offset, reader.offset, **content))


@routes.socket(f"{REF}/logs")
async def follow_logs(socket: Socket, query: LogsQuery) -> None:
    """Follow logs: the output so far, then live output, then `{type: "end", state}`.

    Each message is `{type: "log", job, attempt, rank, offset, next, text | base64}`. To resume one rank,
    give its `attempt`, its `rank`, and the last `next` as `offset`.
    """
    state = await send_logs(socket, await socket.ref(), query)
    await socket.send(text_of(End(state)))


async def send_logs(socket: Socket, ref: Ref, query: LogsQuery, render: Render = _message) -> str:
    """Send output until there will be no more, and return the state in which the work ended."""
    gateway = socket.gateway
    experiment = gateway.present().experiment(ref.experiment)
    require_logs(gateway, experiment.id)
    follower = _Follower(socket, ref, query, render)
    follower.check()
    gateway.access_log.record(socket.actor, ref, experiment.spec.project, "logs")
    with (
        notify.subscribed(gateway.follower.listeners, follower.on_facts),
        notify.subscribed(gateway.output.listeners, follower.on_output),
    ):
        await socket.accept()
        await follower.send_backlog()
        return await follower.send_until_ended()


class _Follower:
    """Sends logs to one client. It reads the files at the client's pace, so nothing is queued for a slow one."""

    def __init__(self, socket: Socket, ref: Ref, query: LogsQuery, render: Render) -> None:
        self._render = render
        self._socket, self._gateway, self._ref, self._query = socket, socket.gateway, ref, query
        self._began = socket.gateway.state.position
        self._open: dict[str, list[LogReader]] = {}
        """The readers that still have output to send, by job name."""
        self._due: dict[str, None] = {}
        self._woken = asyncio.Event()
        self._yielder = CooperativeYield()
        self._single = single_job(socket.gateway.present().experiment(ref.experiment), ref)
        self._wanted_attempt: AttemptRecord | None = None

    def check(self) -> None:
        """Raise 404 if the query names an attempt or a rank that the job will never have."""
        view, query = self._gateway.present(), self._query
        experiment = view.experiment(self._ref.experiment)
        if job := self._single:
            records = view.attempts(job[0], job[1], job[1] + 1).get(job[1], [])
            if record := choose_attempt(records, query.attempt):
                require_rank(str(self._ref), record, query.rank or 0)
            elif query.attempt and ending(experiment, self._ref):
                raise Problem(404, f"{self._ref} has no attempt {query.attempt}; it has had {len(records)}.")

    def on_facts(self, batch: list[Fact]) -> None:
        ref, history = self._ref, self._gateway.recorder.history
        for fact in batch:
            if isinstance(fact, ExperimentFact) and fact.experiment == ref.experiment:
                self._woken.set()
                if isinstance(fact, AttemptPlaced | RankEnded) and covers(ref, fact.job):
                    name, record = fact.job.partition("/")[2], history.open.get(fact.job)
                    if isinstance(fact, AttemptPlaced) and record and record.number == fact.attempt:
                        self._add(record, name, 0)
                    self._mark_due(name)

    def on_output(self, job: Ref) -> None:
        if job.experiment == self._ref.experiment:
            self._mark_due(job.job or "")

    def _mark_due(self, name: str) -> None:
        if name in self._open:
            self._due[name] = None
            self._woken.set()

    def _add(self, record: AttemptRecord, name: str, offset: int) -> list[LogReader]:
        query = self._query
        if query.attempt not in (None, record.number):
            return []
        if query.attempt and self._single:
            self._wanted_attempt = record
        ranks = [rank for rank in range(len(record.ranks)) if query.rank in (None, rank)]
        readers = [LogReader(self._gateway, record, name, rank, offset) for rank in ranks]
        self._open.setdefault(name, []).extend(readers)
        self._open[name].sort(key=lambda reader: reader.record.number)
        return readers

    async def send_backlog(self) -> None:
        for name, record in self._earlier_attempts():
            if record:
                for reader in self._add(record, name, self._query.offset):
                    if self._query.tail is not None:
                        await reader.open()
                        await reader.skip_to_last(self._query.tail)
                if not await self._send_job(name):
                    self._due[name] = None
            await self._yielder.share()

    def _earlier_attempts(self) -> Iterator[tuple[str, AttemptRecord | None]]:
        """Each job's name and requested attempt, among those placed before the socket opened.

        `on_facts` adds later attempts. A pair without an attempt only lets the caller yield to the event loop.
        """
        present, number = self._gateway.present, self._ref.experiment
        for group, start, stop in select(present().experiment(number), self._ref):
            for low in range(start, stop, _JOBS_AT_ONCE):
                # `group` stays the live object, across awaits, for as long as one of its attempts is running.
                attempts = present().attempts(group, low, min(stop, low + _JOBS_AT_ONCE))
                yield "", None
                for index, records in sorted(attempts.items()):
                    earlier = [record for record in records if record.position <= self._began]
                    yield group.spec.job_name(group.name, index), choose_attempt(earlier, self._query.attempt)

    async def send_until_ended(self) -> str:
        """Send new output until the work has ended and all is sent. Returns the work's final state."""
        while True:
            due, self._due = self._due, {}
            late = [name for name in due if not await self._send_job(name)]
            self._due |= dict.fromkeys(late)
            if not self._open and (state := self._ending()):
                return state
            await notify.changed(self._woken, RECHECK_SECONDS if late else None)

    def _ending(self) -> str | None:
        view = self._gateway.present()
        experiment = view.experiment(self._ref.experiment)
        # the requested attempt is over, though its job may be retried
        if self._wanted_attempt and self._single:
            return job_state(find_group(experiment, self._ref), self._single[1], view.state.attempts)
        return ending(experiment, self._ref)

    async def _send_job(self, name: str) -> bool:
        """Send the output of a job that has arrived. Returns False if some expected bytes are still missing."""
        if len(self._open) > MAX_OPEN_JOBS:
            raise TooSlow
        on_time, readers = True, self._open.get(name, [])
        for reader in list(readers):
            await reader.open()
            end = reader.end  # fixed now, so that a job that never stops writing cannot starve the others
            while (offset := reader.offset) < end and (data := await reader.read(end)):
                await self._socket.send(self._render(reader, offset, data))
                await self._yielder.share()
            if reader.finished:
                readers.remove(reader)
            elif reader.offset < end:
                on_time = False
        if not readers:
            self._open.pop(name, None)
        return on_time
