"""Derive each role's settings from those of `rota up`, choosing ports, secrets and certificates."""

import contextlib
import getpass
import ipaddress
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from msgspec.structs import replace

from rota.config.agent import AgentSettings
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import load
from rota.config.processor import ProcessorSettings
from rota.config.up import JoinSettings, UpSettings
from rota.local import last_start
from rota.local.errors import LocalError
from rota.local.home import AGENT, SERVER, Home
from rota.local.kafka.broker import Broker, Listener
from rota.local.ports import LOOPBACK, address, free_port, is_free
from rota.schemas.base.ids import is_name
from rota.sdk.login import Login

_EVERY_ADDRESS = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Layout:
    """The resolved settings of every process that `rota up` starts."""

    url: str
    authority: Path | None
    ports: dict[str, int]
    broker: Broker | None
    """The embedded broker, or None if `--kafka` names an external one."""
    kafka: KafkaSettings
    join: JoinSettings
    processor: ProcessorSettings
    gateway: GatewaySettings
    agent: AgentSettings
    with_agent: bool

    @property
    def agent_kafka(self) -> KafkaSettings:
        """The local agent's Kafka settings: the servers', but with the agents' SASL user if there is one."""
        if not self.join.agent_kafka_user:
            return self.kafka
        return replace(self.kafka, user=self.join.agent_kafka_user, password=self.join.agent_kafka_password)

    @property
    def login(self) -> Login:
        return Login(self.url, self.gateway.admin_token, str(self.authority) if self.authority else None)


class _Ports:
    """Chooses each listener's port: the requested one, else a preferred one, else its last one, else any."""

    def __init__(self, previous: Mapping[str, int]) -> None:
        self.chosen = dict(previous)
        self._taken: set[int] = set()

    def choose(
        self, use: str, host: str = LOOPBACK, *, requested: int = 0, flag: str = "", preferred: int = 0
    ) -> int:
        if requested and not self._is_free(requested, host):
            raise LocalError(
                f"Port {requested} on {host} is in use; stop what has it, or choose another with {flag}."
            )
        candidates = (requested, preferred, self.chosen.get(use))
        port = next((port for port in candidates if port and self._is_free(port, host)), None)
        self.chosen[use] = port or free_port(host, avoiding=self.chosen.values())
        self._taken.add(self.chosen[use])
        return self.chosen[use]

    def _is_free(self, port: int, host: str) -> bool:
        return port not in self._taken and is_free(port, host)


def plan(home: Home, flags: Mapping[str, Any], previous: last_start.LastStart) -> Layout:
    """Resolve every role's settings. Raises LocalError or SettingsError for problems visible before a start."""
    locations = last_start.variables(home, previous)
    up, join = load(UpSettings, flags), load(JoinSettings, flags)
    gateway, agent = load(GatewaySettings, flags, locations), load(AgentSettings, flags, locations)
    kafka = load(KafkaSettings, flags, locations)
    _refuse_another_journal(home, kafka, previous.kafka)
    last = home.last_run()
    ports = _Ports(last.ports if last else {})
    port = ports.choose("gateway", gateway.listen, requested=gateway.port, flag="--port")
    processor = _with_metrics_port(load(ProcessorSettings, flags), ports, any_port=gateway.port == 0)

    host = up.advertise or _reachable_address(gateway.listen)
    bundle, authority = _identity(home, up, gateway, host)
    url = f"{'https' if bundle else 'http'}://{address(host, port)}"
    gateway = replace(_with_tokens(home, gateway), port=port, tls_certificate=bundle, tls_key=bundle)
    gateway = replace(gateway, public_url=gateway.public_url or url)

    broker = None
    if not kafka.servers:
        public = None
        if bundle:
            public_port = ports.choose(
                "broker", gateway.listen, requested=up.broker_port, flag="--broker-port"
            )
            public = Listener(gateway.listen, host, public_port, bundle)
        broker = _broker(home, up, ports, public)
        kafka = replace(broker.settings(SERVER, kafka.prefix), partitions=kafka.partitions)
        join = _join_settings(broker, authority)

    agent = replace(agent, gateway=url, agent_token=gateway.agent_token, gateway_authority=authority)
    if bundle or kafka.servers.startswith(f"{LOOPBACK}:"):
        # The node advertises the gateway's host, which clients can reach. In other cases the agent detects
        # its own address.
        agent = replace(agent, address=agent.address or host)
    return Layout(
        url, authority, ports.chosen, broker, kafka, join, processor, gateway, agent, not up.no_agent
    )


