"""Kafka connection settings for external consumers, as `rota kafka-config` prints them."""

from pathlib import Path

from msgspec.structs import replace

from rota.config.kafka import KafkaSettings
from rota.config.load import load
from rota.config.up import BrokerSettings
from rota.local.errors import LocalError
from rota.local.home import Home


def outside_settings(home: Home, principal: str) -> KafkaSettings:
    """The address at which nodes reach Rota's own brokers, with the credentials of a read-only principal."""
    if load(BrokerSettings).own_brokers:
        return replace(load(KafkaSettings), user=principal, password=home.secrets().passwords[principal])
    run = home.last_run()
    if run is None:
        raise LocalError(f"No Kafka was started in {home.folder}; run this where `rota up` runs.")
    shared = run.shared["server"]
    if not run.embedded:
        raise LocalError(
            f"Rota does not keep the users of the Kafka at {shared['ROTA_KAFKA']}; "
            f"ask its admin for one that may read {shared['ROTA_TOPIC_PREFIX']}.events."
        )
    authority = shared.get("ROTA_AGENT_KAFKA_AUTHORITY")
    return KafkaSettings(
        servers=shared["ROTA_AGENT_KAFKA"],
        prefix=shared["ROTA_TOPIC_PREFIX"],
        user=principal,
        password=home.secrets().passwords[principal],
        tls=shared["ROTA_AGENT_KAFKA_TLS"] == "true",
        authority=Path(authority) if authority else None,
    )
