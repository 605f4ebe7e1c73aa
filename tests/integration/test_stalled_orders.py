"""An agent whose Kafka client has silently stopped fetching gets its orders all the same."""

import queue
import threading

from rota.agents import main
from rota.schemas.base import codec
from rota.schemas.messages.orders import Claimed
from rota.streams.kafka import topics
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail


def test_a_stalled_client_is_replaced_and_no_order_is_lost(kafka, monkeypatch):
    monkeypatch.setattr(main, "ORDERS_SILENCE_SECONDS", 0.5)
    monkeypatch.setattr(main, "LONG_WAIT_SECONDS", 0.1)
    received, stop = queue.Queue(), threading.Event()
    with Tail(kafka, topics.ORDERS, "end", key="n1", lossy=True) as tail, Producer(kafka) as producer:
        tail._consumer.pause(tail._consumer.assignment())
        producer.submit(topics.ORDERS, codec.encode(Claimed(7)), key="n1").result(30)
        reader = threading.Thread(target=main._read_orders, args=(tail, None, stop, received.put))
        reader.start()
        try:
            assert received.get(timeout=30) == [Claimed(7)]
        finally:
            stop.set()
            reader.join()
