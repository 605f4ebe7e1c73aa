"""The faults. Each waits for proof that it took effect, and raises if there is none."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import time
from collections import defaultdict
from signal import SIGKILL, SIGTERM

from rota.agents.keeper.launch import end_keeper, keeper_pid
from rota.schemas.messages.reports import HEARTBEAT_SECONDS
from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.producer import Producer
from tests.faults import patches
from tests.faults.checker import Excuse
from tests.faults.cluster import LOST_SECONDS
from tests.faults.hosts import Host
from tests.support import waiting

PROOF_SECONDS = 240


class Faults:
    def __init__(self, site, clients, journal):
        self.site, self.clients, self.journal = site, clients, journal
        self.excuses = []
        self.failovers_s = defaultdict(list)
        self._admin = Admin(site.kafka)
        self._producer = Producer(site.kafka)
        self._spare_host = Host(2)

    # The processors

    def kill_leader(self, dice):
        with self._failover("kill -9") as leader:
            leader.end(SIGKILL)
        leader.start()

    def stop_leader(self, dice):
        with self._failover("clean stop") as leader:
            status = leader.end(SIGTERM)
        leader.start()
        assert status == 0, f"a clean stop ended with status {status}"

    def pause_leader(self, dice):
        with self._failover("pause") as leader:
            leader.process.send_signal(signal.SIGSTOP)
        time.sleep(dice.uniform(0, 2))
        leader.process.send_signal(signal.SIGCONT)

    def cut_off_leader(self, dice):
        with self._failover("cut off") as leader:
            leader.host.cut_off()
        time.sleep(dice.uniform(0, 2))
        leader.host.connect()

    def rebalance_repeatedly(self, dice):
        claims = len(self.journal.claims)
        for _ in range(2):
            standby = self._leader_and_standby()[1]
            standby.end(SIGTERM)
            time.sleep(dice.uniform(0, 1))
            standby.start()
        until(lambda: len(self.journal.claims) >= claims + 2, "no rebalance")

    def two_leaders(self, dice):
        self._leader_and_standby()
        rival = self.site.processor("rival", self._spare_host, patches.OWN_GROUP)
        claims, fenced = len(self.journal.claims), self.journal.fenced
        rival.start()
        try:
            until(
                lambda: any(rival.url in claim.metrics_url for claim in self.journal.claims[claims:]),
                "no rival",
            )
            until(lambda: self.journal.fenced > fenced, "no batch was fenced off")
            time.sleep(dice.uniform(3, 6))
        finally:
            rival.end(SIGKILL)

    def poison_input(self, dice):
        key, claims = f"poison-{dice.getrandbits(48)}", len(self.journal.claims)
        status, body = self.clients.insist("/v1/experiments", self.clients.document(key, {"main": {}}), key)
        assert status == 422 and "ZeroDivisionError" in body["detail"], f"it was answered {status} {body}"
        until(lambda: len(self.journal.claims) > claims, "no rebuild")

    def damage_snapshots(self, dice):
        def noticed():
            standby = self._leader_and_standby()[1]
            standby.end(SIGKILL)
            for key in dice.choice((("snapshot.0.0", "snapshot.1.0"), ("snapshot.0", "snapshot.1"))):
                self._producer.submit(topics.SNAPSHOTS, dice.randbytes(100), key=key).result()
            standby.start()
            standby.wait_until_ready()
            return standby.metric("rejected_records_total", topic="snapshots")

        until(noticed, "no damaged snapshot was read")

    def malformed_records(self, dice):
        def noticed():
            leader = self._leader_and_standby()[0]
            before = leader.metric("rejected_records_total", topic="reports")
            for topic in topics.PLANS.keys() - {topics.EVENTS}:
                junk = dice.choice((dice.randbytes(200), b"[]", b'{"type":"reports.v1"}', b""))
                self._producer.submit(topic, junk, key=dice.choice(self.site.agents).name).result()
            time.sleep(0.5)
            return leader.metric("rejected_records_total", topic="reports") > before

        until(noticed, "no malformed record was counted")

    # The brokers

    def kill_broker(self, dice):
        """Mostly the one that leads the journal, and sometimes with a processor killed meanwhile."""
        self._wait_for_replicas()
        index = dice.choice((self._journal_partition().leader - 1, dice.randrange(3)))
        self.site.brokers.kill(index)
        until(
            lambda: index + 1 not in getattr(self._journal_partition(), "isrs", [index + 1]), "still in sync"
        )
        if dice.random() < 0.3:
            victim = dice.choice(self.site.processors)
            victim.end(SIGKILL)
            victim.start()
        self._wait_for_placement()
        self.site.brokers.start(index)

    def kill_all_brokers(self, dice):
        self._wait_for_replicas()
        for index in range(3):
            self.site.brokers.kill(index)
        killed_at = time.time()
        time.sleep(LOST_SECONDS + 1)
        for index in range(3):
            self.site.brokers.start(index)
        self._wait_for_placement()
        assert not any(killed_at < fact["written"] < killed_at + LOST_SECONDS for fact in self.journal.facts)
        self._wait_for_replicas()

    # The gateways and their clients

    def kill_gateway(self, dice):
        gateway = dice.choice(self.site.gateways)
        assert gateway.end(SIGKILL) == -SIGKILL, "it had ended already"
        time.sleep(dice.uniform(0, 3))
        gateway.start()
        gateway.wait_until_ready()

    def delete_database(self, dice):
        gateway = dice.choice(self.site.gateways)
        gateway.end(SIGKILL)
        shutil.rmtree(self.site.folder / gateway.name / "data")
        gateway.start()
        gateway.wait_until_ready()

    def race_cancels(self, dice):
        def raced():
            since = len(self.journal.facts)
            racing = [
                self.clients.submit(cancel_after_s=dice.uniform(0, limit)) for limit in (0.02, 0.2, 0.8)
            ]
            numbers = {
                number for told, done in racing if done.result(PROOF_SECONDS) is None for number in told.ids
            }
            return any(fact["experiment"] in numbers for fact in self.journal.of("attempt.stopping", since))

        until(raced, "no cancel met an attempt")

    # A node

    def kill_agent(self, dice, agent):
        with self._excused(agent), self._rejoining(agent):
            agent.end(SIGKILL)
            time.sleep(dice.uniform(0, 3))
            agent.start()

    def kill_keeper(self, dice, agent):
        folder = self.site.state_folder(agent.name)
        with self._excused(agent):
            pid = until(lambda: keeper_pid(folder), "no keeper")
            os.kill(pid, SIGKILL)
            until(lambda: keeper_pid(folder) not in (None, pid), "no new keeper")

    def cut_off_node_briefly(self, dice, agent):
        agent.host.cut_off()
        try:
            reach = f"exec 3<>/dev/tcp/{self.site.kafka.server_list[0].replace(':', '/')}"
            probe = subprocess.run(
                [*agent.host.enter, "timeout", f"{dice.uniform(2, 6):.1f}", "bash", "-c", reach]
            )
        finally:
            agent.host.connect()
        assert probe.returncode != 0, "it still reached Kafka"

    def cut_off_node_past_its_lease(self, dice, agent):
        since = len(self.journal.facts)
        with self._excused(agent, whole_node=True):
            agent.host.cut_off()
            try:
                until(
                    lambda: self.journal.of("node.lost", since, node=agent.name), "it was not declared lost"
                )
                time.sleep(dice.uniform(0, 2))
            finally:
                agent.host.connect()
            until(lambda: self.journal.of("node.returned", since, node=agent.name), "it did not return")

    def wipe_agent_folder(self, dice, agent):
        with self._excused(agent, wiped=True), self._rejoining(agent):
            agent.end(SIGKILL)
            folder = self.site.state_folder(agent.name)
            until(
                lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists(), "it is still there"
            )
            agent.start()

    def clone_agent_folder(self, dice, agent):
        clone = self.site.agent(f"clone-of-{agent.name}", agent.host, agent.name)
        folder = self.site.state_folder(clone.name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        original = self.site.state_folder(agent.name)
        subprocess.run(
            ["cp", "-a", original, folder], stderr=subprocess.DEVNULL
        )  # files come and go meanwhile
        clone.start()
        try:
            until(lambda: clone.process.poll() is not None, "the clone was not refused")
            assert "Another agent" in clone.last_words(), clone.last_words()
        finally:
            clone.end(SIGKILL)
            end_keeper(folder)
            shutil.rmtree(folder)

    def fill_disk(self, dice, agent):
        ballast = self.site.disk(agent.name) / "ballast"
        refusals, deadline = 0, time.monotonic() + dice.uniform(3, 6)
        with self._excused(agent), ballast.open("wb", buffering=0) as file:
            try:
                while not refusals or time.monotonic() < deadline:
                    try:
                        file.write(bytes(1 << 20))
                    except OSError as error:
                        assert error.errno == errno.ENOSPC, error
                        refusals += 1
                        time.sleep(0.02)
            finally:
                ballast.unlink()

    def _leader_and_standby(self):
        def settled():
            if not all(processor.get("/readyz") for processor in self.site.processors):
                return None
            first, second = self.site.processors
            url = self.journal.claims[-1].metrics_url.removesuffix("/metrics")
            return {first.url: (first, second), second.url: (second, first)}.get(url)

        return until(settled, "there is not one leader and one standby")

    @contextlib.contextmanager
    def _failover(self, cause):
        """From the fault to the standby's first placement, by the broker's clock, which is this one."""
        self._leader_and_standby()
        self._wait_for_placement()  # so that the last claim that we have read is the present leader's
        leader, standby = self._leader_and_standby()
        claims, since, began = len(self.journal.claims), len(self.journal.facts), time.time()
        yield leader

        def placed():
            epochs = {
                claim.offset for claim in self.journal.claims[claims:] if standby.url in claim.metrics_url
            }
            return [fact for fact in self.journal.of("attempt.placed", since) if fact["epoch"] in epochs]

        self.failovers_s[cause].append(until(placed, "the standby did not take over")[0]["written"] - began)

    @contextlib.contextmanager
    def _excused(self, agent, whole_node=False, wiped=False):
        """From the fault until the node has run a new job, and so has reported all that it lost."""
        began = time.time()
        try:
            yield
            since = len(self.journal.facts)
            told, done = self.clients.submit(jobs={"probe": {"node": agent.name, "priority": 1}})
            done.result(PROOF_SECONDS)
            until(
                lambda: self.journal.of("experiment.ended", since, experiment=min(told.ids)), "it runs no job"
            )
        finally:
            self.excuses.append(Excuse(agent.name, began, time.time(), whole_node, wiped))

    @contextlib.contextmanager
    def _rejoining(self, agent):
        """On a starved machine an agent can take longer than its lease to start, and is then rightly lost."""
        since, lease_end = len(self.journal.facts), time.time() + LOST_SECONDS - HEARTBEAT_SECONDS
        yield
        joined = until(
            lambda: self.journal.of("node.joined", since, node=agent.name), "it did not join again"
        )
        self.excuses.append(Excuse(agent.name, lease_end, joined[0]["at"], whole_node=True))

    def _wait_for_placement(self):
        since = len(self.journal.facts)
        until(lambda: self.journal.of("attempt.placed", since), "nothing is being placed")

    def _journal_partition(self):
        name = self.site.kafka.topic(topics.JOURNAL)
        with contextlib.suppress(KafkaProblem, KeyError):
            return self._admin.metadata(name).topics[name].partitions[0]

    def _wait_for_replicas(self):
        def in_sync():
            with contextlib.suppress(KafkaProblem):
                found = self._admin.metadata().topics.values()
                parts = [part for topic in found for part in topic.partitions.values()]
                return parts and all(len(part.isrs) == 3 for part in parts)

        until(in_sync, "the replicas are not in sync")


def until(condition, otherwise):
    return waiting.until(condition, PROOF_SECONDS, interval=0.5, message=otherwise)
