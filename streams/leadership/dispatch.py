"""What the leader sends outside the journal: orders to nodes, and clock ticks to itself.

Any of it may be lost. A node that misses an order is sent a sync, which is its whole desired state.
"""

import time
from collections.abc import Iterable
from importlib.metadata import version
from itertools import count

from rota.projections.live.credentials import Credentials
from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.schemas.messages.orders import EVERY_NODE, Claimed, Orders, Refused
from rota.schemas.messages.reports import TICK_SECONDS, Tick
from rota.streams.health import Health
from rota.streams.kafka import signatures
from rota.streams.kafka.encryption import encrypt
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import ORDERS, REPORTS

NodeRecord = tuple[str, bytes]
"""A node's name, and an encoded record for it on the orders topic."""


def pack(dispatches: Iterable[tuple[str, Orders | Refused]], credentials: Credentials) -> list[NodeRecord]:
    """Orders are encrypted for a node that has a key. A refusal is not, since it is for an agent that may lack it."""
    records = []
    for node, message in dispatches:
        own = credentials.standing.get(node) if type(message) is Orders else None
        records += [(node, encrypt(own.key, value) if own else value) for value in parts.pack(message)]
    return records


class Dispatcher:
    """Sends orders and ticks. It has its own producer, so that no order waits for the journal's flush to disk."""

    def __init__(self, producer: Producer, health: Health, tick_key: str) -> None:
        self.tick_key = tick_key
        self._version = version("rota")
        self._producer = producer
        self._health = health
        self._tick_in_flight = False
        self._ticks = count(1)
        self._epoch: int | None = None
        self.last_handled_tick = 0
        """The number of the last tick read back.

        Ticks queue behind reports, so their lag measures the input backlog.
        """

    def send(self, records: list[NodeRecord]) -> None:
        """Send orders. Call this only after the facts that caused them are accepted in the journal."""
        for node, value in records:
            self._producer.send(ORDERS, value, key=node)

    def announce(self, epoch: int, partitions: list[int]) -> None:
        """Tell every node that there is a new leader, so that they resend their unconfirmed reports at once."""
        for partition in partitions:
            self._producer.send(ORDERS, codec.encode(Claimed(epoch)), key=EVERY_NODE, partition=partition)

    def tick(self, epoch: int) -> None:
        """Send a tick, unless one is in flight.

        Ticks queued in an outage would arrive together and time out every node.
        """
        if not self._tick_in_flight:
            self._tick_in_flight = True
            health, number = self._health, next(self._ticks)
            if epoch != self._epoch:  # earlier ticks were dropped with the last term
                self._epoch, self.last_handled_tick = epoch, number - 1
            backlog_seconds = round(max(0, number - 1 - self.last_handled_tick) * TICK_SECONDS)
            unexported = 0 if health.exported is None else max(0, health.position - health.exported)
            tick = Tick(
                epoch, number, health.position, backlog_seconds, unexported, self._version, time.time()
            )
            value = codec.encode(tick)
            headers = {signatures.HEADER: signatures.sign_tick(self.tick_key, value)}
            self._producer.send(REPORTS, value, headers=headers, on_delivery=self._tick_delivered)

    def _tick_delivered(self, outcome: int | KafkaProblem) -> None:
        self._tick_in_flight = False
        if not isinstance(outcome, KafkaProblem):
            self._health.unheard_ticks += 1
