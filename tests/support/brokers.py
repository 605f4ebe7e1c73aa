"""Real Kafka brokers as child processes, alone or as a replicated cluster."""

import subprocess
import uuid
from types import SimpleNamespace

from confluent_kafka import ElectionType
from msgspec.structs import replace

from rota.local.home import SERVER, Secrets
from rota.local.kafka.acls import grant_rights
from rota.local.kafka.broker import Broker
from rota.local.kafka.distribution import KAFKA_VERSION, ensure_distribution
from rota.local.ports import LOOPBACK, address, free_port
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaUnreachable
from rota.streams.kafka.topics import ensure_topics
from tests.support.waiting import until


class Brokers:
    """One broker for each of `hosts`, numbered from 0. Leaving the `with` block kills them all.

    `wrap(index, command)` may change a command, for instance to run it in a network namespace. `classes` is a folder
    of Java classes to add.
    """

    def __init__(
        self,
        folder,
        hosts=(LOOPBACK,),
        wrap=lambda index, command: command,
        version=KAFKA_VERSION,
        classes=None,
        **options,
    ):
        secrets = Secrets.generate()
        self.passwords = secrets.passwords
        controller_ports = [free_port() for _ in hosts]
        voters = {index + 1: address(host, controller_ports[index]) for index, host in enumerate(hosts)}
        self.nodes = [
            Broker(
                folder=folder / f"broker-{index}",
                cluster_id=secrets.cluster_id,
                passwords=self.passwords,
                port=free_port(),
                controller_port=controller_ports[index],
                host=host,
                node_id=index + 1,
                voters=voters,
                **options,
            )
            for index, host in enumerate(hosts)
        ]
        self.processes = {}
        self._wrap, self._version, self._classes = wrap, version, classes

    def __enter__(self):
        try:
            for index in range(len(self.nodes)):
                self.start(index)
            self.wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for index in list(self.processes):
            self.kill(index)

    def start(self, index=0):
        node = self.nodes[index]
        kafka = ensure_distribution(version=self._version)
        if self._classes:
            kafka = SimpleNamespace(java=kafka.java, classpath=f"{kafka.classpath}:{self._classes}")
        command = self._wrap(index, node.prepare(kafka))
        with (node.folder / "kafka.log").open("ab") as log:
            self.processes[index] = subprocess.Popen(command, stdout=log, stderr=log)

    def kill(self, index=0):
        process = self.processes.pop(index)
        process.kill()
        process.wait()

    def wait_until_ready(self):
        admin = Admin(self.settings(), timeout_s=1)

        def all_there():
            for index, process in self.processes.items():
                assert process.poll() is None, (self.nodes[index].folder / "kafka.log").read_text()
            try:
                return len(admin.metadata().brokers) >= len(self.processes)
            except KafkaUnreachable:
                return False

        until(all_there, 180)

    def displace_leader(self, kafka, topic):
        """Restart the preferred broker of a topic, so that another broker leads its partition."""
        index = _first_partition(kafka, topic).replicas[0] - 1
        self.kill(index)
        until(lambda: _first_partition(kafka, topic).leader not in (-1, index + 1), 180, interval=0.5)
        self.start(index)
        until(lambda: len(_first_partition(kafka, topic).isrs) == len(self.nodes), 180, interval=0.5)

    def restore_leader(self, kafka, topic):
        """Give every partition back to its preferred broker, as Kafka does every five minutes by default."""
        before, admin = _first_partition(kafka, topic), Admin(kafka)
        assert before.leader != before.replicas[0], f"the leader of {topic} has nowhere to move"
        admin.client.elect_leaders(ElectionType.PREFERRED).result()
        until(lambda: _first_partition(kafka, topic).leader == before.replicas[0])

    def settings(self, principal=SERVER, prefix="rota"):
        servers = ",".join(address(node.host, node.port) for node in self.nodes)
        return replace(self.nodes[0].settings(principal, prefix), servers=servers, partitions=2)

    def fresh(self):
        """The server's settings under a new prefix, whose topics and ACLs exist."""
        kafka = self.settings(prefix=f"t{uuid.uuid4().hex[:10]}")
        grant_rights(kafka)
        ensure_topics(kafka)
        return kafka


def _first_partition(kafka, topic):
    name = kafka.topic(topic)
    return Admin(kafka, 60).metadata(name).topics[name].partitions[0]
