"""The cluster under test: three brokers, two processors, two gateways and five nodes, all real."""

import contextlib
import http.client
import os
import secrets
import ssl
import subprocess
import sys
import tarfile
import threading
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from rota.config.load import to_environment
from rota.local.access import certificates
from tests.faults import patches
from tests.faults.hosts import HUB, Host
from tests.support.brokers import Brokers
from tests.support.disks import mount_small_disk
from tests.support.docker import DockerEngine
from tests.support.proxy import Proxy
from tests.support.waiting import free_port, until

UNREACHABLE_SECONDS = 10
LOST_SECONDS = 25
NODES = 5
NODE_DISK_MB = 512
TRANSFER_BYTES_PER_SECOND = 1 << 20
"""The transfer rate. It is slow so that faults hit transfers in progress."""
START_SECONDS = 240
BROKER_DISK_MB = 1024
FIRST_RELEASE = Path(__file__).parents[1] / "golden" / "releases" / "95ddf3b.tar.xz"
CLOCK_ERRORS_SECONDS = {
    "processor0": -4,
    "processor1": 4,
    "gateway0": 120,
    "gateway1": -120,
    "node0": 3600,
    "node1": -3600,
    "node2": 30,
    "node3": -30,
}
# Long timeouts: three brokers share a small, busy machine, and must not declare each other dead.
_BROKER_TIMEOUTS = {
    "broker.session.timeout.ms": 9000,
    "controller.quorum.fetch.timeout.ms": 6000,
    "initial.broker.registration.timeout.ms": START_SECONDS * 1000,
}
# Linux divides the CPU among sessions, so in its own session a starting process is not starved by those that poll
# it.
_OWN_SESSION = "setsid"


