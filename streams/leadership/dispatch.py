"""What the leader sends without journalling it: orders to nodes, and ticks to itself.

Any of it may be lost. A node that misses an order is sent a sync.
"""

from collections.abc import Iterable
from itertools import count

from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.schemas.messages.orders import EVERY_NODE, Claimed, Orders, Refused
from rota.schemas.messages.reports import TICK_SECONDS, Tick
from rota.streams.health import Health
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import ORDERS, REPORTS

Parcel = tuple[str, bytes]
"""A node's name, and a record for it."""


def pack(dispatches: Iterable[tuple[str, Orders | Refused]]) -> list[Parcel]:
    return [(node, value) for node, message in dispatches for value in parts.pack(message)]


class Dispatcher:
    """Its producer is not the journal's, so that no order queues behind a flush to disk."""

    def __init__(self, producer: Producer, health: Health) -> None:
        self._producer = producer
        self._health = health
        self._tick_in_flight = False
        self._ticks = count(1)
        self._epoch: int | None = None
        self.last_handled_tick = 0
        """The number of the last tick that came back. Ticks queue behind reports, so they measure the backlog."""

    def send(self, parcels: list[Parcel]) -> None:
        """Only once all that they reflect is accepted."""
        for node, value in parcels:
            self._producer.send(ORDERS, value, key=node)

    def announce(self, epoch: int, partitions: list[int]) -> None:
        for partition in partitions:
            self._producer.send(ORDERS, codec.encode(Claimed(epoch)), key=EVERY_NODE, partition=partition)

    def tick(self, epoch: int) -> None:
        """Ticks saved up during an outage would arrive together, and make every node look silent."""
        if not self._tick_in_flight:
            self._tick_in_flight = True
            health, number = self._health, next(self._ticks)
            if epoch != self._epoch:  # earlier ticks were dropped with the last term
                self._epoch, self.last_handled_tick = epoch, number - 1
            backlog_seconds = round(max(0, number - 1 - self.last_handled_tick) * TICK_SECONDS)
            unexported = 0 if health.exported is None else max(0, health.position - health.exported)
            tick = Tick(epoch, number, health.position, backlog_seconds, unexported)
            self._producer.send(REPORTS, codec.encode(tick), on_delivery=self._tick_delivered)

    def _tick_delivered(self, outcome: int | KafkaProblem) -> None:
        self._tick_in_flight = False
        if not isinstance(outcome, KafkaProblem):
            self._health.unheard_ticks += 1
