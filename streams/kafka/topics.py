"""Rota's topics: their retention, their creation, and checks that refuse settings which could lose the journal."""

from collections.abc import Mapping
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.cimpl import NewTopic

from rota.config.kafka import KafkaSettings
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaRefused

JOURNAL = "journal"
COMMANDS = "commands"
REPORTS = "reports"
ORDERS = "orders"
RESOURCES = "resources"
RESOURCES_LATEST = "resources.latest"
LOGS = "logs"
EVENTS = "events"
SNAPSHOTS = "snapshots"

MAX_REPLICATION = 3
# The journal's retention.bytes has this value while a restore fills it. No server starts on such a journal, so none
# can mistake a partial history for the whole.
RESTORING = str(2**63 - 1)
_OPTIONAL_SETTINGS = ("segment.bytes", "segment.ms", "flush.messages", "unclean.leader.election.enable")
_HOUR_MS = 3_600_000
_DAY_MS = 24 * _HOUR_MS
_MIB = 1 << 20
_GIB = 1 << 30


class Plan(NamedTuple):
    """A topic's partitioning and retention. `size_bytes` is for all its partitions together."""

    keyed: bool
    kept_ms: int = -1
    size_bytes: int = -1
    compacted: bool = False


PLANS = {
    JOURNAL: Plan(keyed=False),
    COMMANDS: Plan(keyed=False, kept_ms=6 * _HOUR_MS, size_bytes=_GIB),
    REPORTS: Plan(keyed=False, kept_ms=6 * _HOUR_MS, size_bytes=_GIB),
    ORDERS: Plan(keyed=True, kept_ms=6 * _HOUR_MS, size_bytes=_GIB),
    RESOURCES: Plan(keyed=True, kept_ms=7 * _DAY_MS, size_bytes=8 * _GIB),
    RESOURCES_LATEST: Plan(keyed=True, compacted=True),
    LOGS: Plan(keyed=True, kept_ms=7 * _DAY_MS, size_bytes=16 * _GIB),
    EVENTS: Plan(keyed=True, kept_ms=30 * _DAY_MS, size_bytes=8 * _GIB),
    SNAPSHOTS: Plan(keyed=False, compacted=True),
}


def ensure_topics(kafka: KafkaSettings, timeout_s: float = 30.0) -> None:
    """Create the topics that are missing, and check the rest. Several servers may do this at once."""
    admin = Admin(kafka, timeout_s)
    present = admin.metadata().topics
    if missing := [topic for topic in PLANS if kafka.topic(topic) not in present]:
        create_topics(admin, missing)
    _check_partitions(kafka, {topic: len(admin.partitions(topic)) for topic in PLANS})
    _check_journal(admin)


def _topic_config(topic: str, partitions: int, replication: int) -> dict[str, str]:
    plan = PLANS[topic]
    config = {
        "cleanup.policy": "compact" if plan.compacted else "delete",
        "min.insync.replicas": "2" if replication >= 3 else "1",
        "unclean.leader.election.enable": "false",
        # A node's clock may be wrong, and retention and reading from a time both go by timestamps.
        "message.timestamp.type": "LogAppendTime",
    }
    if not plan.compacted:
        share = partitions if plan.keyed else 1
        config["retention.ms"] = str(plan.kept_ms)
        config["retention.bytes"] = str(plan.size_bytes // share if plan.size_bytes > 0 else -1)
    if topic != JOURNAL:
        # Kafka deletes and compacts only whole, closed segments.
        config["segment.bytes"] = str(16 * _MIB if plan.compacted else 64 * _MIB)
        config["segment.ms"] = str(_HOUR_MS if plan.kept_ms < _DAY_MS else _DAY_MS)
    elif replication == 1:
        config["flush.messages"] = "1"  # there is no second copy to survive a power cut
    return config


def create_topics(admin: Admin, topics: list[str], overrides: Mapping[str, str] | None = None) -> None:
    """A hosted Kafka may refuse the settings that only tune a topic. Such a topic is created without them."""
    kafka = admin.kafka
    replication = kafka.replication or min(len(admin.metadata().brokers), MAX_REPLICATION)
    configs = {
        topic: {**_topic_config(topic, kafka.partitions, replication), **(overrides or {})}
        for topic in topics
    }
    failed = _create(admin, configs, replication)
    plain = {
        topic: {key: value for key, value in configs[topic].items() if key not in _OPTIONAL_SETTINGS}
        for topic, error in failed.items()
        if error.code() in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG)
    }
    if plain:
        failed = {topic: failed[topic] for topic in failed.keys() - plain} | _create(
            admin, plain, replication
        )
    for topic, error in failed.items():
        raise KafkaRefused(
            f"Kafka at {kafka.servers} would not create {kafka.topic(topic)}: {error.str().rstrip('.')}; "
            "check `replication`, `partitions` and the user's rights, or create the topic yourself."
        )


def _create(admin: Admin, configs: dict[str, dict[str, str]], replication: int) -> dict[str, KafkaError]:
    """Create topics, and return the error of each that is still missing."""
    kafka, failed = admin.kafka, {}
    wanted = [
        NewTopic(
            kafka.topic(topic), kafka.partitions if PLANS[topic].keyed else 1, replication, config=config
        )
        for topic, config in configs.items()
    ]
    answers = admin.client.create_topics(wanted, request_timeout=admin.timeout_s)
    for topic in configs:
        try:
            answers[kafka.topic(topic)].result()
        except KafkaException as failure:
            if failure.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                failed[topic] = failure.args[0]
    return failed


def _check_partitions(kafka: KafkaSettings, counts: dict[str, int]) -> None:
    for topic, plan in PLANS.items():
        if not plan.keyed and counts[topic] != 1:
            raise KafkaRefused(
                f"{kafka.topic(topic)} has {counts[topic]} partitions, so its records have no one order; "
                "create it with one, or choose another topic_prefix."
            )
    if counts[RESOURCES] != counts[RESOURCES_LATEST]:
        raise KafkaRefused(
            f"{kafka.topic(RESOURCES_LATEST)} needs as many partitions as {kafka.topic(RESOURCES)}; "
            "add partitions to the one with fewer."
        )


def _check_journal(admin: Admin) -> None:
    name = admin.kafka.topic(JOURNAL)
    config = admin.topic_config(JOURNAL)
    if config["retention.bytes"] == RESTORING:
        raise KafkaRefused(
            f"A restore into {name} has not finished; wait for it, or run `rota restore` again."
        )
    safe = {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "unclean.leader.election.enable": "false",
    }
    for key, wanted in safe.items():
        if config.get(key, wanted) != wanted:  # Redpanda leaves out the settings that it has no use for
            raise KafkaRefused(
                f"{name} has {key}={config[key]}, which would lose history; set it to {wanted}."
            )
    copies = len(admin.metadata(name).topics[name].partitions[0].replicas)
    if copies >= 3 and int(config.get("min.insync.replicas", 2)) < 2:
        raise KafkaRefused(
            f"{name} has min.insync.replicas=1, so losing one broker could lose history; set it to 2."
        )