class Role:
    """One process of the cluster. If it exits unexpectedly, that is recorded and it is restarted, as by systemd."""

    def __init__(self, cluster, name, arguments, env, host=None, patch="", url=None):
        self.name, self.host, self.url = name, host, url
        self.log = cluster.folder / f"{name}.log"
        self.unplanned_exits = []
        self.process = None
        self.release = cluster.release
        """The folder of an earlier release's source that the next start runs, or None for the checkout."""
        self._tls = cluster.tls
        self._arguments, self._patch = list(map(str, arguments)), patch
        self._clock = (
            patches.WRONG_CLOCK.format(seconds=error) if (error := cluster.clock_errors.get(name)) else ""
        )
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("ROTA_")}
        self._env = inherited | env | {"ROTA_HOME": str(cluster.folder / name)}
        self._wanted = False
        self._lock = threading.RLock()

    def start(self):
        main = f"{self._clock}{'' if self.release else self._patch}\nfrom rota.cli.main import main; main()"
        command = [_OWN_SESSION, *(self.host.enter if self.host else ()), sys.executable, "-P", "-c", main]
        env = self._env | ({"PYTHONPATH": str(self.release)} if self.release else {})
        with self._lock, self.log.open("ab") as log:
            self._wanted = True
            self.process = subprocess.Popen(
                command + self._arguments, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def end(self, signal):
        """End the process with this signal, and do not restart it."""
        with self._lock:
            self._wanted = False
            self.process.send_signal(signal)
        return self.process.wait(60)

    def revive(self):
        with self._lock:
            if self._wanted and self.process.poll() is not None:
                self.unplanned_exits.append(self.last_log_line())
                self.start()

    def last_log_line(self):
        return self.log.read_text(errors="replace").strip().rpartition("\n")[2][:300]

    def connection(self, timeout_s):
        url = urlsplit(self.url)
        if url.scheme == "https":
            return contextlib.closing(
                http.client.HTTPSConnection(url.netloc, timeout=timeout_s, context=self._tls)
            )
        return contextlib.closing(http.client.HTTPConnection(url.netloc, timeout=timeout_s))

    def get(self, path):
        with self.connection(25) as connection, contextlib.suppress(OSError, http.client.HTTPException):
            connection.request("GET", path)
            if (reply := connection.getresponse()).status == 200:
                return reply.read().decode()
        return ""

    def wait_until_ready(self):
        until(lambda: self.get("/readyz"), START_SECONDS, interval=0.2, message=f"{self.name} is not ready")

    def metric(self, name, **labels):
        samples = (
            each for family in text_string_to_metric_families(self.get("/metrics")) for each in family.samples
        )
        return sum(
            each.value for each in samples if (each.name, each.labels) == (f"rota_processor_{name}", labels)
        )


class FaultCluster:
    """Starts the brokers, processors, gateways and agents, and restarts any role that exits unexpectedly."""

    def __init__(self, folder, sabotage="", broker_settings=None, prepare=None, *, full=False, old=False):
        """`prepare(brokers, kafka)` is called once the topics exist, before any role starts.

        A `full` cluster has TLS, a Docker engine and clocks that differ. An `old` one starts on the first release.
        """
        self.folder = folder
        self.clock_errors = CLOCK_ERRORS_SECONDS if full else {}
        self.release = folder / "release" if old else None
        if old:
            with tarfile.open(FIRST_RELEASE) as archive:
                archive.extractall(self.release, filter="data")
        self.identity = certificates.issue(folder / "tls", [HUB, "127.0.0.1"]) if full else None
        self.tls = ssl.create_default_context(cafile=self.identity.authority) if full else None
        tls = {"key_file": self.identity.bundle, "authority": self.identity.authority} if full else {}
        self.deleted_blobs = folder / "deleted-blobs"
        self.deleted_blobs.mkdir()
        for index in range(3):
            mount_small_disk(folder / f"broker-{index}", BROKER_DISK_MB)
        self.token, self._agent_token = secrets.token_hex(16), secrets.token_hex(16)
        overrides = _BROKER_TIMEOUTS | (broker_settings or {})
        self.brokers = Brokers(
            folder, (HUB,) * 3, lambda _, command: [_OWN_SESSION, *command], overrides=overrides, **tls
        ).__enter__()
        self.kafka = self.brokers.fresh()
        if prepare:
            prepare(self.brokers, self.kafka)
        self._sabotage = sabotage
        self.processors = [self.processor(f"processor{number}", Host(number)) for number in range(2)]
        self.gateways = [self._gateway(f"gateway{number}") for number in range(2)]
        # The gateways listen on loopback, and the nodes reach them through proxies that slow the transfers.
        ports = (urlsplit(gateway.url).port for gateway in self.gateways)
        self._proxies = [Proxy(port, HUB, TRANSFER_BYTES_PER_SECOND) for port in ports]
        for number in range(NODES):
            mount_small_disk(self.disk(f"node{number}"), NODE_DISK_MB)
        self.docker = DockerEngine().__enter__() if full else None
        self.agents = [
            self.agent(f"node{number}", Host(10 + number), f"node{number}") for number in range(NODES)
        ]
        self.roles = [*self.processors, *self.gateways, *self.agents]
        for role in self.roles:
            role.start()
        self.closed = threading.Event()
        threading.Thread(target=self._supervise, daemon=True).start()
        for role in (*self.processors, *self.gateways):
            role.wait_until_ready()

    def disk(self, name):
        return self.folder / name / "disk"

    def state_folder(self, name):
        return self.disk(name) / "state"

    def processor(self, name, host, patch=""):
        port = free_port()
        arguments = [
            "processor",
            "--metrics-listen",
            host.address,
            "--metrics-port",
            port,
            "--snapshot-facts",
            2000,
        ]
        arguments += ["--unreachable-seconds", UNREACHABLE_SECONDS, "--lost-seconds", LOST_SECONDS]
        patch += patches.POISON + self._sabotage
        return Role(
            self, name, arguments, to_environment(self.kafka), host, patch, f"http://{host.address}:{port}"
        )

    def agent(self, name, host, node):
        arguments = [
            "agent",
            "--name",
            node,
            "--state-dir",
            self.state_folder(name),
            "--address",
            host.address,
        ]
        arguments += ["--cpus", 64, "--memory", "16G", "--gpus", 12, "--gpu-model", "A100"]
        arguments += ["--allow-mount", self.folder / "records"]
        urls = [proxy.url.replace("http", "https" if self.tls else "http") for proxy in self._proxies]
        arguments += ["--gateway", ",".join(reversed(urls) if int(node[-1]) % 2 else urls)]
        env = to_environment(self.brokers.settings("agent", self.kafka.prefix))
        if self.identity:
            env |= self.docker.env | {"ROTA_GATEWAY_AUTHORITY": str(self.identity.authority)}
        return Role(self, name, arguments, env | {"ROTA_AGENT_TOKEN": self._agent_token}, host)

    def _gateway(self, name):
        port = free_port()
        arguments = ["gateway", "--port", port, "--gateway-dir", self.folder / name / "data"]
        env = to_environment(self.kafka) | {
            "ROTA_ADMIN_TOKEN": self.token,
            "ROTA_AGENT_TOKEN": self._agent_token,
            "ROTA_NODE_KAFKA_USERS": "true",
            "ROTA_BLOBS": str(self.folder / "blobs"),
        }
        if self.identity:
            arguments += ["--tls-certificate", self.identity.bundle, "--tls-key", self.identity.bundle]
        patch = patches.KEEP_DELETED_BLOBS.format(blobs=env["ROTA_BLOBS"], kept=str(self.deleted_blobs))
        url = f"{'https' if self.tls else 'http'}://127.0.0.1:{port}"
        return Role(self, name, arguments, env, patch=patch, url=url)

    def _supervise(self):
        while not self.closed.wait(1):
            for role in self.roles:
                role.revive()
