"""How a role reaches Kafka, and what its topics are called."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from rota.config import Settings, about

Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]

_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):\d{1,5}")
_PREFIX = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class KafkaSettings(Settings, frozen=True, kw_only=True):
    """Settings for connecting to Kafka, and for naming and creating topics."""

    servers: Annotated[str, about("An existing Kafka to use, as HOST:PORT, several joined by commas.")] = (
        field(default="", name="kafka")
    )
    prefix: Annotated[str, about("The prefix of every topic's name, so that clusters can share a Kafka.")] = (
        field(default="rota", name="topic_prefix")
    )
    user: Annotated[str, about("The SASL user. Without one, SASL is off.")] = field(
        default="", name="kafka_user"
    )
    password: Annotated[str, about("The SASL password.", secret=True)] = field(
        default="", name="kafka_password"
    )
    mechanism: Annotated[Mechanism, about("The SASL mechanism.")] = field(
        default="PLAIN", name="kafka_mechanism"
    )
    tls: Annotated[bool, about("Use TLS for Kafka, trusting the system's authorities.")] = field(
        default=False, name="kafka_tls"
    )
    authority: Annotated[Path | None, about("Use TLS for Kafka, trusting this PEM file instead.")] = field(
        default=None, name="kafka_authority"
    )
    replication: Annotated[
        Annotated[int, Meta(ge=1)] | None,
        about("The replication factor of new topics. Default: one for each broker, up to 3."),
    ] = None
    partitions: Annotated[int, about("Partitions of each new keyed topic."), Meta(ge=1, le=1024)] = 4

    def __post_init__(self) -> None:
        if self.servers and not all(_SERVER.fullmatch(server) for server in self.server_list):
            raise ValueError(f"kafka is {self.servers!r}; write HOST:PORT, several joined by commas")
        if not _PREFIX.fullmatch(self.prefix):
            raise ValueError(f"topic_prefix is {self.prefix!r}; use up to 100 letters, digits, '.', '_', '-'")
        if self.user and not self.password:
            raise ValueError("kafka_user has no password; set ROTA_KAFKA_PASSWORD")

    def __repr__(self) -> str:
        return f"KafkaSettings({self.user}@{self.servers}, prefix={self.prefix!r})"

    @property
    def server_list(self) -> list[str]:
        return [server.strip() for server in self.servers.split(",")]

    @property
    def encrypted(self) -> bool:
        return self.tls or self.authority is not None

    def topic(self, name: str) -> str:
        """The full name of a topic such as `journal`."""
        return f"{self.prefix}.{name}"

    def group(self, name: str) -> str:
        """The full name of a consumer group. The embedded broker's ACLs let only servers join groups with
        this prefix.
        """
        return f"{self.prefix}.{name}"
