"""Check the settings of Rota's topics, which an admin of Kafka can change at any time, and of the connection."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rota.config.kafka import KafkaSettings
from rota.schemas.base.units import format_duration, listed, plural
from rota.schemas.http.doctor import Finding, Severity
from rota.sdk.failures import is_loopback
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.config import MAX_REQUEST_BYTES
from rota.streams.kafka.topics import JOURNAL, MAX_REPLICATION, PLANS

TIMEOUT_SECONDS = 4.0


class Topic(NamedTuple):
    """A topic as Kafka describes it."""

    config: dict[str, str]
    copies: int
    """The fewest replicas that a partition has."""
    lagging: bool
    """Whether a replica is out of sync."""


class Survey(NamedTuple):
    """The brokers' addresses, and those of Rota's topics that exist."""

    brokers: list[tuple[str, int]]
    topics: dict[str, Topic]

    def is_stamped(self, topic: str) -> bool:
        """Whether the topic's records carry the broker's time, and not their writer's."""
        return topic in self.topics and self.topics[topic].config["message.timestamp.type"] == "LogAppendTime"


class _Fault(NamedTuple):
    """What is wrong with a topic. `text` and `fix` do not name it, so that topics with one fault share a finding."""

    severity: Severity
    code: str
    text: str
    fix: str


def survey(kafka: KafkaSettings) -> Survey:
    """Blocks. Raises KafkaProblem."""
    admin = Admin(kafka, TIMEOUT_SECONDS)
    metadata, topics = admin.metadata(), {}
    for topic in PLANS:
        if (found := metadata.topics.get(kafka.topic(topic))) and (parts := found.partitions.values()):
            copies = min(len(part.replicas) for part in parts)
            lagging = any(len(part.isrs) < len(part.replicas) for part in parts)
            topics[topic] = Topic(admin.topic_config(topic), copies, lagging)
    return Survey([(str(broker.host), broker.port) for broker in metadata.brokers.values()], topics)


def findings(kafka: KafkaSettings, surveyed: Survey) -> list[Finding]:
    topics_by_fault = defaultdict(list)
    wanted_copies = kafka.replication or min(len(surveyed.brokers), MAX_REPLICATION)
    for topic in PLANS:
        for fault in _faults(topic, surveyed, wanted_copies):
            topics_by_fault[fault].append(kafka.topic(topic))
    found = [
        Finding("kafka", fault.severity, fault.code, f"{listed(names)}: {fault.text}.", fault.fix)
        for fault, names in topics_by_fault.items()
    ]
    found += _connection_findings(kafka)
    if found:
        return found
    copies = plural(surveyed.topics[JOURNAL].copies, "replica")
    message = (
        f"{len(surveyed.topics)} topics have safe settings, on {plural(len(surveyed.brokers), 'broker')}."
    )
    return [Finding("kafka", "ok", "kafka", f"{message} The journal has {copies}.")]


def _faults(name: str, surveyed: Survey, wanted_copies: int) -> Iterator[_Fault]:
    if (topic := surveyed.topics.get(name)) is None:
        yield _Fault("error", "topic_missing", "not in Kafka", "Start a processor, or check topic_prefix.")
        return
    yield from _setting_faults(name, topic)
    if topic.copies < wanted_copies:
        text = f"{plural(topic.copies, 'replica')}, where there should be {wanted_copies}"
        yield _Fault("warning", "few_replicas", text, "Add replicas with kafka-reassign-partitions.sh.")
    if topic.lagging:
        yield _Fault("warning", "replica_behind", "a replica is out of sync", "Check the brokers' logs.")


def _setting_faults(name: str, topic: Topic) -> Iterator[_Fault]:
    plan, config, is_journal = PLANS[name], topic.config, name == JOURNAL

    def fault(severity: Severity, key: str, wanted: object, harm: str) -> _Fault:
        command = (
            f"kafka-configs.sh --bootstrap-server BROKER --alter --topic TOPIC --add-config {key}={wanted}"
        )
        return _Fault(severity, "topic_setting", f"{key} is {config[key]}, so {harm}", f"Run `{command}`.")

    loss: Severity = "error" if is_journal else "warning"
    harm = "history can be lost" if is_journal else "records can be lost"
    if config["cleanup.policy"] != (policy := "compact" if plan.compacted else "delete"):
        yield fault(loss, "cleanup.policy", policy, harm)
    if config.get("unclean.leader.election.enable", "false") != "false":
        yield fault(loss, "unclean.leader.election.enable", "false", harm)
    if config.get("message.timestamp.type", "LogAppendTime") != "LogAppendTime":
        yield fault("warning", "message.timestamp.type", "LogAppendTime", "a wrong clock misdates records")
    if int(config.get("max.message.bytes", MAX_REQUEST_BYTES)) < MAX_REQUEST_BYTES:
        yield fault("error", "max.message.bytes", MAX_REQUEST_BYTES, "large records are refused")
    in_sync = int(config.get("min.insync.replicas", max(1, topic.copies - 1)))
    if topic.copies >= MAX_REPLICATION and in_sync < 2:
        yield fault(loss, "min.insync.replicas", 2, f"{harm} with one broker")
    elif in_sync > max(1, topic.copies - 1):
        wanted = max(1, topic.copies - 1)
        yield fault(
            "warning", "min.insync.replicas", wanted, "writes need more replicas than can be relied on"
        )
    kept_ms, kept_bytes = int(config["retention.ms"]), int(config["retention.bytes"])
    if is_journal:
        for key in ("retention.ms", "retention.bytes"):
            if config[key] != "-1":
                yield fault("error", key, -1, "Kafka deletes history")
        if topic.copies == 1 and config.get("flush.messages", "1") != "1":
            yield fault("warning", "flush.messages", 1, "a power cut can lose the only copy's last facts")
    elif plan.kept_ms > 0 and kept_ms < 0 and kept_bytes < 0:
        yield fault("warning", "retention.ms", plan.kept_ms, "it grows until the disk is full")
    elif 0 <= kept_ms < plan.kept_ms:
        early = f"records go before the {format_duration(plan.kept_ms / 1000)} that readers expect"
        yield fault("warning", "retention.ms", plan.kept_ms, early)


def _connection_findings(kafka: KafkaSettings) -> Iterator[Finding]:
    if not (kafka.user or kafka.certificate):
        yield Finding(
            "kafka",
            "warning",
            "kafka_open",
            "Kafka asks for no password, so whoever reaches it, a job included, can act as an admin.",
            "Turn on SASL and ACLs in Kafka, and set kafka_user and agent_kafka_user.",
        )
    hosts = (server.rpartition(":")[0].strip("[]") for server in kafka.server_list)
    if not kafka.encrypted and not all(map(is_loopback, hosts)):
        message = "Kafka is reached over the network without TLS."
        fix = "Give the brokers a TLS listener, and set kafka_tls or kafka_authority."
        yield Finding("kafka", "warning", "kafka_plaintext", message, fix)
