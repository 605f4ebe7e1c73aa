"""How much of the brokers' disks each topic takes. librdkafka lacks this request, so it is sent with aiokafka."""

import asyncio
import logging
from collections import Counter
from typing import Any

from aiokafka.conn import create_conn
from aiokafka.errors import KafkaError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Int64, Schema, String

from rota.config.kafka import KafkaSettings
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.aiokafka_security import TokenProvider, tls_context
from rota.streams.kafka.config import security_protocol
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.topics import PLANS

TIMEOUT_SECONDS = 5.0
_DESCRIBE_LOG_DIRS = 35

logging.getLogger("aiokafka.conn").setLevel(
    logging.ERROR
)  # it warns at each login without TLS, even on loopback


class _LogDirs(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = _DESCRIBE_LOG_DIRS, 1
    _PARTITIONS = Array(("index", Int32), ("size", Int64), ("lag", Int64), ("is_future", Boolean))
    _TOPICS = Array(("name", String("utf-8")), ("partitions", _PARTITIONS))
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("folders", Array(("error_code", Int16), ("path", String("utf-8")), ("topics", _TOPICS))),
    )


class _DescribeLogDirsV1(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = _DESCRIBE_LOG_DIRS, 1, _LogDirs
    SCHEMA = Schema(("topics", Array(("name", String("utf-8")), ("partitions", Array(Int32)))))


class _DescribeLogDirs(Request[_DescribeLogDirsV1]):  # type: ignore[misc]
    API_KEY = _DESCRIBE_LOG_DIRS

    def __init__(self, topics: list[tuple[str, list[int]]]) -> None:
        self._topics = topics

    def build(self, request_struct_class: Any) -> Any:
        return request_struct_class(self._topics)


async def topic_bytes(kafka: KafkaSettings) -> Counter[str] | None:
    """The bytes of all replicas, by topic without its prefix. None if a broker is away, or will not say."""
    names = {kafka.topic(topic): topic for topic in PLANS}
    sizes: Counter[str] = Counter()
    try:
        cluster = await asyncio.to_thread(lambda: Admin(kafka, TIMEOUT_SECONDS).metadata())
        asked = [(name, list(cluster.topics[name].partitions)) for name in names if name in cluster.topics]
        for broker in cluster.brokers.values():
            async with asyncio.timeout(TIMEOUT_SECONDS):
                answer = await _ask(kafka, broker.host, broker.port, _DescribeLogDirs(asked))
            for _, _, topics in answer.folders:
                for name, partitions in topics:
                    sizes[names.get(name, name)] += sum(size for _, size, _, _ in partitions)
    except (KafkaProblem, KafkaError, OSError):
        return None
    return sizes or None  # a broker answers a user without the right with an empty list


async def _ask(kafka: KafkaSettings, host: str | None, port: int, request: _DescribeLogDirs) -> Any:
    connection = await create_conn(
        host,
        port,
        client_id="rota",
        ssl_context=tls_context(kafka),
        security_protocol=security_protocol(kafka),
        sasl_mechanism=kafka.mechanism if kafka.user else None,
        sasl_plain_username=kafka.user,
        sasl_plain_password=kafka.password,
        sasl_oauth_token_provider=TokenProvider(kafka),
    )
    try:
        return await connection.send(request)
    finally:
        connection.close()
