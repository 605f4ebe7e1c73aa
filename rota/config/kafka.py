"""How a role reaches Kafka, and what its topics are called."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from rota.config import Settings, about

Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]

_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):\d{1,5}")
_EXTENSIONS = r"[A-Za-z]+=[^,\s]+(,[A-Za-z]+=[^,\s]+)*"
_PREFIX = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")


class KafkaSettings(Settings, frozen=True, kw_only=True):
    """Settings for connecting to Kafka, and for naming and creating topics."""

    servers: Annotated[str, about("An existing Kafka to use, as HOST:PORT, several joined by commas.")] = (
        field(default="", name="kafka")
    )
    prefix: Annotated[str, about("The prefix of every topic's name, so that clusters can share a Kafka.")] = (
        field(default="rota", name="topic_prefix")
    )
    user: Annotated[str, about("The SASL user, or OAuth's client id. Without one, SASL is off.")] = field(
        default="", name="kafka_user"
    )
    password: Annotated[str, about("The SASL password, or OAuth's client secret.", secret=True)] = field(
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
    certificate: Annotated[
        Path | None, about("A PEM file with a client certificate for Kafka, which implies TLS.")
    ] = field(default=None, name="kafka_certificate")
    key: Annotated[Path | None, about("The PEM file of that certificate's key, if it is in another.")] = (
        field(default=None, name="kafka_key")
    )
    token_url: Annotated[
        str, about("For OAUTHBEARER: the endpoint that gives tokens for client credentials.")
    ] = field(default="", name="kafka_token_url")
    token_scope: Annotated[str, about("For OAUTHBEARER: the scope to ask for.")] = field(
        default="", name="kafka_token_scope"
    )
    token_extensions: Annotated[
        str, about("For OAUTHBEARER: SASL extensions, as KEY=VALUE joined by commas.")
    ] = field(default="", name="kafka_token_extensions")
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
        if self.key and not self.certificate:
            raise ValueError("kafka_key has no certificate; set kafka_certificate")
        if self.mechanism == "OAUTHBEARER" and not (
            self.user and self.token_url.startswith(("https://", "http://"))
        ):
            raise ValueError("OAUTHBEARER needs the client's id as kafka_user, and a URL as kafka_token_url")
        if self.token_url and self.mechanism != "OAUTHBEARER":
            raise ValueError("kafka_token_url is for OAuth; set kafka_mechanism to OAUTHBEARER")
        if self.token_extensions and not re.fullmatch(_EXTENSIONS, self.token_extensions):
            raise ValueError("kafka_token_extensions is not like logicalCluster=lkc-1,identityPoolId=pool-2")

    def __repr__(self) -> str:
        return f"KafkaSettings({self.user}@{self.servers}, prefix={self.prefix!r})"

    @property
    def server_list(self) -> list[str]:
        return [server.strip() for server in self.servers.split(",")]

    @property
    def encrypted(self) -> bool:
        return self.tls or self.authority is not None or self.certificate is not None

    def topic(self, name: str) -> str:
        """The full name of a topic such as `journal`."""
        return f"{self.prefix}.{name}"

    def group(self, name: str) -> str:
        """The full name of a consumer group. The embedded broker's ACLs let only servers join groups with
        this prefix.
        """
        return f"{self.prefix}.{name}"
