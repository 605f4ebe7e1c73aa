"""The node's prefetch queues: each holds jobs that start, one by one, the moment that a running job ends.

When a rank ends, the first job in its queue takes over its resources. The scheduler applies the same rule to the
node's reports, so the two agree without a round trip. The queues are in memory only: after a restart of the agent,
the scheduler's sync lists them again. This module does no I/O and reads no clock.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator

from rota.schemas.messages.orders import Start, Wanted, prefetch_queue_name
from rota.schemas.messages.reports import PrefetchReturned, RankEnded

BRIEF_SECONDS = 0.05
STREAK = 8
"""The node asks for prefetching after this many jobs of one experiment in a row succeed within `BRIEF_SECONDS`."""
MAX_STREAKS = 256
QUEUE_SECONDS = 0.4
"""How many seconds of work the node asks to have in each prefetch queue."""
MAX_QUEUE_LENGTH = 128
PREFETCH_TIMEOUT_SECONDS = 1.0
"""A prefetched job that has waited this long is returned to the scheduler, so none starts on a stale decision."""


class PrefetchQueues:
    """The jobs that are prefetched on this node. It is true while any job waits."""

    def __init__(self, report: Callable[[PrefetchReturned], None]) -> None:
        self._report = report
        self._waiting: dict[str, deque[tuple[float, Wanted]]] = {}
        """The jobs of each queue, each after the time at which it is returned. No queue is empty."""
        self._occupied: set[str] = set()
        """The queues whose resources a rank is using now."""
        self._streaks: dict[str, int] = {}
        """By experiment, how many of its jobs in a row were brief. The one that last had a job end comes last."""

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @property
    def in_doubt(self) -> bool:
        """Whether any prefetched job may already have run before a crash of the machine."""
        return any(wanted.started for waiting in self._waiting.values() for _, wanted in waiting)

    def occupy(self, start: Start) -> None:
        """Record that a rank uses its resources, so that jobs prefetched behind it must wait."""
        self._occupied.add(_queue_of(start))

    def enqueue(self, wanted: Wanted, now: float) -> bool:
        """Queue or return a prefetched job. False if it has no rank to wait for, and must start at once."""
        if (queue := wanted.start.line) is None or queue not in self._occupied:
            return False
        if wanted.started:
            # The job may have run before a crash, so it must not be returned. On its turn it is reported lost.
            self._waiting.setdefault(queue, deque()).append((math.inf, wanted))
        elif wanted.stop or wanted.paused:
            self._report_returned(wanted)
        else:
            self._waiting.setdefault(queue, deque()).append((now + PREFETCH_TIMEOUT_SECONDS, wanted))
        return True

    def before_end(self, start: Start, ended: RankEnded, now: float) -> None:
        """Return the jobs that must not follow, and after a streak of brief jobs ask for prefetching in `ended`.

        Call it before the end is reported: on reading the end, the scheduler promotes the first job in the queue.
        """
        if (queue := _queue_of(start)) in self._waiting and self._waiting[queue][0][0] <= now:
            self.expire(now)
        succeeded = (ended.reason, ended.exit_code) == ("exit", 0)
        may_follow = (None, (start.job, start.attempt)) if succeeded else (None,)
        if queue in self._waiting and self._waiting[queue][0][1].start.needs not in may_follow:
            self._return_where(lambda due, wanted: wanted.start.line == queue and due < math.inf)
        streak = self._streaks.pop(experiment := start.job.partition("/")[0], 0) + 1
        if not (succeeded and ended.elapsed < BRIEF_SECONDS):
            return
        self._streaks[experiment] = streak
        if len(self._streaks) > MAX_STREAKS:
            del self._streaks[next(iter(self._streaks))]
        if streak >= STREAK:
            ended.takes_successors = True
            ended.line_length = int(QUEUE_SECONDS / max(ended.elapsed, QUEUE_SECONDS / MAX_QUEUE_LENGTH))

    def release(self, start: Start) -> Wanted | None:
        """Call after a rank's end is reported. Gives the job that takes over its resources, for the caller to start."""
        queue = _queue_of(start)
        self._occupied.discard(queue)
        if (waiting := self._waiting.get(queue)) is None:
            return None
        if len(waiting) == 1:
            del self._waiting[queue]
        return waiting.popleft()[1]

    def return_jobs(self, job: str | None = None) -> None:
        """Return one job to the scheduler, if it is prefetched here. With no argument, return all."""
        self._return_where(lambda due, wanted: job in (None, wanted.start.job) and due < math.inf)

    def expire(self, now: float) -> None:
        self._return_where(lambda due, _: due <= now)

    def clear(self) -> None:
        self._waiting.clear()

    def _return_where(self, chosen: Callable[[float, Wanted], bool]) -> None:
        def staying(waiting: deque[tuple[float, Wanted]]) -> Iterator[tuple[float, Wanted]]:
            for due, wanted in waiting:
                if chosen(due, wanted):
                    self._report_returned(wanted)
                else:
                    yield due, wanted

        queues = {queue: deque(staying(waiting)) for queue, waiting in self._waiting.items()}
        self._waiting = {queue: waiting for queue, waiting in queues.items() if waiting}

    def _report_returned(self, wanted: Wanted) -> None:
        self._report(PrefetchReturned(wanted.start.job, wanted.start.attempt))


def _queue_of(start: Start) -> str:
    return start.line or prefetch_queue_name(start.job, start.attempt)
