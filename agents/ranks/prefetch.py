"""The node's side of lines: jobs that start the moment that the one before them ends.

`rota.scheduler.lifecycle.prefetch` has the rule. Lines are kept in memory only: after a restart, the sync has them.
This does no I/O and reads no clock.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

from rota.schemas.messages.orders import Start, Wanted, prefetch_queue_name
from rota.schemas.messages.reports import PrefetchReturned, RankEnded

BRIEF_SECONDS = 0.05
STREAK = 8
"""So many brief successes of one experiment, with nothing between them, and the node asks for lines."""
LINE_SECONDS = 0.4
"""How much work it asks for in each."""
LONGEST_LINE = 128
PREFETCH_TIMEOUT_SECONDS = 1.0
"""A job that has waited this long is given back. So no job starts on an old decision."""


class PrefetchQueues:
    def __init__(self, report: Callable[[PrefetchReturned], None]) -> None:
        self._report = report
        self._waiting: dict[str, deque[tuple[float, Wanted]]] = {}
        """By line, each with the time at which it is given back. No line is empty."""
        self._held: set[str] = set()
        """The lines whose room a rank has."""
        self._experiment = ""
        self._streak = 0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def in_doubt(self) -> bool:
        """Whether a job waits that may have run before a crash."""
        return any(wanted.started for waiting in self._waiting.values() for _, wanted in waiting)

    def hold(self, start: Start) -> None:
        self._held.add(_line_of(start))

    def join(self, wanted: Wanted, now: float) -> bool:
        """False if the room is free, and the job must start at once."""
        if (line := wanted.start.line) is None or line not in self._held:
            return False
        if wanted.started:
            # It may have run before a crash, so it is never given back: its turn comes, and it is lost.
            self._waiting.setdefault(line, deque()).append((math.inf, wanted))
        elif wanted.stop or wanted.paused:
            self._report_left(wanted)
        else:
            self._waiting.setdefault(line, deque()).append((now + PREFETCH_TIMEOUT_SECONDS, wanted))
        return True

    def before_end(self, start: Start, ended: RankEnded, now: float) -> None:
        """Call before a rank's end is reported, since the scheduler then gives its room to the first in line."""
        if (line := _line_of(start)) in self._waiting and self._waiting[line][0][0] <= now:
            self.expire(now)
        experiment = start.job.partition("/")[0]
        brief = (ended.reason, ended.exit_code) == ("exit", 0) and ended.elapsed < BRIEF_SECONDS
        self._streak = (self._streak if experiment == self._experiment else 0) + 1 if brief else 0
        self._experiment = experiment
        if self._streak >= STREAK:
            ended.line_length = int(LINE_SECONDS / max(ended.elapsed, LINE_SECONDS / LONGEST_LINE))

    def release(self, start: Start) -> Wanted | None:
        """A rank's end has been reported. The job that has its room now must be taken on."""
        line = _line_of(start)
        self._held.discard(line)
        if (waiting := self._waiting.get(line)) is None:
            return None
        if len(waiting) == 1:
            del self._waiting[line]
        return waiting.popleft()[1]

    def give_back(self, job: str | None = None) -> None:
        """One job, if it waits here, or else all."""
        self._give_back_where(lambda due, wanted: job in (None, wanted.start.job) and due < math.inf)

    def expire(self, now: float) -> None:
        self._give_back_where(lambda due, _: due <= now)

    def forget(self) -> None:
        self._waiting.clear()

    def _give_back_where(self, chosen: Callable[[float, Wanted], bool]) -> None:
        def staying(waiting: deque[tuple[float, Wanted]]) -> Iterator[tuple[float, Wanted]]:
            for due, wanted in waiting:
                if chosen(due, wanted):
                    self._report_left(wanted)
                else:
                    yield due, wanted

        lines = {line: deque(staying(waiting)) for line, waiting in self._waiting.items()}
        self._waiting = {line: waiting for line, waiting in lines.items() if waiting}

    def _report_left(self, wanted: Wanted) -> None:
        self._report(PrefetchReturned(wanted.start.job, wanted.start.attempt))


def _line_of(start: Start) -> str:
    return start.line or prefetch_queue_name(start.job, start.attempt)
