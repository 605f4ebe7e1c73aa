"""Kafka metadata requests: brokers, partitions, topic settings and offsets."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ClusterMetadata, ConfigResource, OffsetSpec, ResourceType

from rota.config.kafka import KafkaSettings
from rota.streams.kafka.config import client_config
from rota.streams.kafka.errors import KafkaRefused, KafkaUnreachable, explain

TIMEOUT_SECONDS = 10.0
_TRY_SECONDS = 0.5
_PAUSE_SECONDS = 0.05

T = TypeVar("T")


@contextmanager
def explained(kafka: KafkaSettings) -> Iterator[None]:
    """Convert confluent-kafka's exceptions to KafkaProblem, whose message gives the cause and the fix."""
    try:
        yield
    except KafkaException as failure:
        raise explain(kafka, failure.args[0]) from None


class Admin:
    """A connection for metadata. Every call blocks for at most `timeout_s`, and may be made from any thread.

    It is separate from any consumer's connection, where a request would queue behind a long-polling fetch.
    """

    def __init__(self, kafka: KafkaSettings, timeout_s: float = TIMEOUT_SECONDS) -> None:
        self.kafka = kafka
        self.timeout_s = timeout_s
        self._errors: list[KafkaError] = []
        self._has_connected = False
        with explained(kafka):
            self.client = AdminClient(client_config(kafka, self._errors.append))

    def metadata(self, topic: str | None = None) -> ClusterMetadata:
        """The brokers and topics. Wrong credentials raise at once, an absent broker after the timeout."""
        deadline = time.monotonic() + self.timeout_s
        try_s = _TRY_SECONDS
        if self._has_connected:
            # Discard errors that queued up since the last call, perhaps weeks ago. An old failed login may not apply
            # now.
            self._drain_errors()
        while True:
            try:
                found: ClusterMetadata = self.client.list_topics(topic, timeout=try_s)
            except KafkaException as failure:
                self._raise_refusal()
                if (left_s := deadline - time.monotonic()) <= 0:
                    raise explain(self.kafka, failure.args[0]) from None
                try_s = min(try_s * 1.5, left_s + _PAUSE_SECONDS)
            else:
                self._has_connected = True
                return found

    def partitions(self, topic: str) -> list[int]:
        """The partitions of a topic such as `orders`, once each has a leader."""
        name = self.kafka.topic(topic)
        deadline = time.monotonic() + self.timeout_s
        while True:
            found = self.metadata(name).topics[name]
            if found.error is None and all(part.leader >= 0 for part in found.partitions.values()):
                return sorted(found.partitions)
            if found.error is not None and found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise explain(self.kafka, found.error)
            if time.monotonic() > deadline:
                raise KafkaUnreachable(
                    f"The topic {name} is missing or has no leader on {self.kafka.servers}; "
                    "start a processor, which creates it, or check topic_prefix."
                )
            time.sleep(_PAUSE_SECONDS)

    def topic_config(self, topic: str) -> dict[str, str]:
        """Only the retention and the cleanup policy are certain to be there: some brokers leave other settings out."""
        resource = ConfigResource(ResourceType.TOPIC, self.kafka.topic(topic))

        def request() -> dict[str, str]:
            answer = self.client.describe_configs([resource], request_timeout=self.timeout_s)[resource]
            return {key: entry.value for key, entry in self.result(answer).items() if entry.value is not None}

        return self._retry(request)

    def first_offsets(self, topic: str) -> dict[int, int]:
        """For each partition, the offset of its oldest record."""
        return self._retry(lambda: self._known(topic, self._offsets(topic, OffsetSpec.earliest())))

    def end_offsets(self, topic: str) -> dict[int, int]:
        """For each partition, the offset that its next record will get."""
        return self._retry(lambda: self._known(topic, self._offsets(topic, OffsetSpec.latest())))

    def offsets_at(self, topic: str, time_s: float) -> dict[int, int]:
        """For each partition, the first offset written at or after a Unix time, or else its end."""
        ends = self.end_offsets(topic)
        found = self._retry(
            lambda: self._offsets(topic, OffsetSpec.for_timestamp(max(0, int(time_s * 1000))))
        )
        return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}

    def _offsets(self, topic: str, spec: Any) -> dict[int, int]:
        asked = {TopicPartition(self.kafka.topic(topic), part): spec for part in self.partitions(topic)}
        answers = self.client.list_offsets(asked, request_timeout=self.timeout_s)
        return {part.partition: self.result(answer).offset for part, answer in answers.items()}

    def _known(self, topic: str, offsets: dict[int, int]) -> dict[int, int]:
        """Refuse a negative offset, which stands for none. A reader would take it to mean that it has caught up."""
        if min(offsets.values()) < 0:
            raise KafkaUnreachable(
                f"Kafka at {self.kafka.servers} gave no offset for {self.kafka.topic(topic)}; check its brokers."
            )
        return offsets

    def result(self, answer: "Future[T]") -> T:
        """Wait for an answer, without relying on librdkafka to time its request out."""
        try:
            return answer.result(self.timeout_s + _TRY_SECONDS)
        except TimeoutError:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None

    def _retry(self, request: Callable[[], T]) -> T:
        """Retry a request until the timeout. A topic that is new, or is changing leaders, fails requests briefly."""
        deadline = time.monotonic() + self.timeout_s
        while True:
            try:
                with explained(self.kafka):
                    return request()
            except KafkaUnreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_PAUSE_SECONDS)

    def _drain_errors(self) -> list[KafkaError]:
        self.client.poll(0)
        errors = self._errors.copy()
        self._errors.clear()
        return errors

    def _raise_refusal(self) -> None:
        for error in self._drain_errors():
            if isinstance(problem := explain(self.kafka, error), KafkaRefused):
                raise problem from None
