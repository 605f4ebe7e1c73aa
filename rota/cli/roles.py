"""One role alone, in the foreground: `agent`, `processor` and `gateway`."""

import logging
from collections.abc import Mapping
from typing import Any

import click

from rota.cli.errors import Failure
from rota.cli.output import json_option
from rota.cli.settings import Sectioned, settings_options
from rota.local.home import Home
from rota.local.ports import is_free
from rota.schemas.settings.agent import AgentSettings
from rota.schemas.settings.catalog import refuse_unknown_keys
from rota.schemas.settings.gateway import GatewaySettings
from rota.schemas.settings.kafka import KafkaSettings
from rota.schemas.settings.load import load
from rota.schemas.settings.processor import ProcessorSettings
from rota.schemas.settings.up import JoinSettings


@click.command(cls=Sectioned)
@click.option("--join", envvar="ROTA_JOIN", metavar="TOKEN", help="What `rota join-token` printed.")
@settings_options(AgentSettings, KafkaSettings)
@json_option
def agent(join: str | None, as_json: bool, **flags: Any) -> None:
    """Make this machine a node. Stopping the agent stops no task.

    A node joins once; after that it needs no token. Beside `rota up` it needs none at all.

    \b
    Example:
      rota agent --join "$TOKEN" --label rack=2
    """
    from rota.agents.agent import run
    from rota.local.membership import joined

    home = _begin(as_json)
    folder = load(AgentSettings, flags).state_folder
    shared = joined(folder, join) or _shared(home, "agent", flags)
    kafka = _kafka(flags, shared, "join one with --join TOKEN, which `rota join-token` prints")
    run(kafka, load(AgentSettings, flags, shared))


@click.command(cls=Sectioned)
@settings_options(ProcessorSettings, KafkaSettings)
@json_option
def processor(as_json: bool, **flags: Any) -> None:
    """Run the scheduler and telemetry. Of several processors one leads, and the others stand by.

    \b
    Example:
      rota processor --kafka kafka1:9092,kafka2:9092 --kafka-user rota
    """
    from rota.streams.kafka.topics import ensure_topics
    from rota.streams.processor import run

    shared = _shared(_begin(as_json), "server", flags)
    kafka, settings = _kafka(flags, shared), load(ProcessorSettings, flags, shared)
    _claim(settings.metrics_listen, settings.metrics_port, "--metrics-port")
    ensure_topics(kafka)
    run(kafka, settings)


@click.command(cls=Sectioned)
@settings_options(GatewaySettings, JoinSettings, KafkaSettings)
@json_option
def gateway(as_json: bool, **flags: Any) -> None:
    """Serve HTTP, WebSocket and the dashboard. Several gateways may run, sharing their blobs.

    \b
    Example:
      rota gateway --kafka kafka1:9092 --kafka-user rota --blobs s3://team/rota
    """
    from rota.api.server import run
    from rota.streams.kafka.topics import ensure_topics

    shared = _shared(_begin(as_json), "server", flags)
    kafka, settings = _kafka(flags, shared), load(GatewaySettings, flags, shared)
    _claim(settings.listen, settings.port, "--port")
    ensure_topics(kafka)
    run(kafka, settings, load(JoinSettings, flags, shared))


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        import json

        line = {"time": record.created, "level": record.levelname, "logger": record.name}
        return json.dumps({**line, "message": super().format(record)})


def _begin(as_json: bool) -> Home:
    """Rota's own progress is logged, and its libraries' only when something is wrong."""
    handler = logging.StreamHandler(click.get_text_stream("stdout" if as_json else "stderr"))
    plain = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonLines() if as_json else plain)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("rota").setLevel(logging.INFO)
    home = Home()
    refuse_unknown_keys(home.folder)
    return home


def _shared(home: Home, side: str, flags: Mapping[str, Any]) -> dict[str, str]:
    return home.shared_with(side, load(KafkaSettings, flags).servers)


def _kafka(
    flags: Mapping[str, Any],
    shared: Mapping[str, str],
    fix: str = "give --kafka, or start one with `rota up`",
) -> KafkaSettings:
    kafka = load(KafkaSettings, flags, shared)
    if not kafka.servers:
        raise Failure(f"No cluster is known here; {fix}.")
    return kafka


def _claim(host: str, port: int, flag: str) -> None:
    if port and not is_free(port, host):
        raise Failure(f"Port {port} on {host} is in use; stop what has it, or choose another with {flag}.")
