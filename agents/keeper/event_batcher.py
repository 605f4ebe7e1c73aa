"""The keeper's events on their way to one agent, gathered so that a burst of brief tasks is cheap.

Each message that reaches the agent becomes a record for Kafka, the scheduler and the journal, and that
costs far more than a brief task. So a start is told only once the task has lasted, and exits wait for
those of the tasks that have only just started. A task that runs alone has its exit told at once.
"""

import select
import socket
import time

from rota.agents.keeper import wire
from rota.agents.keeper.wire import Event, Started, Wrote

YOUNG_SECONDS = 0.01
MAX_WAITING_EXITS = 8
"""Few enough that a node's other slots work while these make their round trip."""


class EventBatcher:
    def __init__(self, agent: socket.socket, poller: select.epoll) -> None:
        self._agent = agent
        self._poller = poller
        self._unsent = bytearray()
        self._young: dict[int, Started] = {}
        self._waiting_exits = 0
        self._expecting = False
        self._urgent = False
        self._congested = False

    def tell(self, event: Event) -> None:
        self._unsent += wire.encode(event)
        self._urgent = True

    def expect_starts(self) -> None:
        """Until the next `announce`."""
        self._expecting = True

    def tell_start(self, started: Started) -> None:
        self._young[started.rank_id] = started

    def tell_output(self, rank_id: int) -> None:
        self._unsent += wire.encode(Wrote(rank_id))
        self._urgent |= rank_id not in self._young

    def tell_exit(self, rank_id: int, line: bytes) -> None:
        self._young.pop(rank_id, None)
        self._unsent += line
        self._waiting_exits += 1

    def announce(self) -> float | None:
        """Tell of the tasks that have lasted, and give the milliseconds until the next one will have."""
        self._expecting = False
        cutoff = time.monotonic() - YOUNG_SECONDS
        for started in [started for started in self._young.values() if started.time <= cutoff]:
            self.tell(self._young.pop(started.rank_id))
        self.flush()
        return next(((started.time - cutoff) * 1000 for started in self._young.values()), None)

    def flush(self) -> None:
        """Never blocks: an agent that has stopped reading must not hold up the tasks' output."""
        may_wait = (
            (self._young or self._expecting) and self._waiting_exits < MAX_WAITING_EXITS and not self._urgent
        )
        if may_wait or not self._unsent:
            return
        try:
            del self._unsent[: self._agent.send(self._unsent, socket.MSG_DONTWAIT)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()  # the next agent is told everything again
        self._waiting_exits, self._urgent = 0, bool(self._unsent)
        self._watch_for_room(self._urgent)

    def close(self) -> None:
        self._watch_for_room(False)
        self._agent.close()

    def _watch_for_room(self, congested: bool) -> None:
        if congested and not self._congested:
            self._poller.register(self._agent, select.EPOLLOUT)
        elif self._congested and not congested:
            self._poller.unregister(self._agent)
        self._congested = congested
