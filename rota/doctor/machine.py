"""Check the home on this machine. While no gateway answers, these checks are all there is."""

import socket
import stat
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from rota.api.doctor import certificates, disks
from rota.config.agent import AgentSettings
from rota.config.catalog import CLASSES, by_key, refuse_unknown_keys
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import load, read_file
from rota.config.up import BrokerSettings
from rota.doctor.home_settings import settings_of
from rota.doctor.log_tail import log_tail
from rota.local.home import Home, RunRecord
from rota.schemas.base.errors import ReportableError
from rota.schemas.base.units import listed
from rota.schemas.http.doctor import Diagnosis, Finding, in_order, worst
from rota.sdk.diagnosis import GATEWAY_DOWN, NOT_CHECKED

_PRIVATE_ENTRIES = ("secrets.json", "client.json", "client.previous.json", "run.json", "tls")
NO_LOGIN = "no_login"
_STOPPED = "cluster_stopped"


def with_local_findings(diagnosis: Diagnosis, home: Home, urls: list[str]) -> Diagnosis:
    """`urls` are the gateways that were asked. A home that runs another cluster is not blamed for this one."""
    local: list[Finding] = []
    try:
        run = home.last_run()
        if run is None or not urls or run.url in urls:
            local.extend(_findings(home, run, diagnosis.reached))
    except (ReportableError, OSError) as error:
        local.append(Finding.of_error("problems", "error", "home", str(error), f"Check {home.folder}."))
    found = diagnosis.findings
    if any(each.code == _STOPPED for each in local):
        found = [each for each in found if each.code not in (GATEWAY_DOWN, NO_LOGIN)]
    if any(each.check == "kafka" for each in local):
        found = [each for each in found if (each.check, each.code) != ("kafka", NOT_CHECKED)]
    if any(each.check == "problems" for each in local):
        found = [each for each in found if (each.check, each.severity) != ("problems", "ok")]
    found = in_order([*found, *local])
    return replace(diagnosis, findings=found, severity=worst(found))


def _findings(home: Home, run: RunRecord | None, reached: bool) -> Iterator[Finding]:
    host = socket.gethostname()
    roles = _running_roles(run) if run else set()
    if run and find_spec("psutil"):
        yield from _process_findings(home, run, roles, reached)
    yield from _permission_findings(home)
    refuse_unknown_keys(home.folder)
    for cls in CLASSES.values():
        load(cls)
    yield from disks.folder_findings(_folders(home, reached), host)
    if reached:
        return
    gateway, kafka = settings_of(home, GatewaySettings), settings_of(home, KafkaSettings)
    if find_spec("cryptography"):
        own = [path] if (path := home.tls / "server.pem").exists() else []
        for path in dict.fromkeys(filter(None, (*own, gateway.tls_certificate, kafka.authority))):
            yield certificates.file_finding(path, host)
    is_stopped_broker = run is not None and run.embedded and "kafka" not in roles
    if kafka.servers and find_spec("confluent_kafka") and not is_stopped_broker:
        yield from _kafka_findings(kafka)


def _running_roles(run: RunRecord) -> set[str]:
    if not find_spec("psutil"):
        return set()
    from rota.local.running import processes

    return set(processes(run))


def _process_findings(home: Home, run: RunRecord, roles: set[str], reached: bool) -> Iterator[Finding]:
    from rota.api.health.roles import role_problems
    from rota.local.running import is_up

    is_supervised = is_up(home)
    if not (is_supervised or roles or reached):
        fix = f"Run `rota up --detach`. If it stopped by itself, see the logs in {home.logs}."
        yield Finding("problems", "error", _STOPPED, f"The cluster in {home.folder} is not running.", fix)
        yield from _failed_starts(home)
        return
    if roles and not is_supervised:
        message = "The supervisor of `rota up` is gone, so a process that ends is not restarted."
        yield Finding("problems", "warning", "no_supervisor", message, "Run `rota up --detach` again.")
    if not reached:
        for problem in role_problems(home.folder, run.id):
            yield Finding.of_error("problems", "error", problem.kind, problem.message, "Read its log.")


def _failed_starts(home: Home) -> Iterator[Finding]:
    """The error with which each role last refused to start, if its log ends with one."""
    for log in sorted(home.logs.glob("*.log")):
        last_line = log_tail(log).rstrip().rpartition("\n")[2]
        if last_line.startswith("rota: "):
            text = f"The {log.stem} last ended with: {last_line.removeprefix('rota: ')}"
            yield Finding.of_error("problems", "error", "role_failed", text, f"See {log}.")


def _permission_findings(home: Home) -> Iterator[Finding]:
    """Whether other accounts, such as those of `--run-as`, can read the home's secrets."""
    paths = [home.folder / name for name in _PRIVATE_ENTRIES]
    if read_file(home.folder).keys() & {key for key, setting in by_key().items() if setting.secret}:
        paths.append(home.folder / "rota.toml")
    others = stat.S_IRGRP | stat.S_IROTH
    if readable := [str(path) for path in paths if path.exists() and path.stat().st_mode & others]:
        yield Finding(
            "secrets",
            "error",
            "secrets_readable",
            f"The mode of {listed(readable)} lets other accounts, and so jobs, read Rota's secrets.",
            f"Run `chmod go= {' '.join(readable)}`, and replace the secrets if anyone may have read them.",
        )


def _folders(home: Home, reached: bool) -> list[Path]:
    """The folders with Rota's data, but for those that a gateway has just checked."""
    brokers = [*filter(None, [load(BrokerSettings).broker_dir]), *sorted(home.folder.glob("broker-*"))]
    if reached:
        return brokers
    gateway, agent = settings_of(home, GatewaySettings), settings_of(home, AgentSettings)
    blobs = [] if "://" in gateway.blobs else [Path(gateway.blobs or home.folder / "blobs")]
    return [home.kafka, *brokers, gateway.gateway_dir or home.folder / "gateway", *blobs, agent.state_folder]


def _kafka_findings(settings: KafkaSettings) -> list[Finding]:
    from rota.api.doctor import kafka
    from rota.streams.kafka.errors import KafkaProblem

    try:
        return kafka.findings(settings, kafka.survey(settings))
    except KafkaProblem as problem:
        return [Finding.of_error("kafka", "error", "kafka_unreachable", str(problem), "Check the brokers.")]
