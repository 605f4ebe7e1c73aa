"""Read one rank's output, and know when there will be no more."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.stores.logs import Piece, missing
from rota.projections.history import AttemptRecord
from rota.schemas.base.ids import Ref

LOG_TIMEOUT_SECONDS = 10.0
"""How long to wait for the rest of a rank's output, counted from its end or from the last bytes received."""
BACKLOG_TIMEOUT_SECONDS = 100.0
"""Replaces `LOG_TIMEOUT_SECONDS` while the rank's node reports a backlog of unsent output."""
RECHECK_SECONDS = 0.5
"""While output is overdue, how often to check whether its timeout has passed."""


class LogReader:
    """Reads one rank's log file from an offset.

    `record` may be that of a running attempt. It is then updated in place as the journal is applied.
    """

    def __init__(self, gateway: Gateway, record: AttemptRecord, job: str, rank: int, offset: int = 0) -> None:
        self.record, self.job, self.rank, self.offset = record, job, rank, offset
        self._gateway = gateway
        self._file = gateway.output.file(record, job, rank)
        self._expected_at: float | None = record.ended_at
        self._past_end: int | None = None

    def rewind(self, when: float) -> None:
        """Leave out the output written after `when`. An attempt that had ended by then keeps all of its output."""
        if self.record.ended_at is None or when < self.record.ended_at:
            self._past_end = min(self._file.times.size_at(when), self._file.size)

    @property
    def ended(self) -> bool:
        return self.record.ranks[self.rank].reason is not None

    @property
    def end(self) -> int:
        """Where the output ends, as far as is known."""
        reported = self.record.ranks[self.rank].log_bytes if self._past_end is None else self._past_end
        return self._file.size if reported is None else reported

    @property
    def finished(self) -> bool:
        return self.ended and self.offset >= self.end

    @property
    def awaits_bytes(self) -> bool:
        """Whether output that the node reports having sent has not arrived yet, and is still expected."""
        return self._file.size < self.end and not self._has_timed_out()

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
            while self.awaits_bytes:
                await notify.changed(arrived, RECHECK_SECONDS)
        self.offset = max(
            self.offset, await asyncio.to_thread(self._file.start_of_last, lines, self._past_end)
        )

    def read(self, end: int | None = None) -> bytes:
        """The next bytes, or none if they have not arrived. Lost output is replaced by one line that says so."""
        piece = self._file.read(self.offset, end)
        lacking = self.end - self.offset
        if (
            not piece.data
            and self.ended
            and lacking > 0
            and self._file.size <= self.offset
            and self._has_timed_out()
        ):
            piece = Piece(missing(lacking), self.offset + lacking)
        self.offset = piece.next_offset
        return piece.data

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
