"""Which nodes are silent. Only the leader knows this, and it starts again at each claim."""

from collections.abc import Iterator
from typing import NamedTuple

from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle import attempts
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages.reports import HEARTBEAT_SECONDS, TICK_SECONDS

ROLL_CALL_TICKS = 2
"""How long a new leader waits for all nodes to answer its claim, before it plans without the rest."""


class Timeouts(NamedTuple):
    unreachable_ticks: int = 15
    lost_ticks: int = 300


class Liveness:
    def __init__(self, state: State, timeouts: Timeouts) -> None:
        self.ticks = 0
        self._state = state
        self._timeouts = timeouts
        self._ticked_at: float | None = None
        self._counting_since = 0
        self._heard: dict[str, int] = {}
        state.unheard = {name for name, node in state.nodes.items() if node.state == "ready"}

    @property
    def calling_roll(self) -> bool:
        """Planning on the first few nodes that answer would evict jobs and drop reservations for nothing."""
        return self.ticks < ROLL_CALL_TICKS and bool(self._state.unheard)

    def hear(self, node: Node) -> None:
        self._heard[node.name] = self.ticks

    def admit(self, node: Node) -> None:
        """Let the planner use the node."""
        if node.name in self._state.unheard:
            self._state.unheard.remove(node.name)
            self._state.changed_nodes[node.name] = None

    def is_silent(self, node: Node) -> bool:
        return node.contact != "heard" or self._silence(node) >= self._timeouts.unreachable_ticks

    def tick(self, now: float) -> Iterator[Fact]:
        """The leader has read back a tick, so whatever a node sent before it has been read too."""
        gap = TICK_SECONDS if self._ticked_at is None else now - self._ticked_at
        if gap < TICK_SECONDS / 2:
            return  # ticks that queued up during an outage arrive together, and show no passing of time
        self._ticked_at = now
        self.ticks += 1
        if gap > HEARTBEAT_SECONDS:
            self._counting_since = self.ticks  # we were away, and nodes need time to reconnect
        nodes = self._state.nodes
        if len(self._heard) > len(nodes):
            self._heard = {name: tick for name, tick in self._heard.items() if name in nodes}

        silent = [node for node in nodes.values() if node.contact != "lost" and self.is_silent(node)]
        outage = bool(silent) and self._most_are_silent()
        for node in silent:
            if node.contact == "heard":
                yield facts.NodeUnreachable(now, node.name)
            if self._silence(node) >= self._timeouts.lost_ticks and (not outage or _is_released(node)):
                yield facts.NodeLost(now, node.name)
                yield from attempts.lose_ranks(self._state, node, f"{node.name} fell silent", now)

    def _silence(self, node: Node) -> int:
        return self.ticks - max(self._heard.get(node.name, 0), self._counting_since)

    def _most_are_silent(self) -> bool:
        """Then the fault is more likely near Kafka than in all of them, and their jobs are probably fine."""
        expected = [
            node for node in self._state.nodes.values() if node.contact != "lost" and not _is_released(node)
        ]
        return len(expected) > 1 and 2 * sum(map(self.is_silent, expected)) > len(expected)


def _is_released(node: Node) -> bool:
    return node.drain is not None and node.drain.done
