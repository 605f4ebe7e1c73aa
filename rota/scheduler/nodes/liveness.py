"""Failure detection: a node that sends nothing becomes unreachable, and later lost.

Silence is counted in the leader's ticks and kept in its memory only, so each new leader counts from zero.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts, departures
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages.reports import HEARTBEAT_SECONDS, TICK_SECONDS

FIRST_CONTACT_TICKS = 2
"""How long a new leader waits to hear from every node, before it places jobs on those that have answered."""


class Timeouts(NamedTuple):
    """After how many ticks of silence a node is unreachable, and after how many it is lost, with its jobs."""

    unreachable_ticks: int = 15
    lost_ticks: int = 300


class Liveness:
    """Counts how long each node has been silent, and decides when it is unreachable or lost."""

    def __init__(self, state: State, timeouts: Timeouts) -> None:
        self.ticks = 0
        self._state = state
        self._timeouts = timeouts
        self._ticked_at: float | None = None
        self._counting_since = 0
        self._last_contact: dict[str, int] = {}
        state.unheard = {name for name, node in state.nodes.items() if node.state == "ready"}

    @property
    def awaiting_first_contact(self) -> bool:
        """Whether a new leader should still put off placement, because some nodes have not yet answered it.

        Planning with only the first few nodes would preempt jobs and drop reservations for nothing.
        """
        return self.ticks < FIRST_CONTACT_TICKS and bool(self._state.unheard)

    def record_contact(self, node: Node) -> None:
        self._last_contact[node.name] = self.ticks

    def admit(self, node: Node) -> None:
        """Let the planner use the node."""
        if node.name in self._state.unheard:
            self._state.unheard.remove(node.name)
            self._state.changed_nodes[node.name] = None

    def is_silent(self, node: Node) -> bool:
        return node.contact != "heard" or self._silence(node) >= self._timeouts.unreachable_ticks

    def tick(self, now: float, own_time: float) -> Iterator[Fact]:
        """Count one tick, and declare silent nodes unreachable or lost.

        The leader sends its ticks through Kafka and reads them back, so its own lag is not taken for a node's silence.
        `own_time` is by the leader's clock. While that is behind the last leader's, the journal's `now` stands still.
        """
        gap = TICK_SECONDS if self._ticked_at is None else abs(own_time - self._ticked_at)
        if gap < TICK_SECONDS / 2:
            return  # ticks that queued up during an outage arrive together, and show no passing of time
        self._ticked_at = own_time
        self.ticks += 1
        if gap > HEARTBEAT_SECONDS:
            self._counting_since = (
                self.ticks
            )  # the leader itself was cut off, so give nodes time to reconnect
        nodes = self._state.nodes
        if len(self._last_contact) > len(nodes):
            self._last_contact = {name: tick for name, tick in self._last_contact.items() if name in nodes}

        silent = [node for node in nodes.values() if node.contact != "lost" and self.is_silent(node)]
        outage = bool(silent) and self._most_are_silent()
        for node in silent:
            if node.contact == "heard":
                yield facts.NodeUnreachable(now, node.name)
            if self._silence(node) >= self._timeouts.lost_ticks and (not outage or _is_drained(node)):
                yield facts.NodeLost(now, node.name)
                yield from attempts.lose_ranks(self._state, node, f"{node.name} fell silent", now)
        for node in [node for node in nodes.values() if node.contact != "heard"]:
            yield from departures.remove_if_gone(self._state, node, now)
            if node.name not in nodes and node.name in self._state.credentials.standing:
                yield facts.CredentialEnded(now, node.name, "left")

    def _silence(self, node: Node) -> int:
        return self.ticks - max(self._last_contact.get(node.name, 0), self._counting_since)

    def _most_are_silent(self) -> bool:
        """Whether most nodes are silent. That suggests a Kafka or network outage, so their jobs are not given up."""
        expected = [
            node for node in self._state.nodes.values() if node.contact != "lost" and not _is_drained(node)
        ]
        return len(expected) > 1 and 2 * sum(map(self.is_silent, expected)) > len(expected)


def _is_drained(node: Node) -> bool:
    return node.drain is not None and node.drain.done
