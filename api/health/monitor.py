"""Run a gateway's health checks in the background, and keep their latest results."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rota.api.health import NO_LEADER, ROLE_DOWN, certificates, disks, roles
from rota.api.health.clocks import NodeClocks
from rota.api.health.leader import LeaderWatch
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.samples import Readings
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import home_folder
from rota.schemas.views import ClusterProblem
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.topics import JOURNAL

CHECK_SECONDS = 2.0
KAFKA_TIMEOUT_SECONDS = 4.0

Check = Callable[[], Iterator[ClusterProblem]]


class Monitor:
    """Collects the problems that `rota status` lists, from all health checks."""

    def __init__(
        self,
        kafka: KafkaSettings,
        settings: GatewaySettings,
        folder: Path,
        follower: JournalFollower,
        readings: Readings,
    ) -> None:
        self.leader = LeaderWatch(follower)
        self.node_clocks = NodeClocks(readings)
        self._kafka, self._follower, self._readings = kafka, follower, readings
        self._admin = Admin(kafka, KAFKA_TIMEOUT_SECONDS)
        self._kafka_answers = True
        self._run_id = os.environ.get(roles.RUN_VARIABLE)
        self._lasting_role_problems: list[ClusterProblem] = []
        """Process problems seen twice, a second apart, so that a quick restart by the supervisor is not reported."""
        home = home_folder()
        self.folders = [home, home / "kafka", folder] if self._run_id else [folder]
        if "://" not in settings.blobs:
            self.folders.append(Path(settings.blobs or home / "blobs"))
        # The certificate is read only once, because a renewed file is not served until the next start.
        self._chain = settings.tls_certificate
        self.certificate_expires_at = certificates.first_expiry(self._chain) if self._chain else None
        self._found: dict[Check, list[ClusterProblem]] = {self._check_kafka: [], self._check_disks: []}
        self.other_checks: list[Check] = []
        """Quick checks, which components above this package add."""

    def problems(self) -> list[ClusterProblem]:
        now, nodes = time.time(), self._follower.recorder.state.nodes
        found = [*self._blockers(), *self._found[self._check_disks]]
        if self._lasting_role_problems:
            found += [each for each in self._role_problems() if each in self._lasting_role_problems]
        found += disks.shortage_problems(nodes)
        found += disks.node_problems(
            {name: each for name, each in self._readings.latest.items() if name in nodes}, now
        )
        if self._chain and self.certificate_expires_at is not None:
            found += certificates.certificate_problems(self._chain, self.certificate_expires_at, now)
        found += (problem for check in self.other_checks for problem in check())
        return found

    def blocker(self) -> str | None:
        """Why a command gets no answer, if that is known."""
        return next((problem.message for problem in self._blockers()), None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.leader.follow_ticks(self._kafka))
            for check in self._found:
                tasks.create_task(self._repeat(check))
            earlier: list[ClusterProblem] = []
            while True:
                await asyncio.sleep(1)
                self.leader.second_passed()
                current = self._role_problems()
                self._lasting_role_problems, earlier = [each for each in current if each in earlier], current

    def _role_problems(self) -> list[ClusterProblem]:
        return list(roles.role_problems(home_folder(), self._run_id)) if self._run_id else []

    def _blockers(self) -> list[ClusterProblem]:
        of_leader, of_kafka = list(self.leader.problems()), self._found[self._check_kafka]
        if self._kafka_answers:
            return [*of_leader, *of_kafka]
        # While Kafka is down, starting a processor would not help, so replace that advice.
        waiting = ClusterProblem(NO_LEADER, "No scheduler can lead until Kafka answers.")
        return [*of_kafka, *(waiting if each.kind == NO_LEADER else each for each in of_leader)]

    async def _repeat(self, check: Check) -> None:
        while True:
            self._found[check] = await asyncio.to_thread(list, check())
            await asyncio.sleep(CHECK_SECONDS)

    def _check_disks(self) -> Iterator[ClusterProblem]:
        yield from disks.folder_problems(self.folders)

    def _check_kafka(self) -> Iterator[ClusterProblem]:
        name = self._kafka.topic(JOURNAL)
        try:
            partition = self._admin.metadata(name).topics[name].partitions.get(0)
        except KafkaProblem as problem:
            self._kafka_answers = False
            yield ClusterProblem(ROLE_DOWN, str(problem))
            return
        self._kafka_answers = True
        for broker in sorted(set(partition.replicas) - set(partition.isrs)) if partition else ():
            yield ClusterProblem(
                ROLE_DOWN,
                f"Kafka's broker {broker} is down, or its copy of the journal is behind; check its log.",
            )
