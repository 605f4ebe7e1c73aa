"""Commands that run one role in the foreground (`agent`, `processor`, `gateway`, `broker`), and `provision`."""

import json
import logging
import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NoReturn

import click
from msgspec.structs import replace

from rota.cli.admin.settings import Sectioned, settings_options
from rota.cli.display.output import json_option, note, print_json, say
from rota.cli.errors import FAILED, Failure
from rota.config.agent import AgentSettings
from rota.config.catalog import refuse_unknown_keys
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import load
from rota.config.processor import ProcessorSettings
from rota.config.up import BrokerSettings, JoinSettings
from rota.local.home import Home
from rota.local.ports import is_free

_EXTRA_MODULES = {
    "agent": ("confluent_kafka", "cryptography", "docker", "pynvml"),
    "server": ("confluent_kafka", "faust", "uvicorn"),
}


@click.command(cls=Sectioned)
@click.option("--join", envvar="ROTA_JOIN", metavar="TOKEN", help="The token that `rota join-token` printed.")
@click.option(
    "--check",
    is_flag=True,
    help="Join nothing: show what this machine would offer, and try a tiny job in each runtime.",
)
@click.option(
    "--check-image", metavar="IMAGE", help="The image for --check. Default: the smallest that is here."
)
@settings_options(AgentSettings, KafkaSettings)
@json_option
def agent(join: str | None, check: bool, check_image: str | None, as_json: bool, **flags: Any) -> None:
    """Make this machine a node. Stopping the agent stops no task.

    The token is needed only for the first start, and not at all in the home of a `rota up`.

    Inside a Slurm job it offers only that allocation, and leaves the cluster when the job ends.

    \b
    Example:
      rota agent --check
      rota agent --join "$TOKEN" --label rack=2
    """
    require_extras("agent")
    from rota.agents.host import slurm_allocation
    from rota.agents.main import check_settings, run
    from rota.local.access.membership import NodeAccess

    if check or check_image:
        _check_machine(flags, check_image, as_json)
    home = _set_up(as_json)
    given = load(AgentSettings, flags)
    allocation = slurm_allocation.defaults(given)
    check_settings(node := load(AgentSettings, flags, allocation))
    access = NodeAccess(node, join, given.state_folder)
    shared = access.join() or _shared_settings(home, "agent", flags)
    kafka = _kafka(flags, shared, "join one with --join TOKEN, which `rota join-token` prints")
    kafka, settings = access.settle(kafka, load(AgentSettings, flags, shared | allocation), home.last_run())
    if run(kafka, settings, access):
        logging.getLogger(__name__).info("The node's credential has changed, so the agent starts again.")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _check_machine(flags: Mapping[str, Any], image: str | None, as_json: bool) -> NoReturn:
    from rota.agents.check.run import check
    from rota.agents.host import slurm_allocation
    from rota.agents.main import check_settings
    from rota.cli.display.findings import print_findings

    logging.disable(logging.WARNING)  # the findings say the same
    refuse_unknown_keys(Home().folder)
    check_settings(
        settings := load(AgentSettings, flags, slurm_allocation.defaults(load(AgentSettings, flags)))
    )
    checked = check(settings, image)
    print_json(checked) if as_json else print_findings(checked.findings)
    sys.exit(FAILED if checked.severity == "error" else 0)


@click.command(cls=Sectioned)
@settings_options(ProcessorSettings, KafkaSettings)
@json_option
def processor(as_json: bool, **flags: Any) -> None:
    """Run the scheduler and telemetry. Of several processors one leads, and the others stand by.

    \b
    Example:
      rota processor --kafka kafka1:9092,kafka2:9092 --kafka-user rota
    """
    from rota.streams.processor import run

    shared = _shared_settings(_set_up(as_json), "server", flags)
    kafka, settings = _kafka(flags, shared), load(ProcessorSettings, flags, shared)
    _require_free_port(settings.metrics_listen, settings.metrics_port, "--metrics-port")
    _prepare_kafka(kafka)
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
    from rota.api.server.run import run
    from rota.api.stores.permissions import make_private

    shared = _shared_settings(_set_up(as_json), "server", flags)
    kafka, settings = _kafka(flags, shared), load(GatewaySettings, flags, shared)
    _require_free_port(settings.listen, settings.port, "--port")
    _prepare_kafka(kafka)
    make_private(settings)
    nodes = load(JoinSettings, flags, shared)
    run(kafka, settings, replace(nodes, node_kafka_users=True) if load(BrokerSettings).own_brokers else nodes)


