"""Read one rank's output, from the gateway's folder or else the blob store, and know when there will be no more."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.stores.log_archive import ArchivedLog, LogArchive, LogId
from rota.api.stores.logs import Piece, missing
from rota.projections.history import AttemptRecord
from rota.schemas.base.ids import Ref

log = logging.getLogger(__name__)

LOG_TIMEOUT_SECONDS = 10.0
"""How long to wait for the rest of a rank's output, counted from its end or from the last bytes received."""
BACKLOG_TIMEOUT_SECONDS = 100.0
"""Replaces `LOG_TIMEOUT_SECONDS` while the rank's node reports a backlog of unsent output."""
RECHECK_SECONDS = 0.5
"""While output is overdue, how often to check whether its timeout has passed."""
ARCHIVE_AFTER_SECONDS = 1.0
"""How long after an attempt's end the blob store is first asked. Until then, missing bytes are only on their way."""

_archives: "WeakKeyDictionary[Gateway, LogArchive]" = WeakKeyDictionary()


def archive_of(gateway: Gateway) -> LogArchive:
    """The gateway's one `LogArchive`, whose caches all readers share."""
    if gateway not in _archives:
        _archives[gateway] = LogArchive(gateway.blobs)
    return _archives[gateway]


class LogReader:
    """Reads one rank's log from an offset. Await `open` before anything else.

    `record` may be that of a running attempt. It is then updated in place as the journal is applied.
    """

    def __init__(self, gateway: Gateway, record: AttemptRecord, job: str, rank: int, offset: int = 0) -> None:
        self.record, self.job, self.rank, self.offset = record, job, rank, offset
        self._gateway = gateway
        self._file = gateway.output.file(record, job, rank)
        self._archived: ArchivedLog | None = None
        self._is_open = False
        self._archive_error = ""
        self._expected_at: float | None = record.ended_at
        self._past_end: int | None = None

    async def open(self) -> None:
        """Choose where to read. Without it, `end` is wrong for a lost rank whose log is only in the blob store."""
        if not self._is_open:
            self._is_open = True
            await self._switch_to_archive()

    async def rewind(self, when: float) -> None:
        """Leave out the output written after `when`. An attempt that had ended by then keeps all of its output."""
        if self.record.ended_at is None or when < self.record.ended_at:
            self._past_end = await asyncio.to_thread((self._archived or self._file).size_at, when)

    @property
    def ended(self) -> bool:
        return self.record.ranks[self.rank].reason is not None

    @property
    def end(self) -> int:
        """Where the output ends, as far as is known."""
        reported = self.record.ranks[self.rank].log_bytes if self._past_end is None else self._past_end
        return self._size if reported is None else reported

    @property
    def finished(self) -> bool:
        return self.ended and self.offset >= self.end

    @property
    def awaits_bytes(self) -> bool:
        """Whether output that the node reports having sent has not arrived yet, and is still expected."""
        return self._size < self.end and not self._has_timed_out()

    @property
    def _size(self) -> int:
        return (self._archived or self._file).size

    @contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        """An event that is set whenever some of the job's output arrives."""
        arrived, own = asyncio.Event(), Ref.of(self.record.experiment, self.job)

        def on_output(job: Ref) -> None:
            if job == own:
                arrived.set()

        with notify.subscribed(self._gateway.output.listeners, on_output):
            yield arrived

    async def skip_to_last(self, lines: int) -> None:
        """Move to the start of the last `lines` lines.

        This first waits for the rest of the output, because the report of a rank's end can arrive before its last
        bytes.
        """
        with self.listening() as arrived:
            while self.awaits_bytes and not await self._switch_to_archive():
                await notify.changed(arrived, RECHECK_SECONDS)
        try:
            start = await asyncio.to_thread(
                (self._archived or self._file).start_of_last, lines, self._past_end
            )
        except Exception as error:
            if self._archived is None:
                raise
            self._give_up_archive(error)
        else:
            self.offset = max(self.offset, start)

    async def read(self, end: int | None = None) -> bytes:
        """The next bytes, or none if they have not arrived. Lost output is replaced by one line that says so."""
        piece = await self._read(end)
        if (piece.is_notice or not piece.data) and await self._switch_to_archive():
            piece = await self._read(end)
        lacking = self.end - self.offset
        if (
            not piece.data
            and self.ended
            and lacking > 0
            and self._file.size <= self.offset
            and self._has_timed_out()
        ):
            piece = missing(self.offset, self.end, self._archive_error)
        self.offset = piece.next_offset
        return piece.data

    async def _read(self, end: int | None) -> Piece:
        if self._archived is not None and self.offset < self._archived.size:
            try:
                return await asyncio.to_thread(self._archived.read, self.offset, end)
            except Exception as error:  # each of fsspec's file systems has errors of its own
                self._give_up_archive(error)
        return self._file.read(self.offset, end)

    async def _switch_to_archive(self) -> bool:
        """Read from the blob store from now on, if it has more of the log than the gateway's folder."""
        record, reported = self.record, self.record.ranks[self.rank].log_bytes
        if self._archived or self._archive_error or reported == 0 or record.ended_at is None:
            return False
        present = self._file.present_bytes
        if time.time() - record.ended_at < ARCHIVE_AFTER_SECONDS or (reported and present >= reported):
            return False
        timeline = self._gateway.recorder.history.timeline_at(record.position)
        wanted = LogId(self.job, record.number, self.rank, record.position)
        try:
            found = await asyncio.to_thread(
                archive_of(self._gateway).find, timeline, record.experiment, wanted
            )
        except Exception as error:
            self._give_up_archive(error)
            return False
        self._archived = found if found and found.present_bytes > present else None
        return self._archived is not None

    def _give_up_archive(self, error: Exception) -> None:
        log.error("The archived log of %d/%s cannot be read: %s", self.record.experiment, self.job, error)
        self._archived, self._archive_error = (
            None,
            "the blob store cannot be read; the gateway's log says why",
        )

    def _has_timed_out(self) -> bool:
        self._expected_at = self._expected_at or time.time()
        quiet_s = time.time() - max(self._expected_at, self._file.written_at)
        if quiet_s < LOG_TIMEOUT_SECONDS or self._gateway.output.behind:
            return False
        latest = self._gateway.readings.latest.get(self.record.ranks[self.rank].node)
        still_sending = latest and latest.sample.backlog_bytes and not latest.is_stale(time.time())
        return not (still_sending and quiet_s < BACKLOG_TIMEOUT_SECONDS)


def require_logs(gateway: Gateway, experiment: int) -> None:
    if experiment in gateway.recorder.history.removed:
        raise Problem(
            410,
            f"The logs of experiment {experiment} were deleted by `rota rm`; `rota rerun` makes new ones.",
        )


def choose_attempt(records: list[AttemptRecord], number: int | None) -> AttemptRecord | None:
    """The attempt with that number, or the last one if `number` is None."""
    return next((record for record in reversed(records) if number in (None, record.number)), None)


def require_rank(job: str, record: AttemptRecord, rank: int) -> None:
    if rank >= len(record.ranks):
        raise Problem(404, f"{job} has no rank {rank}; give one from 0 to {len(record.ranks) - 1}.")
