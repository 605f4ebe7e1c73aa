"""Run every check in a gateway, and give a caller the findings that their token may see."""

import asyncio
import socket
import time
from collections.abc import Iterator
from importlib.metadata import version

from msgspec.structs import replace

from rota.api.doctor import backup, certificates, clocks, credentials, disks, exposure, kafka, nodes, versions
from rota.api.doctor.shared_call import SharedCall
from rota.api.gateway import Gateway
from rota.api.health import CERTIFICATE, DISK, LAG
from rota.config.redaction import Redactor, shown_settings
from rota.schemas.http.doctor import Diagnosis, Finding, in_order, worst
from rota.schemas.http.expiry import expiry_finding
from rota.schemas.messages.reports import Tick
from rota.schemas.messages.samples import HostReading
from rota.schemas.spec.policy import Actor
from rota.schemas.views import timestamp
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.topics import REPORTS, RESOURCES

TIMEOUT_SECONDS = 8.0
"""The wait for Kafka, for the disks, and for the first readings after a start. All are awaited together."""
POLL_SECONDS = 0.2

ADMIN_CHECKS = ("kafka", "backup", "secrets", "credentials")


class Examiner:
    """One gateway's checks."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._host, self._version = socket.gethostname(), version("rota")
        self._kafka = SharedCall(self._survey_kafka)
        self._files = SharedCall(self._check_files)
        self._records = SharedCall(self._read_records)

    async def examine(self, actor: Actor) -> Diagnosis:
        began, gateway = time.monotonic(), self._gateway
        is_admin = actor.role == "admin" and not actor.projects
        (surveyed, of_kafka), of_files, of_backup, _ = await asyncio.gather(
            self._kafka_findings(),
            self._file_findings(),
            self._backup_findings(),
            self._until_readings_arrive(),
        )
        own = [*self._problem_findings(), *of_files, *self._certificate_findings()]
        found = [replace(each, server=self._host) for each in own]
        found += [
            *of_kafka,
            *nodes.findings(gateway.state.nodes, gateway.monitor.leader.alive),
            *versions.findings(self._version, self._tick(), gateway.state.nodes),
            *self._clock_findings(surveyed),
            *disks.node_findings(self._hosts()),
            *disks.shortage_findings(gateway.state.nodes),
            *self._unseen_disks(),
        ]
        if is_admin:
            found += [*of_backup, *self._admin_findings()]
        else:
            message, fix = "This is for admins of the whole cluster.", "Ask one to run `rota doctor`."
            found = [each for each in found if each.check not in ADMIN_CHECKS]
            found += [Finding(check, "skipped", "needs_admin", message, fix) for check in ADMIN_CHECKS]
        return Diagnosis(
            severity=worst(found),
            findings=in_order(found),
            versions=self._versions(),
            settings=shown_settings(gateway.settings, gateway.kafka, gateway.join) if is_admin else {},
            time=timestamp(time.time()),
            seconds=round(time.monotonic() - began, 3),
        )

    def _tick(self) -> Tick | None:
        leader = self._gateway.monitor.leader
        return leader.tick if leader.alive else None

    def _hosts(self) -> dict[str, HostReading | None]:
        """The recent reading of each node that is in contact."""
        gateway = self._gateway
        kafka_now = time.time() - (gateway.monitor.leader.own_clock.seconds or 0.0)
        heard = (name for name, node in gateway.state.nodes.items() if node.contact == "heard")
        readings = {name: gateway.readings.latest.get(name) for name in heard}
        return {
            name: latest.sample.host if latest and not latest.is_stale(kafka_now) else None
            for name, latest in readings.items()
        }

    async def _until_readings_arrive(self) -> None:
        """Just after a start, wait for the first tick and readings, which would otherwise be reported as missing."""
        deadline, leader = time.monotonic() + TIMEOUT_SECONDS, self._gateway.monitor.leader
        while leader.alive and time.monotonic() < deadline:
            if leader.tick and None not in self._hosts().values():
                return
            await asyncio.sleep(POLL_SECONDS)

    def _versions(self) -> dict[str, str]:
        tick, releases = self._tick(), versions.nodes_by_release(self._gateway.state.nodes)
        agents = ", ".join(sorted(releases)[: versions.MAX_RELEASES_NAMED])
        found = {"gateway": self._version, "leader": tick.version if tick else "", "agents": agents}
        return {part: release for part, release in found.items() if release}

    def _problem_findings(self) -> list[Finding]:
        """The problems of `rota status`, but for those that have a check of their own."""
        gateway = self._gateway
        found = [
            Finding.of_error(
                "problems",
                "warning" if each.kind == LAG else "error",
                each.kind,
                each.message,
                "Start Kafka.",
            )
            for each in gateway.monitor.problems()
            if each.kind not in (DISK, CERTIFICATE)
        ]
        if broken := gateway.follower.broken:
            found.append(Finding.of_error("problems", "error", "gateway_broken", broken, "Read its log."))
        return found or [Finding("problems", "ok", "problems", "A scheduler leads, and nothing lags.")]

    def _clock_findings(self, surveyed: kafka.Survey | None) -> Iterator[Finding]:
        gateway, leader = self._gateway, self._gateway.monitor.leader
        if surveyed is None:
            message = "Clocks are compared with Kafka's, which does not answer."
            yield Finding("clocks", "unknown", "no_broker_time", message, "Start Kafka.")
        elif unstamped := [topic for topic in (REPORTS, RESOURCES) if not surveyed.is_stamped(topic)]:
            yield clocks.unstamped_finding(list(map(gateway.kafka.topic, unstamped)))
        else:
            own = leader.own_clock.seconds if leader.alive else None
            yield replace(clocks.server_finding(f"the gateway on {self._host}", own), server=self._host)
            yield clocks.server_finding("the leader", leader.leader_clock.seconds if leader.alive else None)
            offset_of = gateway.monitor.node_clocks.seconds
            yield from clocks.node_findings(
                {name: offset_of(name) if host else None for name, host in self._hosts().items()}
            )

    def _certificate_findings(self) -> Iterator[Finding]:
        gateway = self._gateway
        if (expires_at := gateway.monitor.certificate_expires_at) is not None:
            yield expiry_finding(f"The certificate of the gateway on {self._host}", expires_at, time.time())
        elif gateway.settings.tls_certificate:
            message = f"The gateway on {self._host} could not read the dates of its certificate."
            yield Finding("certificates", "unknown", "certificate", message, "Check tls_certificate.")
        else:
            yield Finding("certificates", "ok", "no_tls", f"The gateway on {self._host} does not use TLS.")

    def _unseen_disks(self) -> Iterator[Finding]:
        gateway = self._gateway
        if not any(
            folder.name == "kafka" and (folder / "data").exists() for folder in gateway.monitor.folders
        ):
            fix = "Run `rota doctor` on each machine of `rota broker`, or watch another Kafka with its own tools."
            yield Finding("disks", "skipped", "broker_disk", "A gateway cannot see the disks of Kafka.", fix)
        if "://" in gateway.settings.blobs:
            message = "The blob store is at a URL, which reports no free space."
            yield Finding("disks", "skipped", "blob_store", message, "Compare `rota du` with its quota.")

    def _admin_findings(self) -> Iterator[Finding]:
        state = self._gateway.state
        actors = (token.actor for token in state.tokens.values() if not token.has_expired(time.time()))
        members = {
            each.user for each in actors if each.role == "member" or (each.role == "admin" and each.projects)
        }
        yield from exposure.findings(state.nodes, members)
        yield credentials.finding(state.credentials, state.nodes)

    async def _kafka_findings(self) -> tuple[kafka.Survey | None, list[Finding]]:
        try:
            return await self._kafka.result(TIMEOUT_SECONDS)
        except (KafkaProblem, TimeoutError) as problem:
            text = f"Its settings could not be read: {str(problem) or 'Kafka does not answer in time.'}"
        found = [Finding.of_error("kafka", "unknown", "kafka_unreachable", text, "Check the brokers.")]
        if self._gateway.kafka.encrypted:
            message = "Kafka's certificates could not be read, as it does not answer."
            found.append(Finding("certificates", "unknown", "certificate", message, "Check the brokers."))
        return None, found

    def _survey_kafka(self) -> tuple[kafka.Survey, list[Finding]]:
        settings = self._gateway.kafka
        surveyed = kafka.survey(settings)
        of_certificates = certificates.broker_findings(surveyed.brokers) if settings.encrypted else []
        return surveyed, [*kafka.findings(settings, surveyed), *of_certificates]

    async def _backup_findings(self) -> list[Finding]:
        try:
            records = await self._records.result(TIMEOUT_SECONDS)
        except OSError as error:  # which TimeoutError is too
            cause = Redactor().text(str(error)) or "it does not answer"
            message = f"The blob store, which records the last backup, could not be read ({cause})."
            return [
                Finding("backup", "unknown", "blob_store_unreadable", message, "Check the setting `blobs`.")
            ]
        now = time.time()
        return list(backup.findings(records, self._gateway.recorder.history.started_at or now, now))

    def _read_records(self) -> backup.Records:
        gateway = self._gateway
        return backup.read(gateway.blobs, [timeline for _, timeline in gateway.recorder.history.timelines])

    async def _file_findings(self) -> list[Finding]:
        try:
            return await self._files.result(TIMEOUT_SECONDS)
        except TimeoutError:
            message = f"A disk of the gateway on {self._host} does not answer."
            return [Finding("disks", "error", "server_disk_hung", message, "Check its network mounts.")]

    def _check_files(self) -> list[Finding]:
        gateway = self._gateway
        authorities = dict.fromkeys(
            filter(None, (gateway.kafka.authority, gateway.join.agent_kafka_authority))
        )
        return [
            *disks.folder_findings(gateway.monitor.folders, self._host),
            *(certificates.file_finding(path, self._host) for path in authorities),
        ]
