"""The cluster under test: three brokers, two processors, two gateways and five nodes, all real."""

import os
import secrets
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from rota.config.load import to_environment
from tests.faults import patches
from tests.faults.hosts import HUB, Host, small_disk
from tests.support.brokers import Brokers
from tests.support.proxy import Proxy
from tests.support.waiting import free_port, until

UNREACHABLE_SECONDS = 10
LOST_SECONDS = 25
NODES = 5
NODE_DISK_MB = 512
TRANSFER_BYTES_PER_SECOND = 1 << 20
"""The transfer rate. It is slow so that faults hit transfers in progress."""
START_SECONDS = 240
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
        main = f"{patch}\nfrom rota.cli.main import main; main()"
        self._command = [
            _OWN_SESSION,
            *(host.enter if host else ()),
            sys.executable,
            "-c",
            main,
            *map(str, arguments),
        ]
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("ROTA_")}
        self._env = inherited | env | {"ROTA_HOME": str(cluster.folder / name)}
        self._wanted = False
        self._lock = threading.RLock()

    def start(self):
        with self._lock, self.log.open("ab") as log:
            self._wanted = True
            self.process = subprocess.Popen(
                self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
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

    def get(self, path):
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                self.url + path, timeout=25
            ) as reply:
                return reply.read().decode()
        except urllib.error.HTTPError as refusal:
            refusal.close()
        except OSError:
            pass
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

    def __init__(self, folder, sabotage="", broker_settings=None, prepare=None):
        """`prepare(brokers, kafka)` is called once the topics exist, before any role starts."""
        self.folder = folder
        self.token, self._agent_token = secrets.token_hex(16), secrets.token_hex(16)
        overrides = _BROKER_TIMEOUTS | (broker_settings or {})
        self.brokers = Brokers(
            folder, (HUB,) * 3, lambda _, command: [_OWN_SESSION, *command], overrides=overrides
        ).__enter__()
        self.kafka = self.brokers.fresh()
        if prepare:
            prepare(self.brokers, self.kafka)
        self._sabotage = sabotage
        self.processors = [self.processor(f"processor{number}", Host(number)) for number in range(2)]
        self.gateways = [self._gateway(f"gateway{number}") for number in range(2)]
        # A gateway without TLS listens only on loopback, which the nodes' hosts cannot reach.
        ports = (urlsplit(gateway.url).port for gateway in self.gateways)
        self._proxies = [Proxy(port, HUB, TRANSFER_BYTES_PER_SECOND) for port in ports]
        self.agents = []
        for number in range(NODES):
            small_disk(self.disk(f"node{number}"), NODE_DISK_MB)
            self.agents.append(self.agent(f"node{number}", Host(10 + number), f"node{number}"))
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
        urls = [proxy.url for proxy in self._proxies]
        arguments += ["--gateway", ",".join(reversed(urls) if int(node[-1]) % 2 else urls)]
        env = to_environment(self.brokers.settings("agent", self.kafka.prefix))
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
        return Role(self, name, arguments, env, url=f"http://127.0.0.1:{port}")

    def _supervise(self):
        while not self.closed.wait(1):
            for role in self.roles:
                role.revive()
