"""An idempotent Kafka producer, with a background thread that serves its delivery callbacks."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, Self

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Message

from rota.config.kafka import KafkaSettings
from rota.streams.kafka.admin import explained
from rota.streams.kafka.config import producer_config
from rota.streams.kafka.errors import KafkaProblem, KafkaUnreachable, explain
from rota.streams.kafka.signatures import HEADER, sign

log = logging.getLogger(__name__)

OnDelivery = Callable[[int | KafkaProblem], None]

_POLL_SECONDS = 0.2
_IDLE_SECONDS = 5.0
"""How often an idle producer is polled. With no record in flight, polling only collects errors."""


class Producer:
    """Sends records, in order for each key. It is thread-safe, and its constructor never blocks."""

    def __init__(
        self, kafka: KafkaSettings, *, delivery_timeout_s: float = 30.0, signer: tuple[str, str] | None = None
    ) -> None:
        """With `signer`, a node's name and key, every record is signed."""
        self._kafka = kafka
        self._signer = signer
        self._config = {**producer_config(kafka), "message.timeout.ms": int(delivery_timeout_s * 1000)}
        with explained(kafka):
            self._client = confluent_kafka.Producer(self._config)
        self._replacing = threading.Lock()
        self._closed = False
        self._needed = threading.Event()
        self._thread = threading.Thread(target=self._serve_reports, name="kafka-producer", daemon=True)
        self._thread.start()

    def send(
        self,
        topic: str,
        value: bytes | None,
        *,
        key: str | bytes | None = None,
        partition: int | None = None,
        headers: Mapping[str, str | bytes] | None = None,
        on_delivery: OnDelivery | None = None,
    ) -> None:
        """Queue a record for a topic such as `reports`. Never blocks, and never raises.

        `on_delivery` is called exactly once, with the record's offset or with why it was not confirmed:
        on the producer's thread, or before this returns if the queue is full. A record that was not
        confirmed may still have been written.
        """
        options: dict[str, Any] = {"key": key}
        if partition is not None:
            options["partition"] = partition
        if headers:
            options["headers"] = dict(headers)
        elif self._signer:
            options["headers"] = [(HEADER, sign(*self._signer, topic, value or b""))]
        if on_delivery:
            options["on_delivery"] = lambda error, message: self._report(on_delivery, error, message)
        client = self._client
        try:
            client.produce(self._kafka.topic(topic), value, **options)
            if not self._needed.is_set():
                self._needed.set()
            return
        except BufferError:
            problem: KafkaProblem = KafkaUnreachable(f"Kafka at {self._kafka.servers} is too far behind.")
        except KafkaException as failure:
            problem = explain(self._kafka, failure.args[0])
            if failure.args[0].code() == KafkaError._FATAL:
                self._replace(client)
        if on_delivery:
            on_delivery(problem)
        else:
            log.warning("A record for %s was dropped: %s", topic, problem)

    def submit(self, topic: str, value: bytes | None, *, key: str | bytes | None = None) -> Future[int]:
        """Send a record. The future gives its offset, or raises KafkaProblem."""
        future: Future[int] = Future()
        future.set_running_or_notify_cancel()

        def resolve(outcome: int | KafkaProblem) -> None:
            if isinstance(outcome, KafkaProblem):
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

        self.send(topic, value, key=key, on_delivery=resolve)
        return future

    async def deliver(self, topic: str, value: bytes | None, *, key: str | bytes | None = None) -> int:
        """Send a record, and wait on the event loop for its offset."""
        return await asyncio.wrap_future(self.submit(topic, value, key=key))

    @property
    def pending(self) -> int:
        """How many records still await their delivery report."""
        return len(self._client)

    def flush(self, timeout_s: float = 10.0) -> bool:
        """Block until every record has its delivery report, or until the timeout. True if none is left."""
        return self._client.flush(timeout_s) == 0

    def close(self, timeout_s: float = 2.0) -> None:
        """Flush, then fail the records that remain. With a timeout of 0, nothing that is still queued is sent."""
        self._closed = True
        self._needed.set()
        if timeout_s == 0 or not self.flush(timeout_s):
            self._client.purge()
        self._thread.join()
        self._client.poll(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _report(self, on_delivery: OnDelivery, error: KafkaError | None, message: Message) -> None:
        offset = message.offset()
        try:
            if error is not None:
                on_delivery(explain(self._kafka, error))
            elif offset is None or offset < 0:
                on_delivery(KafkaUnreachable("Kafka took a repeated record without saying where it is."))
            else:
                on_delivery(offset)
        except Exception:
            log.exception("A delivery callback failed")

    def _serve_reports(self) -> None:
        # Connect now. Otherwise librdkafka fetches its producer id only on a timer, half a second later.
        with contextlib.suppress(KafkaException):
            self._client.list_topics(timeout=_POLL_SECONDS)
        while not self._closed:
            self._needed.clear()
            client = self._client
            try:
                if not (len(client) or self._closed or self._needed.wait(_IDLE_SECONDS)):
                    client.poll(0)
                elif not self._closed:
                    client.poll(_POLL_SECONDS)
            except (KafkaException, SystemError):
                log.exception("The producer failed for good; starting another")
                self._replace(client)

    def _replace(self, failed: confluent_kafka.Producer) -> None:
        """Replace a failed client.

        An idempotent producer that lost its sequence, as after data loss, never recovers.
        """
        with self._replacing:
            if self._client is not failed:
                return
            self._client = confluent_kafka.Producer(self._config)
        failed.purge()
        failed.poll(0)
