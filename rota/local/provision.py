"""`rota provision`: write one home folder for all brokers, processors and gateways of a replicated cluster."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import load, read_file
from rota.config.up import BrokerSettings, is_host
from rota.local.access import certificates
from rota.local.errors import LocalError
from rota.local.files import write_private
from rota.local.home import AGENT, SERVER, Home
from rota.local.kafka.broker import Broker
from rota.local.ports import address
from rota.sdk.login import Login, save_login

MAX_SERVERS = 15


def write_home(home: Home, brokers: str, gateways: str, blobs: str) -> str:
    """Write the settings, secrets and certificates, keeping other keys of rota.toml. Returns the gateways'
    URLs.
    """
    broker_list, gateway_list = _addresses(brokers, "--brokers"), _addresses(gateways, "--gateways")
    if len(broker_list) % 2 == 0:
        raise LocalError("Brokers decide by majority, so an even number gains nothing; name 1, 3 or 5.")
    taken = [*broker_list, *((host, port + 1) for host, port in broker_list), *gateway_list]
    if len(set(taken)) < len(taken):
        raise LocalError("Two servers would share a port; a broker takes its own and the next one.")
    if (home.kafka / "data").exists():
        raise LocalError(
            f"{home.folder} holds the history of `rota up`; provision a new ROTA_HOME, "
            "and move the history with `rota backup` and `rota restore`."
        )
    load(GatewaySettings, {"blobs": blobs})
    secrets = home.secrets()
    identity = certificates.issue(home.tls, [*(host for host, _ in taken), "localhost"])
    settings = {
        **read_file(home.folder),
        "kafka": ",".join(address(*server) for server in broker_list),
        "own_brokers": True,
        "replication": min(len(broker_list), 3),
        "kafka_user": SERVER,
        "kafka_password": secrets.passwords[SERVER],
        "kafka_authority": "tls/authority.pem",
        "agent_kafka_user": AGENT,
        "agent_kafka_password": secrets.passwords[AGENT],
        "tls_certificate": "tls/server.pem",
        "tls_key": "tls/server.pem",
        "admin_token": secrets.admin_token,
        "agent_token": secrets.agent_token,
        "blobs": blobs,
    }
    # TOML writes strings, numbers, booleans and lists as JSON does.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
    write_private(home.folder / "rota.toml", "".join(lines))
    url = ",".join(f"https://{address(*server)}" for server in gateway_list)
    authority = identity.authority.read_text() if identity.authority else None
    save_login(Login(url, secrets.admin_token, authority), home.folder / "client.json")
    return url


def member(home: Home, number: int, flags: Mapping[str, Any]) -> Broker:
    """The configuration of the `number`-th broker in the `kafka` setting, counted from 1."""
    settings, kafka = load(BrokerSettings, flags), load(KafkaSettings)
    if not settings.own_brokers:
        raise LocalError(f"{home.folder} names no brokers of its own; copy in what `rota provision` wrote.")
    servers = _addresses(kafka.servers, "kafka")
    if number > len(servers):
        raise LocalError(
            f"There are {len(servers)} brokers in `kafka`; give a number from 1 to {len(servers)}."
        )
    host, port = servers[number - 1]
    secrets = home.secrets()
    if secrets.passwords[SERVER] != kafka.password:
        raise LocalError(f"secrets.json and rota.toml in {home.folder} differ; copy in the whole folder.")
    return Broker(
        folder=settings.broker_dir or home.folder / f"broker-{number}",
        cluster_id=secrets.cluster_id,
        passwords=secrets.passwords,
        port=port,
        controller_port=port + 1,
        host=host,
        node_id=number,
        voters={node: address(its, at + 1) for node, (its, at) in enumerate(servers, 1)},
        bind=settings.broker_listen or None,
        key_file=load(GatewaySettings).tls_key,
        authority=kafka.authority,
        heap_mb=settings.broker_heap_mb,
    )


def _addresses(text: str, source: str) -> list[tuple[str, int]]:
    found = []
    for part in text.split(",", MAX_SERVERS - 1):
        try:
            parts = urlsplit("//" + part.strip().removeprefix("https://"))
            host, port = parts.hostname or "", parts.port or 0
        except ValueError:
            host, port = "", 0
        if not (is_host(host) and 0 < port < 65535):
            raise LocalError(
                f"{source} has {part!r}; write up to {MAX_SERVERS} of HOST:PORT, joined by commas."
            )
        found.append((host, port))
    return found
