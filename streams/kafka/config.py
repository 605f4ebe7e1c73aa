"""librdkafka's settings, tuned for low latency and for little CPU use when idle."""

import logging
import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaError

from rota.config.kafka import KafkaSettings
from rota.streams.kafka.errors import KafkaRefused

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1_000_000
LAZY_MS = 250
LOG_EVERY_SECONDS = 30.0

# librdkafka requires a group id even of a consumer that never joins a group, and looks it up on the broker.
UNJOINED_GROUP = "rota-tail"

_quiet_until: dict[int, float] = {}


def security_protocol(kafka: KafkaSettings) -> str:
    transport = "SSL" if kafka.encrypted else "PLAINTEXT"
    return f"SASL_{transport}" if kafka.user else transport


def connection(kafka: KafkaSettings) -> dict[str, str]:
    """The brokers' addresses and the credentials: all that kcat or another librdkafka client needs."""
    config = {"bootstrap.servers": kafka.servers, "security.protocol": security_protocol(kafka)}
    if kafka.user:
        config["sasl.mechanisms"] = kafka.mechanism
    if kafka.token_url:
        oauth = {
            "method": "oidc",
            "client.id": kafka.user,
            "client.secret": kafka.password,
            "token.endpoint.url": kafka.token_url,
            "scope": kafka.token_scope,
            "extensions": kafka.token_extensions,
        }
        config |= {f"sasl.oauthbearer.{key}": value for key, value in oauth.items() if value}
    elif kafka.user:
        config["sasl.username"] = kafka.user
        config["sasl.password"] = kafka.password
    if kafka.authority:
        config["ssl.ca.location"] = str(kafka.authority)
    if kafka.certificate:
        config["ssl.certificate.location"] = str(kafka.certificate)
        config["ssl.key.location"] = str(kafka.key or kafka.certificate)
    if kafka.encrypted:
        config["ssl.endpoint.identification.algorithm"] = "https"
    return config


def client_config(
    kafka: KafkaSettings, on_error: Callable[[KafkaError], None] | None = None
) -> dict[str, Any]:
    for name, path in (
        ("authority", kafka.authority),
        ("certificate", kafka.certificate),
        ("key", kafka.key),
    ):
        if path and not path.is_file():
            raise KafkaRefused(f"{path} is missing; set kafka_{name} to a PEM file.")
    return {
        **connection(kafka),
        "client.id": "rota",
        "socket.nagle.disable": True,
        "socket.keepalive.enable": True,
        # The defaults leave a client away for up to 10 s after a broker is back, and wait
        # 30 s for a host that drops packets.
        "reconnect.backoff.ms": 50,
        "reconnect.backoff.max.ms": 1000,
        "socket.connection.setup.timeout.ms": 10_000,
        "socket.timeout.ms": 15_000,
        "retry.backoff.ms": 20,
        "allow.auto.create.topics": False,
        "enable.metrics.push": False,
        "log_level": 2,
        "error_cb": on_error or _log_error,
    }


def producer_config(kafka: KafkaSettings) -> dict[str, Any]:
    return {
        **client_config(kafka),
        "enable.idempotence": True,
        "acks": "all",
        "linger.ms": 0,
        "partitioner": "murmur2_random",  # as aiokafka and Java do
        "message.max.bytes": MAX_REQUEST_BYTES,
        "queue.buffering.max.kbytes": 64 * 1024,
    }


def consumer_config(kafka: KafkaSettings, *, partitions: int, lossy: bool, lazy: bool) -> dict[str, Any]:
    # The broker answers as soon as it has a record, so a long fetch wait adds no latency for a single partition. With
    # several, a partition that becomes fetchable must wait until the pending fetch has returned.
    wait_ms = 5000 if partitions == 1 else 1000 if lazy else 2000
    # A lazy reader pauses after each fetch that returned records, so it makes fewer, larger fetches.
    pace = {"queued.min.messages": 1, "fetch.queue.backoff.ms": LAZY_MS, "fetch.message.max.bytes": 4 << 20}
    return {
        **client_config(kafka),
        "group.id": UNJOINED_GROUP,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "auto.offset.reset": "earliest" if lossy else "error",
        "isolation.level": "read_uncommitted",
        "check.crcs": True,
        "fetch.wait.max.ms": wait_ms,
        "fetch.error.backoff.ms": 100,
        "fetch.queue.backoff.ms": 5,
        "fetch.max.bytes": 4 << 20,
        "queued.max.messages.kbytes": 8 * 1024,
        **(pace if lazy else {}),
    }


def _log_error(error: KafkaError) -> None:
    """Log an error, rate-limited. In an outage every client fails at every broker, several times a second."""
    now = time.monotonic()
    if error.code() != KafkaError._ALL_BROKERS_DOWN and now >= _quiet_until.get(error.code(), 0):
        _quiet_until[error.code()] = now + LOG_EVERY_SECONDS
        log.warning("Kafka: %s", error.str())