def _join_settings(broker: Broker, authority: Path | None) -> JoinSettings:
    listener = broker.public or broker
    return JoinSettings(
        agent_kafka=address(listener.host, listener.port),
        agent_kafka_user=AGENT,
        agent_kafka_password=broker.passwords[AGENT],
        agent_kafka_tls=broker.public is not None,
        agent_kafka_authority=authority,
        node_kafka_users=True,
    )


def _refuse_another_journal(home: Home, kafka: KafkaSettings, servers: str) -> None:
    """Fail if this home last used an external Kafka, and `--kafka` is now missing.

    That would start an empty cluster, whose agent would kill the real cluster's tasks.
    """
    if servers and not kafka.servers:
        raise LocalError(
            f"The history of {home.folder} is in the Kafka at {servers}; give --kafka again "
            "(or put it in rota.toml), or use another ROTA_HOME for a new cluster."
        )


def _with_metrics_port(processor: ProcessorSettings, ports: _Ports, any_port: bool) -> ProcessorSettings:
    """Use the default metrics port only if it is free, so that a second home needs only a different `--port`."""
    host, port = processor.metrics_listen, processor.metrics_port
    if port == ProcessorSettings().metrics_port:
        port = ports.choose("metrics", host, preferred=0 if any_port else port)
    else:
        port = ports.choose("metrics", host, requested=port, flag="--metrics-port")
    return replace(processor, metrics_port=port)


def _with_tokens(home: Home, gateway: GatewaySettings) -> GatewaySettings:
    secrets = home.secrets()
    user = gateway.admin_user
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        if user == GatewaySettings().admin_user and is_name(getpass.getuser()):
            user = getpass.getuser()
    return replace(
        gateway,
        admin_user=user,
        admin_token=gateway.admin_token or secrets.admin_token,
        agent_token=gateway.agent_token or secrets.agent_token,
    )


def _identity(
    home: Home, up: UpSettings, gateway: GatewaySettings, host: str
) -> tuple[Path | None, Path | None]:
    if up.listen is None and gateway.tls_certificate is None:
        return None, None
    try:
        socket.getaddrinfo(host, None)
    except (socket.gaierror, UnicodeError):
        raise LocalError(f"The name {host} is not known on this machine; give --advertise another.") from None
    # Imported late: cryptography costs 10 MB of memory, and a loopback cluster does not need it.
    from rota.local.access import certificates

    if gateway.tls_certificate and gateway.tls_key:
        return certificates.adopt(home.tls, gateway.tls_certificate, gateway.tls_key, up.tls_authority, host)
    return certificates.issue(home.tls, [host, "localhost", LOOPBACK, *_own_addresses()])


def _broker(home: Home, up: UpSettings, ports: _Ports, public: Listener | None) -> Broker:
    secrets = home.secrets()
    return Broker(
        folder=home.kafka,
        cluster_id=secrets.cluster_id,
        passwords=secrets.passwords,
        port=ports.choose("local broker"),
        controller_port=ports.choose("controller"),
        public=public,
        heap_mb=up.broker_heap_mb,
    )


def _reachable_address(listen: str) -> str:
    return next(iter(_own_addresses()), LOOPBACK) if listen in _EVERY_ADDRESS else listen


def _own_addresses() -> list[str]:
    """This machine's IPv4 addresses on interfaces that are up, in the kernel's order: physical before
    bridges.
    """
    states = psutil.net_if_stats()
    return [
        found.address
        for interface, addresses in psutil.net_if_addrs().items()
        for found in addresses
        if found.family == socket.AF_INET
        and interface in states
        and states[interface].isup
        and not ipaddress.ip_address(found.address).is_loopback
    ]
