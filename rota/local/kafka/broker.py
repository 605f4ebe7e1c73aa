"""One Apache Kafka node, broker and controller at once: its configuration and its command line."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rota.config.kafka import KafkaSettings
from rota.fs.permissions import make_folder, private_folder
from rota.local.errors import LocalError
from rota.local.files import write_private
from rota.local.home import SERVER
from rota.local.kafka.distribution import Distribution
from rota.local.ports import LOOPBACK, address

# A small JVM that starts fast: one collector thread, a heap that grows only when it must, and only the
# quick compiler, whose code is ample for a broker that mostly copies bytes.
_JVM_OPTIONS = (
    "-XX:+UseSerialGC",
    "-Xms64m",
    "-Xmn24m",
    "-Xss512k",
    "-XX:TieredStopAtLevel=1",
    "-XX:CompileThresholdScaling=0.05",  # compile early, or a quiet broker would stay in the interpreter
    "-XX:-UsePerfData",
    "-XX:+UnlockDiagnosticVMOptions",
    "-XX:GuaranteedSafepointInterval=30000",  # an idle JVM otherwise wakes for a safepoint each second
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.awt.headless=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
)

_SCRAM_LOGIN = "org.apache.kafka.common.security.scram.ScramLoginModule required;"

_TUNING = {
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "group.coordinator.threads": 1,
    "group.coordinator.append.linger.ms": 0,
    "offsets.topic.num.partitions": 1,
    "num.network.threads": 2,
    "listener.name.controller.num.network.threads": 1,
    "num.io.threads": 2,
    "background.threads": 2,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 2 << 20,
    "metric.reporters": "",
    "metadata.max.idle.interval.ms": 0,
    # Short, because a broker that was killed cannot register again until its old session has expired.
    "broker.heartbeat.interval.ms": 2000,
    "broker.session.timeout.ms": 5000,
}


@dataclass(frozen=True)
class Listener:
    """A TLS listener for clients on other machines. `key_file` holds the key and then its chain, as PEM."""

    bind: str
    host: str
    port: int
    key_file: Path


@dataclass(frozen=True)
class Broker:
    """The configuration of one Kafka node, which is both a broker and a KRaft controller.

    `voters` maps node ids to controller addresses; without it, this node is the only one. With `key_file`,
    the main and controller listeners use TLS, and the nodes verify each other against `authority`.
    """

    folder: Path
    cluster_id: str
    passwords: Mapping[str, str] = field(repr=False)
    port: int
    controller_port: int
    host: str = LOOPBACK
    node_id: int = 1
    voters: Mapping[int, str] | None = None
    public: Listener | None = None
    bind: str | None = None
    key_file: Path | None = None
    authority: Path | None = None
    heap_mb: int = 512
    overrides: Mapping[str, object] = field(default_factory=dict)

    def settings(self, principal: str = SERVER, prefix: str = "rota") -> KafkaSettings:
        """The settings with which a role on this machine connects to this broker."""
        return KafkaSettings(
            servers=address(self.host, self.port),
            prefix=prefix,
            user=principal,
            password=self.passwords[principal],
            tls=self.key_file is not None,
            authority=self.authority,
        )

    def prepare(self, distribution: Distribution) -> list[str]:
        """Write the configuration, format the storage if it is new, and return the command that starts it."""
        if "," in str(self.folder):
            raise LocalError(
                f"Kafka would take the comma in {self.folder} for a list; choose a path without one."
            )
        make_folder(self.folder)
        private_folder(self.folder / "data")  # Kafka's files follow its umask, and contain jobs' `env` values
        config = self.folder / "server.properties"
        lines = [f"{key}={value}".replace("\\", "\\\\") for key, value in self._properties().items()]
        # Kafka reads this file as Latin-1, so non-ASCII characters in paths have to be escaped.
        write_private(config, "".join(map(_escaped, "\n".join(lines))) + "\n")
        java = [str(distribution.java), *_JVM_OPTIONS, f"-Xmx{self.heap_mb}m", "-cp", distribution.classpath]
        if not (self.folder / "data/meta.properties").exists():
            self._format(java, config)
        return [*java, "kafka.Kafka", str(config)]

    def _format(self, java: list[str], config: Path) -> None:
        command = [
            *java,
            "kafka.tools.StorageTool",
            "format",
            f"--cluster-id={self.cluster_id}",
            "-c",
            str(config),
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            reason = (done.stderr or done.stdout).strip().partition("\n")[0]
            raise LocalError(f"Kafka could not format {self.folder} ({reason}); check the disk.")

    def _properties(self) -> dict[str, object]:
        controller = address(self.host, self.controller_port)
        voters = self.voters or {self.node_id: controller}
        copies = min(len(voters), 3)
        ports = {"MAIN": self.port, "CONTROLLER": self.controller_port}
        bound = {name: address(self.bind or self.host, port) for name, port in ports.items()}
        advertised = {name: address(self.host, port) for name, port in ports.items()}
        protocols = dict.fromkeys(ports, "SASL_SSL" if self.key_file else "SASL_PLAINTEXT")
        if self.public:
            bound["PUBLIC"] = address(self.public.bind, self.public.port)
            advertised["PUBLIC"] = address(self.public.host, self.public.port)
            protocols["PUBLIC"] = "SASL_SSL"
        return {
            "process.roles": "broker,controller",
            "node.id": self.node_id,
            "log.dirs": self.folder / "data",
            "controller.quorum.voters": ",".join(f"{node}@{at}" for node, at in voters.items()),
            "listeners": ",".join(f"{name}://{at}" for name, at in bound.items()),
            "advertised.listeners": ",".join(f"{name}://{at}" for name, at in advertised.items()),
            "listener.security.protocol.map": ",".join(f"{name}:{kind}" for name, kind in protocols.items()),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "MAIN",
            **self._stores(),
            # The fixed users are in this file. Nodes' users are SCRAM users, which come and go with no restart.
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
            "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
            **{
                f"listener.name.{name.lower()}.scram-sha-256.sasl.jaas.config": _SCRAM_LOGIN
                for name in bound
                if name != "CONTROLLER"
            },
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "sasl.mechanism.controller.protocol": "PLAIN",
            **{f"listener.name.{name.lower()}.plain.sasl.jaas.config": self._logins(name) for name in bound},
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": f"User:{SERVER}",
            "offsets.topic.replication.factor": copies,
            **_TUNING,
            **self.overrides,
        }

    def _stores(self) -> dict[str, object]:
        files = {
            "keystore": self.public.key_file if self.public else self.key_file,
            "truststore": self.authority,
        }
        stores: dict[str, object] = {}
        for store, file in files.items():
            if file:
                stores |= {f"ssl.{store}.type": "PEM", f"ssl.{store}.location": file}
        return stores

    def _logins(self, listener: str) -> str:
        known = [SERVER] if listener == "CONTROLLER" else self.passwords
        users = " ".join(f'user_{user}="{self.passwords[user]}"' for user in known)
        return (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            f'username="{SERVER}" password="{self.passwords[SERVER]}" {users};'
        )


def _escaped(character: str) -> str:
    if character.isascii():
        return character
    return "\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