@click.command(cls=Sectioned)
@click.argument("number", type=click.IntRange(min=1))
@settings_options(BrokerSettings, only=("broker_dir", "broker_listen", "broker_heap_mb"))
@json_option
def broker(number: int, as_json: bool, **flags: Any) -> None:
    """Run the NUMBER-th Kafka broker of a home that `rota provision` made.

    \b
    Example:
      rota broker 2
    """
    from rota.local.kafka.distribution import ensure_distribution
    from rota.local.provision import member

    chosen = member(_set_up(as_json), number, flags)
    for port in (chosen.port, chosen.controller_port):
        _require_free_port(chosen.bind or chosen.host, port, "`kafka` in rota.toml")
    command = chosen.prepare(ensure_distribution(note))
    os.execv(command[0], command)


@click.command()
@click.option(
    "--brokers", required=True, metavar="HOST:PORT,…", help="The Kafka brokers. Each also uses the next port."
)
@click.option(
    "--gateways",
    required=True,
    metavar="HOST:PORT,…",
    help="The gateways, as users and nodes will reach them.",
)
@click.option(
    "--blobs", required=True, metavar="FOLDER|URL", help="The blob store, which all gateways must share."
)
@json_option
def provision(brokers: str, gateways: str, blobs: str, as_json: bool) -> None:
    """Write the settings, secrets and certificates of a highly available cluster into ROTA_HOME.

    Copy that folder to each server, and run `rota broker N`, `rota processor` and `rota gateway` there.
    Running this again keeps the secrets and the authority, and renews the certificate.

    \b
    Example:
      rota provision --brokers a:9092,b:9092,c:9092 --gateways a:8642,b:8642 --blobs s3://team/rota
    """
    from rota.local.provision import write_home

    home = Home()
    url = write_home(home, brokers, gateways, blobs)
    if as_json:
        print_json({"home": str(home.folder), "url": url})
    else:
        say(f"Wrote {home.folder}. Copy it to each server, and keep it private: it holds every secret.")


def require_extras(*extras: str) -> None:
    """Raise ModuleNotFoundError now if an extra is not installed, instead of later or in a child process."""
    for extra in extras:
        for module in _EXTRA_MODULES[extra]:
            if find_spec(module) is None:
                raise ModuleNotFoundError(name=module)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": record.created, "level": record.levelname, "logger": record.name}
        return json.dumps({**line, "message": super().format(record)})


def _set_up(as_json: bool) -> Home:
    """Set up logging (INFO for Rota, WARNING for libraries), check the settings file, and return the home."""
    handler = logging.StreamHandler(click.get_text_stream("stdout" if as_json else "stderr"))
    plain = logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s")
    handler.setFormatter(_JsonLines() if as_json else plain)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("rota").setLevel(logging.INFO)
    home = Home()
    home.make_private()
    refuse_unknown_keys(home.folder)
    return home


def _shared_settings(home: Home, side: str, flags: Mapping[str, Any]) -> dict[str, str]:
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


def _prepare_kafka(kafka: KafkaSettings) -> None:
    from rota.local.kafka.acls import grant_rights
    from rota.streams.kafka.topics import ensure_topics

    ensure_topics(kafka)
    if load(BrokerSettings).own_brokers:
        grant_rights(kafka)


def _require_free_port(host: str, port: int, flag: str) -> None:
    if port and not is_free(port, host):
        raise Failure(f"Port {port} on {host} is in use; stop what has it, or choose another with {flag}.")
