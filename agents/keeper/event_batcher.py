"""Batch the keeper's events for the agent, so that a burst of very short tasks is cheap.

Each message that reaches the agent becomes a record for Kafka, the scheduler and the journal, which costs far
more than a short task. So a start is sent only once the task has run for `START_DELAY_SECONDS`, and exits wait
for those of the tasks that have only just started. The exit of a task that runs alone is sent at once.
"""

import select
import socket
import time

from rota.agents.keeper import wire
from rota.agents.keeper.wire import Event, Started, Wrote

START_DELAY_SECONDS = 0.01
MAX_WAITING_EXITS = 8
"""The most exits in one batch: few enough that the node's other slots stay busy until the scheduler replies."""


class EventBatcher:
    """The keeper's buffer of events for one connected agent."""

    def __init__(self, agent: socket.socket, poller: select.epoll) -> None:
        self._agent = agent
        self._poller = poller
        self._unsent = bytearray()
        self._delayed_starts: dict[int, Started] = {}
        self._waiting_exits = 0
        self._expecting = False
        self._urgent = False
        self._congested = False

    def add(self, event: Event) -> None:
        self._unsent += wire.encode(event)
        self._urgent = True

    def expect_starts(self) -> None:
        """Delay exits until the next `announce`, because more tasks are about to start."""
        self._expecting = True

    def add_start(self, started: Started) -> None:
        self._delayed_starts[started.rank_id] = started

    def add_output(self, rank_id: int) -> None:
        self._unsent += wire.encode(Wrote(rank_id))
        self._urgent |= rank_id not in self._delayed_starts

    def add_exit(self, rank_id: int, line: bytes) -> None:
        self._delayed_starts.pop(rank_id, None)
        self._unsent += line
        self._waiting_exits += 1

    def announce(self) -> float | None:
        """Send the starts of the tasks that have run long enough. Return the milliseconds until the next is due."""
        self._expecting = False
        cutoff = time.monotonic() - START_DELAY_SECONDS
        for started in [started for started in self._delayed_starts.values() if started.time <= cutoff]:
            self.add(self._delayed_starts.pop(started.rank_id))
        self.flush()
        return next(((started.time - cutoff) * 1000 for started in self._delayed_starts.values()), None)

    def flush(self) -> None:
        """Send the batch if it is due. This never blocks, so a stuck agent cannot hold up the tasks' output."""
        may_wait = (
            (self._delayed_starts or self._expecting)
            and self._waiting_exits < MAX_WAITING_EXITS
            and not self._urgent
        )
        if may_wait or not self._unsent:
            return
        try:
            del self._unsent[: self._agent.send(self._unsent, socket.MSG_DONTWAIT)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # everything is replayed to the next agent
        self._waiting_exits, self._urgent = 0, bool(self._unsent)
        self._watch_writable(self._urgent)

    def close(self) -> None:
        self._watch_writable(False)
        self._agent.close()

    def _watch_writable(self, congested: bool) -> None:
        if congested and not self._congested:
            self._poller.register(self._agent, select.EPOLLOUT)
        elif self._congested and not congested:
            self._poller.unregister(self._agent)
        self._congested = congested
