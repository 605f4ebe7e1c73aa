"""Stand-in nodes. They speak the real protocol through real Kafka and start nothing: each job ends at once."""

import time
from multiprocessing.synchronize import Event

from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.schemas.messages.orders import Claimed, Dispatch, Orders, Start
from rota.schemas.messages.reports import (
    HEARTBEAT_SECONDS,
    Hello,
    OutputSize,
    RankEnded,
    Reports,
    TaskEnded,
    TaskStarted,
)
from rota.schemas.spec.inventory import Inventory
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import ORDERS, REPORTS


class StandIn:
    """One simulated node, which answers each start order with the reports of a job that succeeded at once."""

    def __init__(self, name, cpus, producer):
        self._record = Reports(name, "first", "first", "", 0)
        self._record.hello = Hello("nonce", parts.PROTOCOL, 1, Inventory(cpus * 1000, 1 << 40))
        self._producer = producer
        self._outbox = []
        self._taken = 0
        self.sent_at = 0.0

    def handle_orders(self, orders):
        record = self._record
        if orders.taken > self._taken:
            del self._outbox[: orders.taken - self._taken]
            self._taken = orders.taken
        if orders.sync:
            record.hello, record.timeline = None, orders.timeline
            known = {report.job for report in self._outbox}
            starts = [rank.start for rank in orders.sync.ranks if rank.start.job not in known]
        elif record.hello is None and orders.number - len(orders.orders) == record.obeyed:
            starts = [order for order in orders.orders if isinstance(order, Start)]
        else:
            return
        record.obeyed = orders.number
        sent = len(self._outbox)
        for start in starts:
            rank = start.job, start.attempt, start.rank
            ended = RankEnded(*rank, "exit", 0, outputs=OutputSize(0, 0))
            self._outbox += TaskStarted(*rank, 0), TaskEnded(*rank, 0, 0, 0.0), ended
        if starts:
            self.send(sent)

    def send(self, skipping=0):
        self._record.first, self._record.reports = self._taken + 1 + skipping, self._outbox[skipping:]
        self._producer.send(REPORTS, codec.encode(self._record))
        self.sent_at = time.monotonic()


def serve(kafka, count, cpus, stop: Event):
    with Producer(kafka) as producer, Tail(kafka, ORDERS, "end") as tail:
        nodes = {f"n{number}".encode(): StandIn(f"n{number}", cpus, producer) for number in range(count)}
        unpacker, beat_at = parts.Unpacker(Dispatch), 0.0
        while not stop.is_set():
            for record in tail.read():
                dispatch = unpacker.feed(record.value)
                if isinstance(dispatch, Orders):
                    nodes[record.key].handle_orders(dispatch)
                elif isinstance(dispatch, Claimed) and record.partition == 0:
                    for node in nodes.values():
                        node.send()
            if (now := time.monotonic()) > beat_at:
                beat_at = now + 0.5
                for node in nodes.values():
                    if now - node.sent_at > HEARTBEAT_SECONDS:
                        node.send()
