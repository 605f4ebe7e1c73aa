"""Settings of `rota up`, of Rota's own Kafka brokers, and of the credentials given to nodes that join."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from rota.config import Settings, about

_HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?")


HeapSetting = Annotated[int, about("The most heap that a broker of Rota's own may use."), Meta(ge=128)]


class UpSettings(Settings, frozen=True, kw_only=True):
    """Settings of `rota up` itself: its network address, its embedded broker, and whether it runs an agent."""

    listen: Annotated[
        str | None, about("Accept other machines on this address, such as 0.0.0.0. Turns on TLS.")
    ] = None
    advertise: Annotated[
        str | None,
        about("The name by which others reach this machine. Default: the address that it listens on."),
    ] = None
    tls_authority: Annotated[
        Path | None, about("The PEM file of the authority that signed tls_certificate, if it is private.")
    ] = None
    broker_port: Annotated[
        int,
        about("Where other machines reach the embedded Kafka. 0 picks a port and keeps it."),
        Meta(ge=0, le=65535),
    ] = 0
    broker_heap_mb: HeapSetting = 512
    no_agent: Annotated[bool, about("Run no jobs on this machine.")] = False

    def __post_init__(self) -> None:
        for key, host in (("listen", self.listen), ("advertise", self.advertise)):
            if host is not None and not is_host(host):
                raise ValueError(f"{key} is {host!r}; give an address or a host name, and the port as --port")


class BrokerSettings(Settings, frozen=True, kw_only=True):
    """Settings of the replicated Kafka brokers that `rota broker` runs."""

    own_brokers: Annotated[
        bool, about("The servers in `kafka` run `rota broker`, so Rota manages their users and ACLs.")
    ] = False
    broker_dir: Annotated[
        Path | None, about("The folder for a broker's data. Default: broker-N in ROTA_HOME.")
    ] = None
    broker_listen: Annotated[str, about("The address that a broker binds. Default: its own in `kafka`.")] = ""
    broker_heap_mb: HeapSetting = 512


class JoinSettings(Settings, frozen=True, kw_only=True):
    """The Kafka settings that a gateway gives to nodes that join."""

    agent_kafka: Annotated[str, about("Where nodes reach Kafka, if not where the servers do.")] = ""
    agent_kafka_user: Annotated[str, about("The SASL user that nodes are given.")] = ""
    agent_kafka_password: Annotated[str, about("The password of agent_kafka_user.", secret=True)] = ""
    agent_kafka_tls: Annotated[bool, about("Nodes use TLS for Kafka, even if the servers do not.")] = False
    agent_kafka_authority: Annotated[
        Path | None, about("The authority that nodes trust for Kafka, if not kafka_authority.")
    ] = None
    node_kafka_users: Annotated[
        bool, about("Create a SCRAM user for each node in an existing Kafka, as on Rota's own brokers.")
    ] = False

    def __post_init__(self) -> None:
        if self.agent_kafka_user and not self.agent_kafka_password:
            raise ValueError("agent_kafka_user has no password; set ROTA_AGENT_KAFKA_PASSWORD")

    def __repr__(self) -> str:
        return f"JoinSettings({self.agent_kafka_user}@{self.agent_kafka})"


def is_host(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return _HOST_NAME.fullmatch(text) is not None
    return True
