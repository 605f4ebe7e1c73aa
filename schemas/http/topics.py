"""The answers of `rota topics`. What Kafka or a reader did not say is None."""

from typing import Any

from msgspec import Struct

DEFAULT_LAST = 10
MAX_LAST = 10_000


class Reader(Struct):
    """How far one of Rota's readers is behind, in `records`, `facts`, `orders` or `seconds`."""

    name: str
    behind: int | None
    unit: str


class Topic(Struct, kw_only=True):
    """One topic, as Kafka describes it."""

    name: str
    size: int | None
    """The bytes on the brokers' disks, with all replicas."""
    records: int | None
    """None for a compacted topic, whose offsets do not tell."""
    records_per_second: float
    """Over the last minute."""
    retention: float | None
    """How many seconds records are kept for. None if there is no limit."""
    retention_size: int | None
    """The bytes, in all partitions, past which old records go. None if there is no limit."""
    compacted: bool
    partitions: int
    replicas: int
    in_sync: int
    """The fewest replicas in sync that a partition has."""
    readers: list[Reader]


class TailStart(Struct, tag="start"):
    """The first message of a tail: for each partition, the offset from which its records come."""

    offsets: dict[int, int]


class TopicRecord(Struct, tag="record", kw_only=True):
    """One message of a topic. If it travelled in several `parts`, `offset` and `time` are those of the last."""

    topic: str
    partition: int
    offset: int
    time: str
    key: str | None
    size: int
    parts: int = 1
    status: str = "ok"
    """Else `malformed`, `incomplete`, `unreadable`, `deleted`, or in the journal `fenced`, `repeated` or `unknown`."""
    note: str = ""
    """Why it has that status, or no `value`."""
    encrypted: bool = False
    signer: str | None = None
    """Whom the record's signature names: a node, or `*` for the leader."""
    verified: bool = False
    """Whether the signature is that signer's."""
    value: Any = None
