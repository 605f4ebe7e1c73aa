"""The faults. Each waits for proof that it took effect, and raises if there is none."""

import contextlib
import errno
import math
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
from tests.faults.checker import FaultWindow
from tests.faults.cluster import LOST_SECONDS
from tests.faults.hosts import Host
from tests.support import waiting

EFFECT_TIMEOUT_SECONDS = 240
OVERDUE_SECONDS = 30


class Faults:
    """Injects faults into a cluster. Each public method is one fault, named as on the command line."""

    def __init__(self, cluster, clients, journal):
        self.cluster, self.clients, self.journal = cluster, clients, journal
        self.fault_windows = []
        self.failovers_s = defaultdict(list)
        self._admin = Admin(cluster.kafka)
        self._producer = Producer(cluster.kafka)
        self._spare_host = Host(2)
        self._rejoining_since = {}

    # The processors

    def kill_leader(self, rng):
        with self._failover("kill -9") as leader:
            leader.end(SIGKILL)
        leader.start()

    def stop_leader(self, rng):
        with self._failover("clean stop") as leader:
            status = leader.end(SIGTERM)
        leader.start()
        assert status == 0, f"a clean stop ended with status {status}"

    def pause_leader(self, rng):
        with self._failover("pause") as leader:
            leader.process.send_signal(signal.SIGSTOP)
        time.sleep(rng.uniform(0, 2))
        leader.process.send_signal(signal.SIGCONT)

    def cut_off_leader(self, rng):
        with self._failover("cut off") as leader:
            leader.host.cut_off()
        time.sleep(rng.uniform(0, 2))
        leader.host.connect()

    def rebalance_repeatedly(self, rng):
        claims = len(self.journal.claims)
        for _ in range(2):
            standby = self._leader_and_standby()[1]
            standby.end(SIGTERM)
            time.sleep(rng.uniform(0, 1))
            standby.start()
        until(lambda: len(self.journal.claims) >= claims + 2, "no rebalance")

    def two_leaders(self, rng):
        self._leader_and_standby()
        rival = self.cluster.processor("rival", self._spare_host, patches.OWN_GROUP)
        claims, fenced = len(self.journal.claims), self.journal.fenced
        rival.start()
        try:
            until(
                lambda: any(rival.url in claim.metrics_url for claim in self.journal.claims[claims:]),
                "no rival",
            )
            until(lambda: self.journal.fenced > fenced, "no batch was fenced off")
            time.sleep(rng.uniform(3, 6))
        finally:
            rival.end(SIGKILL)

    def poison_input(self, rng):
        key, claims = f"poison-{rng.getrandbits(48)}", len(self.journal.claims)
        status, body = self.clients.post_until_answered(
            "/v1/experiments", self.clients.document(key, {"main": {}}), key
        )
        assert status == 422 and "ZeroDivisionError" in body["detail"], f"it was answered {status} {body}"
        until(lambda: len(self.journal.claims) > claims, "no rebuild")

    def damage_snapshots(self, rng):
        def noticed():
            standby = self._leader_and_standby()[1]
            standby.end(SIGKILL)
            for key in rng.choice((("snapshot.0.0", "snapshot.1.0"), ("snapshot.0", "snapshot.1"))):
                self._producer.submit(topics.SNAPSHOTS, rng.randbytes(100), key=key).result()
            standby.start()
            standby.wait_until_ready()
            return standby.metric("rejected_records_total", topic="snapshots")

        until(noticed, "no damaged snapshot was read")

    def malformed_records(self, rng):
        def noticed():
            leader = self._leader_and_standby()[0]
            before = leader.metric("rejected_records_total", topic="reports")
            for topic in topics.PLANS.keys() - {topics.EVENTS}:
                junk = rng.choice((rng.randbytes(200), b"[]", b'{"type":"reports.v1"}', b""))
                self._producer.submit(topic, junk, key=rng.choice(self.cluster.agents).name).result()
            time.sleep(0.5)
            return leader.metric("rejected_records_total", topic="reports") > before

        until(noticed, "no malformed record was counted")

    # The brokers

    def kill_broker(self, rng):
        """Kill a broker, usually the journal's leader, and sometimes a processor too while it is down."""
        self._wait_for_replicas()
        index = rng.choice((self._journal_partition().leader - 1, rng.randrange(3)))
        self.cluster.brokers.kill(index)
        until(
            lambda: index + 1 not in getattr(self._journal_partition(), "isrs", [index + 1]), "still in sync"
        )
        if rng.random() < 0.3:
            victim = rng.choice(self.cluster.processors)
            victim.end(SIGKILL)
            victim.start()
        self._wait_for_placement()
        self.cluster.brokers.start(index)

    def kill_all_brokers(self, rng):
        self._wait_for_replicas()
        for index in range(3):
            self.cluster.brokers.kill(index)
        killed_at = time.time()
        time.sleep(LOST_SECONDS + 1)
        for index in range(3):
            self.cluster.brokers.start(index)
        self._wait_for_placement()
        assert not any(killed_at < fact["written"] < killed_at + LOST_SECONDS for fact in self.journal.facts)
        self._wait_for_replicas()

    def fill_broker_disk(self, rng):
        """Kafka stops when it cannot write. The disk is usually that of the journal's leader."""
        self._wait_for_replicas()
        brokers, index = (
            self.cluster.brokers,
            rng.choice((self._journal_partition().leader - 1, rng.randrange(3))),
        )
        with _full_disk(brokers.nodes[index].folder) as fill:
            until(lambda: fill() and brokers.processes[index].poll() is not None, "the broker went on")
            self._wait_for_placement()
        brokers.start(index)

    # The gateways and their clients

    def kill_gateway(self, rng):
        gateway = rng.choice(self.cluster.gateways)
        assert gateway.end(SIGKILL) == -SIGKILL, "it had ended already"
        time.sleep(rng.uniform(0, 3))
        gateway.start()
        gateway.wait_until_ready()

    def delete_database(self, rng):
        gateway = rng.choice(self.cluster.gateways)
        gateway.end(SIGKILL)
        shutil.rmtree(self.cluster.folder / gateway.name / "data")
        gateway.start()
        gateway.wait_until_ready()

    def race_cancels(self, rng):
        def raced():
            since = len(self.journal.facts)
            racing = [self.clients.submit(cancel_after_s=rng.uniform(0, limit)) for limit in (0.02, 0.2, 0.8)]
            numbers = {
                number
                for submission, done in racing
                if done.result(EFFECT_TIMEOUT_SECONDS) is None
                for number in submission.ids
            }
            return any(fact["experiment"] in numbers for fact in self.journal.of("attempt.stopping", since))

        until(raced, "no cancel met an attempt")

    # A node

    def kill_agent(self, rng, agent):
        with self._fault_window(agent), self._rejoining(agent):
            agent.end(SIGKILL)
            time.sleep(rng.uniform(0, 3))
            agent.start()

    def kill_keeper(self, rng, agent):
        folder = self.cluster.state_folder(agent.name)
        with self._fault_window(agent):
            pid = until(lambda: keeper_pid(folder), "no keeper")
            os.kill(pid, SIGKILL)
            until(lambda: keeper_pid(folder) not in (None, pid), "no new keeper")

    def cut_off_node_briefly(self, rng, agent):
        agent.host.cut_off()
        try:
            reach = f"exec 3<>/dev/tcp/{self.cluster.kafka.server_list[0].replace(':', '/')}"
            probe = subprocess.run(
                [*agent.host.enter, "timeout", f"{rng.uniform(2, 6):.1f}", "bash", "-c", reach]
            )
        finally:
            agent.host.connect()
        assert probe.returncode != 0, "it still reached Kafka"

    def cut_off_node_past_its_lease(self, rng, agent):
        since = len(self.journal.facts)
        with self._fault_window(agent, whole_node=True):
            agent.host.cut_off()
            try:
                until(
                    lambda: self.journal.of("node.lost", since, node=agent.name), "it was not declared lost"
                )
                lost_at = len(self.journal.facts)
                time.sleep(rng.uniform(0, 2))
            finally:
                agent.host.connect()
            # An agent that was starting again, as after getting its own credential, comes back by joining.
            comebacks = ("node.returned", "node.joined")
            until(
                lambda: any(self.journal.of(kind, lost_at, node=agent.name) for kind in comebacks),
                "it did not return",
            )

    def wipe_agent_folder(self, rng, agent):
        with self._fault_window(agent, wiped=True), self._rejoining(agent):
            agent.end(SIGKILL)
            folder = self.cluster.state_folder(agent.name)
            # Without its credential a node needs an admin to come back, which test_node_credentials.py covers.
            kept = {path: path.read_bytes() for path in folder.glob("credentials-*.json")}
            until(
                lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists(), "it is still there"
            )
            folder.mkdir()
            for path, content in kept.items():
                path.write_bytes(content)
            agent.start()

    def clone_agent_folder(self, rng, agent):
        clone = self.cluster.agent(f"clone-of-{agent.name}", agent.host, agent.name)
        folder = self.cluster.state_folder(clone.name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        original = self.cluster.state_folder(agent.name)
        subprocess.run(
            ["cp", "-a", original, folder], stderr=subprocess.DEVNULL
        )  # files come and go meanwhile

        def last_words():
            """An agent that starts while Kafka is down exits, so the clone is then started again."""
            clone.start()
            until(lambda: clone.process.poll() is not None, "the clone was not refused")
            return "does not answer" not in clone.last_log_line() and clone.last_log_line()

        try:
            said = until(last_words, "Kafka never answered the clone")
            assert "Another agent" in said, said
        finally:
            clone.end(SIGKILL)
            end_keeper(folder)
            shutil.rmtree(folder)

    def fill_disk(self, rng, agent):
        deadline = time.monotonic() + rng.uniform(3, 6)
        with self._fault_window(agent), _full_disk(self.cluster.disk(agent.name)) as fill:
            while fill() and time.monotonic() < deadline:
                time.sleep(0.02)

    # The upgrade

    def upgrade(self, rng):
        """Move each role from the first release to the checkout, in the manual's order, with faults in between."""
        cluster = self.cluster
        leader, standby = self._leader_and_standby()
        for role in (*cluster.gateways, standby, leader, *cluster.agents):
            is_agent = role in cluster.agents
            with contextlib.ExitStack() as stack:
                if is_agent:
                    stack.enter_context(self._fault_window(role))
                    stack.enter_context(self._rejoining(role))
                role.end(rng.choice((SIGTERM, SIGKILL)))
                role.release = None
                role.start()
                if not is_agent:
                    role.wait_until_ready()
            self._wait_for_placement()
            if rng.random() < 0.5:
                self.kill_agent(rng, rng.choice(cluster.agents))
        cluster.release = None

    def wait_for_overdue_nodes(self):
        """A wiped node is accepted after a silence that each new leader times afresh, so one must lead for a while."""
        while (
            min(self._rejoining_since.copy().values(), default=math.inf) < time.monotonic() - OVERDUE_SECONDS
        ):
            time.sleep(0.5)

    def _leader_and_standby(self):
        def settled():
            if not all(processor.get("/readyz") for processor in self.cluster.processors):
                return None
            first, second = self.cluster.processors
            url = self.journal.claims[-1].metrics_url.removesuffix("/metrics")
            return {first.url: (first, second), second.url: (second, first)}.get(url)

        return until(settled, "there is not one leader and one standby")

    @contextlib.contextmanager
    def _failover(self, cause):
        """Time a failover, from the fault to the standby's first placement.

        The broker shares this machine's clock.
        """
        self._leader_and_standby()
        self._wait_for_placement()  # so that the last claim read is the current leader's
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
    def _fault_window(self, agent, whole_node=False, wiped=False):
        """Record a fault window.

        It lasts until the node has run a new job, and so has reported all that it lost.
        """
        began = time.time()
        try:
            yield
            since = len(self.journal.facts)
            submission, done = self.clients.submit(jobs={"probe": {"node": agent.name, "priority": 1}})
            done.result(EFFECT_TIMEOUT_SECONDS)
            until(
                lambda: self.journal.of("experiment.ended", since, experiment=min(submission.ids)),
                "it runs no job",
            )
        finally:
            self.fault_windows.append(FaultWindow(agent.name, began, time.time(), whole_node, wiped))

    @contextlib.contextmanager
    def _rejoining(self, agent):
        """Wait for a restarted agent to join.

        On a busy machine that can outlast its lease, so it may be declared lost.
        """
        since, lease_end = len(self.journal.facts), time.time() + LOST_SECONDS - HEARTBEAT_SECONDS
        yield
        self._rejoining_since[agent.name] = time.monotonic()
        try:
            joined = until(
                lambda: self.journal.of("node.joined", since, node=agent.name), "it did not join again"
            )
        finally:
            del self._rejoining_since[agent.name]
        self.fault_windows.append(FaultWindow(agent.name, lease_end, joined[0]["written"], whole_node=True))

    def _wait_for_placement(self):
        since = len(self.journal.facts)
        until(lambda: self.journal.of("attempt.placed", since), "nothing is being placed")

    def _journal_partition(self):
        name = self.cluster.kafka.topic(topics.JOURNAL)
        with contextlib.suppress(KafkaProblem, KeyError):
            return self._admin.metadata(name).topics[name].partitions[0]

    def _wait_for_replicas(self):
        def in_sync():
            with contextlib.suppress(KafkaProblem):
                found = self._admin.metadata().topics.values()
                parts = [part for topic in found for part in topic.partitions.values()]
                return parts and all(len(part.isrs) == 3 for part in parts)

        until(in_sync, "the replicas are not in sync")


@contextlib.contextmanager
def _full_disk(folder):
    """Yields a function that takes all the space that is free by then, and returns True."""
    ballast = folder / "ballast"

    def fill():
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
        return True

    try:
        with ballast.open("wb", buffering=0) as file:
            yield fill
    finally:
        ballast.unlink()


def until(condition, otherwise):
    return waiting.until(condition, EFFECT_TIMEOUT_SECONDS, interval=0.5, message=otherwise)
